//! A rank's calls into oneCCL: directly, or as torch's XCCL backend makes them.

use std::collections::{BTreeMap, BTreeSet};

use oneccl_sys::{
    Communicator, Datatype, Error, Grouping, Mark, Memory, Operand, Reduction, Request, Stream,
    Transfer,
};
use p2pfuzz_schedule::plan::{PostId, StreamId};
use p2pfuzz_schedule::{Dtype, GroupId, Rank, TorchRelease, World};

use super::Config;
use super::buffers::Buffers;
use super::collectives::Member;
use super::rendezvous::Rendezvous;
use super::streams::Streams;
use crate::protocol::{Collective, Op, Start};
use crate::worker::{Connection, Progress};

/// What a barrier, or a collective with no operands, sums for each member. Nothing guards that
/// memory, and oneCCL 2021 writes past an all-reduce whose size is no multiple of this.
const SUMMED_BYTES: usize = 16;

/// What one post hands to the library.
#[derive(Clone, Copy)]
pub(super) enum Post<'a> {
    Single(&'a Op),
    Batch(&'a [Op]),
    Collective(&'a Collective),
    /// A collective with no operands.
    BareCollective,
    Barrier,
}

/// A group's communicator, or that of two of its ranks, the lower first.
type CommId = (GroupId, Option<(Rank, Rank)>);

/// A communicator, with what torch keeps beside it.
struct Comm {
    communicator: Communicator,
    /// Without one, ops go on the compute stream.
    stream: Option<Stream>,
    last_post: Option<PostId>,
    /// The compute stream that last took its ops, if it has no stream of its own.
    last_stream: StreamId,
}

#[derive(Default)]
struct Posted {
    request: Option<Request>,
    /// Its end on its communicator's own stream.
    end: Option<Mark>,
    blocks_host: bool,
}

pub(super) struct Posting {
    rendezvous: Rendezvous,
    progress: Progress,
    world: World,
    rank: Rank,
    as_torch: Option<TorchRelease>,
    /// Whether waiting for a queue also waits for oneCCL's ops on it. That holds only on a GPU;
    /// elsewhere each op's event is waited for.
    trusts_streams: bool,
    comms: BTreeMap<CommId, Comm>,
    posts: BTreeMap<PostId, Posted>,
    unwaited: BTreeSet<PostId>,
    /// The zeros that a barrier, or a collective with no operands, sums.
    operand: Memory,
}

impl Posting {
    /// Makes every group's communicator, unless that is to happen at first use.
    pub fn new(
        rendezvous: Rendezvous,
        config: &Config,
        start: &Start,
        buffers: &mut Buffers,
        connection: &mut Connection,
    ) -> Result<Self, Error> {
        let operand = rendezvous.context.allocate(SUMMED_BYTES * start.world.ranks as usize)?;
        buffers.stream().upload(&operand, 0..operand.size(), |bytes| bytes.fill(0))?;
        let mut posting = Self {
            rendezvous,
            progress: connection.progress(),
            world: start.world.clone(),
            rank: start.rank,
            as_torch: config.as_torch,
            trusts_streams: config.as_torch.is_some() && config.device.is_gpu(),
            comms: BTreeMap::new(),
            posts: BTreeMap::new(),
            unwaited: BTreeSet::new(),
            operand,
        };
        if config.as_torch.is_none() {
            let own = |group: &GroupId| start.world.group_rank(*group, start.rank).is_some();
            let mut groups = start.world.group_ids().filter(own);
            groups.try_for_each(|group| posting.open_comm((group, None), connection))?;
        } else {
            // A process's first communicator starts the transport. MPI then waits for every rank,
            // even idle ones, and OFI refuses one with fewer ranks than its machine has.
            rendezvous.meet("the transport", start.world.ranks, start.rank, connection)?;
        }
        Ok(posting)
    }

    /// This rank's number in a communicator, and how many members that has.
    fn place_in(&self, id: CommId) -> (u32, u32) {
        match id {
            (_, Some((low, high))) if low == high => (0, 1),
            (_, Some((low, _))) => (u32::from(self.rank != low), 2),
            (group, None) => {
                let rank = self.world.group_rank(group, self.rank).expect("plans are checked");
                (rank, self.world.size(group))
            }
        }
    }

    fn open_comm(&mut self, id: CommId, connection: &mut Connection) -> Result<(), Error> {
        let (rank, size) = self.place_in(id);
        let communicator = self.rendezvous.meet(&format!("{id:?}"), size, rank, connection)?;
        let stream = self.as_torch.map(|_| self.rendezvous.context.stream()).transpose()?;
        self.comms.insert(
            id,
            Comm { communicator, stream, last_post: None, last_stream: StreamId::DEFAULT },
        );
        Ok(())
    }

    pub fn reset(&mut self) {
        self.posts.clear();
        self.comms
            .values_mut()
            .for_each(|comm| (comm.last_post, comm.last_stream) = (None, StreamId::DEFAULT));
    }

    pub fn post(
        &mut self,
        post: PostId,
        group: GroupId,
        call: Post,
        buffers: &mut Buffers,
        connection: &mut Connection,
    ) -> Result<(), Error> {
        let pair = match call {
            Post::Single(op) if self.as_torch.is_some() => {
                Some((self.rank.min(op.peer), self.rank.max(op.peer)))
            }
            _ => None,
        };
        let id = (group, pair);
        if !self.comms.contains_key(&id) {
            self.open_comm(id, connection)?;
        }
        let posted = match self.as_torch {
            None => {
                // oneCCL doesn't promise that one communicator's ops may run on two queues at once.
                let streams = &buffers.streams;
                let last = std::mem::replace(&mut self.comm(id).last_stream, streams.current);
                if last != streams.current {
                    streams.wait_stream(last)?;
                }
                Posted { request: Some(self.call(id, call, buffers)?), ..Posted::default() }
            }
            Some(_) => self.post_as_torch(post, id, call, buffers)?,
        };
        self.posts.insert(post, posted);
        self.unwaited.insert(post);
        Ok(())
    }

    /// The communicator's stream waits for the compute stream, takes the ops, and is then marked.
    fn post_as_torch(
        &mut self,
        post: PostId,
        id: CommId,
        call: Post,
        buffers: &mut Buffers,
    ) -> Result<Posted, Error> {
        if let Some(previous) = self.comm(id).last_post.replace(post) {
            self.wait_on_events(previous)?;
        }
        self.comm(id).stream().follow(&buffers.stream().mark()?)?;
        let mut request = Some(self.call(id, call, buffers)?);
        if let Some(request) = request.take_if(|_| self.trusts_streams) {
            request.detach(self.comm(id).stream());
        }
        let end = Some(self.comm(id).stream().mark()?);
        Ok(Posted { request, end, blocks_host: matches!(call, Post::Barrier) })
    }

    fn grouping(&self, call: Post) -> Grouping {
        match (call, self.as_torch) {
            (Post::Single(_), Some(torch)) if torch.groups_unbatched_ops() => Grouping::Once,
            (Post::Batch(_), Some(torch)) if torch.nests_groups() => Grouping::Nested,
            (Post::Batch(_), _) => Grouping::Once,
            _ => Grouping::None,
        }
    }

    fn call(&self, id: CommId, call: Post, buffers: &Buffers) -> Result<Request, Error> {
        let Comm { communicator, stream, .. } = &self.comms[&id];
        let stream = stream.as_ref().unwrap_or(buffers.compute());
        let transfer = |op: &Op| {
            let (memory, bytes) = buffers.locate(op.slot, op.offset, op.len);
            let peer = id.1.map_or(op.group_peer, |(low, _)| u32::from(op.peer != low));
            Transfer { send: op.send, memory, bytes, datatype: datatype(op.dtype), peer }
        };
        let grouping = self.grouping(call);
        match call {
            Post::Single(op) => communicator.post(stream, [transfer(op)], grouping),
            Post::Batch(ops) => communicator.post(stream, ops.iter().map(transfer), grouping),
            Post::Collective(call) => {
                let (rank, size) = self.place_in(id);
                let as_torch = self.as_torch;
                Member { communicator, rank, size, stream, buffers, as_torch }.post(call)
            }
            Post::Barrier if self.as_torch.is_none() => communicator.barrier(stream),
            Post::Barrier | Post::BareCollective => {
                let data =
                    Operand::new(&self.operand, 0..SUMMED_BYTES * self.place_in(id).1 as usize);
                let sum = oneccl_sys::Collective::AllReduce {
                    input: data.clone(),
                    output: data,
                    reduction: Reduction::Sum,
                };
                communicator.collective(stream, &sum, Datatype::Float32)
            }
        }
    }

    pub fn wait(&mut self, post: PostId, compute: &mut Stream) -> Result<(), Error> {
        self.wait_on_events(post)?;
        let Posted { end, blocks_host, .. } = &self.posts[&post];
        end.iter().try_for_each(|end| compute.follow(end))?;
        if *blocks_host { compute.synchronize() } else { Ok(()) }
    }

    fn wait_on_events(&mut self, post: PostId) -> Result<(), Error> {
        self.unwaited.remove(&post);
        let request = self.posts.get_mut(&post).and_then(|posted| posted.request.as_mut());
        request.map_or(Ok(()), Request::wait)
    }

    /// A mark behind all that is now queued, on each stream that this run has used.
    pub fn mark_streams(&self, compute: &Stream) -> Result<Vec<Mark>, Error> {
        let used = self.comms.values().filter(|comm| comm.last_post.is_some());
        used.filter_map(|comm| comm.stream.as_ref()).chain([compute]).map(Stream::mark).collect()
    }

    /// Waits on every outstanding event, then on every queue.
    pub fn synchronize(&mut self, streams: &mut Streams) -> Result<(), Error> {
        self.wait_on_comms()?;
        streams.synchronize_others()?;
        streams.current_mut().synchronize()
    }

    /// The reads that follow are on the default stream, so the host needn't wait for that.
    pub fn finish(&mut self, buffers: &mut Buffers) -> Result<(), Error> {
        buffers.note_finish();
        self.wait_on_comms()?;
        buffers.streams.synchronize_others()
    }

    fn wait_on_comms(&mut self) -> Result<(), Error> {
        while let Some(&post) = self.unwaited.first() {
            self.wait_on_events(post)?;
            self.progress.expect(|| true);
        }
        let mut streams = self.comms.values_mut().filter_map(|comm| comm.stream.as_mut());
        streams.try_for_each(Stream::synchronize)
    }

    fn comm(&mut self, id: CommId) -> &mut Comm {
        self.comms.get_mut(&id).expect("it was opened for the post")
    }
}

impl Comm {
    fn stream(&mut self) -> &mut Stream {
        self.stream.as_mut().expect("as torch, each communicator has a stream")
    }
}

pub(super) fn datatype(dtype: Dtype) -> Datatype {
    match dtype {
        Dtype::I8 => Datatype::Int8,
        Dtype::I32 => Datatype::Int32,
        Dtype::I64 => Datatype::Int64,
        Dtype::F16 => Datatype::Float16,
        Dtype::Bf16 => Datatype::Bfloat16,
        Dtype::F32 => Datatype::Float32,
        Dtype::F64 => Datatype::Float64,
        // As torch sends the types that oneCCL doesn't have.
        _ => Datatype::Uint8,
    }
}
