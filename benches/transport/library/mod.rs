//! A message-passing library in the style of MPI over RDMA, with the promises of `gloo`.
//!
//! A short message is *eager*: its bytes travel in a frame, and the small ones of a batch share a
//! frame. A long one is a *rendezvous*: a `READY` frame offers it, and the receiver pulls the bytes
//! and answers `DONE`. Each `bug == Some(..)` is a planted slip; without them the code is right.

mod endpoint;
mod link;
mod matching;
mod pull;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::mem::take;
use std::rc::Rc;

use p2pfuzz::schedule::plan::Op;
use p2pfuzz::schedule::{Direction, GroupId, Rank};

use crate::bugs::Bug;
use endpoint::Endpoint;
use link::{DONE, EAGER_BYTES, Frame, Header, Link, READY, SLOT_BYTES};
use matching::{Body, Message};
use pull::DIRECT_BYTES;

/// How many peers a rank stays connected to.
const CONNECTIONS: usize = 2;
/// How many frames one poll takes from a link.
const POLL_FRAMES: usize = 16;
/// How many ops of a batch are submitted together.
const WORK_LIST: usize = 8;
/// The longest message that is copied into its work request.
const INLINE_BYTES: usize = 64;

/// Some bytes of an allocation.
#[derive(Clone, Default)]
pub struct Buffer {
    /// Where the allocation is. A later one may have the same address, but has other pages.
    pub address: usize,
    pub pages: Rc<RefCell<Vec<u8>>>,
    pub start: usize,
    pub len: usize,
}

impl Buffer {
    pub fn bytes(&self) -> RefMut<'_, [u8]> {
        RefMut::map(self.pages.borrow_mut(), |pages| &mut pages[self.start..self.end()])
    }

    fn end(&self) -> usize {
        self.start + self.len
    }
}

/// Counts the unfinished requests of a post, and is signalled when none is left.
#[derive(Clone, Default)]
pub struct Handle {
    unfinished: Rc<Cell<usize>>,
    is_signalled: Rc<Cell<bool>>,
}

impl Handle {
    /// The handle for one more request.
    fn add(&self) -> Self {
        self.unfinished.set(self.unfinished.get() + 1);
        self.clone()
    }

    pub fn is_done(&self) -> bool {
        self.is_signalled.get()
    }

    fn complete(self) {
        self.unfinished.set(self.unfinished.get() - 1);
        if self.unfinished.get() == 0 {
            self.is_signalled.set(true);
        }
    }
}

/// A send or a receive.
pub struct Request {
    pub op: Op,
    pub group: GroupId,
    pub buffer: Buffer,
    pub handle: Handle,
}

pub struct Error {
    pub rank: Rank,
    pub text: &'static str,
}

pub struct Library {
    bug: Option<Bug>,
    endpoints: Vec<Endpoint>,
    /// The source and destination of each link that has frames to move.
    doorbells: VecDeque<(Rank, Rank)>,
    posts: u64,
}

impl Library {
    pub fn new(ranks: u32, bug: Option<Bug>) -> Self {
        let endpoints = (0..ranks).map(|_| Endpoint::new(ranks, bug));
        Self { bug, endpoints: endpoints.collect(), doorbells: VecDeque::new(), posts: 0 }
    }

    /// Starts the requests of one batch. A barrier has none.
    pub fn post(
        &mut self,
        rank: Rank,
        group: GroupId,
        ops: Vec<(Op, Buffer)>,
        handle: &Handle,
    ) -> Result<(), Error> {
        let bug = self.bug;
        self.posts += 1;
        self.wake(rank);
        if bug == Some(Bug::BarrierDrainsUnexpected) && ops.is_empty() {
            self.endpoints[rank as usize].matcher.discard(|_| true);
        }
        // Posting counts as a request, so that the handle waits for those that are still to come.
        let posting = (bug != Some(Bug::HandleSignalledWhilePosting)).then(|| handle.add());
        // A batch's eager bytes are gathered in host memory, and its frames are filled from there.
        let (mut gathered, mut doorbells) = (Vec::new(), Vec::new());
        for (nth, (op, buffer)) in (1_usize..).zip(ops) {
            if bug == Some(Bug::FullWorkListDropsOp) && nth.is_multiple_of(WORK_LIST + 1) {
                continue;
            }
            let endpoint = &mut self.endpoints[rank as usize];
            let group = endpoint.context(group, bug);
            let mut request = Request { op, group, buffer, handle: handle.add() };
            let Op { direction, tag, dtype, .. } = op;
            if direction == Direction::Recv {
                if bug == Some(Bug::EmptyReceiveSkipsMatching) && request.buffer.len == 0 {
                    request.handle.complete();
                    continue;
                }
                let found = endpoint.matcher.post(request, bug);
                if let Some((recv, message)) = found.map_err(|text| Error { rank, text })? {
                    let doorbell = self.receive(recv, message)?;
                    if bug != Some(Bug::LateReceiveOmitsDoorbell) {
                        self.doorbells.extend(doorbell);
                    }
                }
                continue;
            }
            let peer = endpoint.route(&request, bug);
            if bug == Some(Bug::OnlyLastSendSignalled) {
                endpoint.links[peer as usize].stop_waiting_for(op.post);
            }
            let len = endpoint.links[peer as usize].describe(&op);
            request.buffer.len = len;
            let tag = if bug == Some(Bug::TagSignExtended) { tag as i16 as u32 } else { tag };
            let header = Header { group, tag, dtype, len, cookie: 0 };
            let limit =
                if bug == Some(Bug::EagerLimitOmitsHeader) { SLOT_BYTES } else { EAGER_BYTES };
            if len <= limit {
                let at = gathered.len();
                let at = if bug == Some(Bug::GatherOffsetWraps) { at as u16 as usize } else { at };
                gathered.extend_from_slice(endpoint.copy_to_host(&request.buffer));
                let link = &mut endpoint.links[peer as usize];
                let size = if bug == Some(Bug::InlineLimitCountsElements) {
                    op.elements as usize
                } else {
                    len
                };
                let copied = if size <= INLINE_BYTES { len.min(INLINE_BYTES) } else { len };
                link.send_eager(header, &gathered[at..at + copied], &request.buffer, self.posts);
                request.handle.complete();
            } else {
                let register = || endpoint.registrations.acquire(&request.buffer, bug);
                let key = (len > DIRECT_BYTES).then(register).transpose();
                let key = key.map_err(|text| Error { rank, text })?;
                endpoint.links[peer as usize].offer(header, request, key);
            }
            if !doorbells.contains(&(rank, peer)) {
                doorbells.push((rank, peer));
            }
        }
        if bug == Some(Bug::DoorbellListTooShort) {
            doorbells.truncate(CONNECTIONS);
        }
        self.doorbells.extend(doorbells);
        let endpoint = &mut self.endpoints[rank as usize];
        if bug != Some(Bug::HostCopyOutlivesBatch) {
            endpoint.host_copy = None;
        }
        endpoint.staging.flush(bug);
        posting.unwrap_or_else(|| handle.add()).complete();
        Ok(())
    }

    /// The allocator's hook.
    pub fn free(&mut self, rank: Rank, address: usize) {
        self.endpoints[rank as usize].registrations.forget(address, self.bug);
    }

    /// Moves every frame that can move, and says whether there was anything to do.
    pub fn progress(&mut self) -> Result<bool, Error> {
        if self.bug == Some(Bug::SlowOfferIsRepeated) {
            self.repeat_slow_offers();
        }
        self.endpoints.iter_mut().for_each(Endpoint::spin);
        let had_work = !self.doorbells.is_empty();
        while let Some((from, to)) = self.doorbells.pop_front() {
            self.connect(from, to);
            if self.bug == Some(Bug::OfferRaisesNoInterrupt)
                && self.endpoints[to as usize].is_asleep()
                && self.link(from, to).backlog.iter().all(|frame| frame.flags == READY)
            {
                self.endpoints[to as usize].unheard.push(from);
                continue;
            }
            while self.poll(from, to)? && self.bug != Some(Bug::DoorbellPolledOnce) {}
        }
        self.endpoints.iter_mut().for_each(|endpoint| endpoint.staging.flush(self.bug));
        Ok(had_work)
    }

    /// Delivers some of a link's frames, and says whether there may be more.
    fn poll(&mut self, from: Rank, to: Rank) -> Result<bool, Error> {
        for _ in 0..POLL_FRAMES {
            let next = self.link(from, to).next_frame().map_err(|text| Error { rank: to, text })?;
            let Some(frame) = next else { return Ok(false) };
            self.deliver(from, to, &frame)?;
        }
        Ok(true)
    }

    fn repeat_slow_offers(&mut self) {
        for (from, endpoint) in (0..).zip(&mut self.endpoints) {
            for (to, link) in (0..).zip(&mut endpoint.links) {
                if link.repeat_slow_offers() {
                    self.doorbells.push_back((from, to));
                }
            }
        }
    }

    fn wake(&mut self, rank: Rank) {
        self.doorbells.extend(self.endpoints[rank as usize].wake().map(|from| (from, rank)));
    }

    fn link(&mut self, from: Rank, to: Rank) -> &mut Link {
        &mut self.endpoints[from as usize].links[to as usize]
    }

    fn connect(&mut self, from: Rank, to: Rank) {
        let Endpoint { connected, links, matcher, .. } = &mut self.endpoints[from as usize];
        if connected.contains(&to) {
            return;
        }
        if connected.len() == CONNECTIONS {
            let oldest = connected.remove(0);
            links[oldest as usize].disconnect();
            if self.bug == Some(Bug::DisconnectPurgesUnexpected) {
                matcher.discard(|message| message.source == oldest);
            }
        }
        connected.push(to);
        let peer = &mut self.endpoints[to as usize];
        if self.bug == Some(Bug::CrossedConnectDropsQueue) && !peer.connected.contains(&from) {
            peer.links[from as usize].backlog.clear();
        }
    }

    fn deliver(&mut self, from: Rank, to: Rank, frame: &Frame) -> Result<(), Error> {
        let (bug, fail) = (self.bug, |text| Error { rank: to, text });
        self.wake(to);
        if let Some(cookie) = frame.done {
            self.retire(to, from, cookie)?;
        }
        for (header, bytes) in frame.unpack(bug) {
            if frame.flags & DONE != 0 {
                self.retire(to, from, header.cookie)?;
                continue;
            }
            let endpoint = &mut self.endpoints[to as usize];
            let body = if frame.flags & READY != 0 { Body::Offered } else { Body::Eager(bytes) };
            let message = Message { source: from, header, body };
            if let Some((recv, message)) = endpoint.matcher.arrive(message, bug).map_err(fail)? {
                let doorbell = self.receive(recv, message)?;
                self.doorbells.extend(doorbell);
            }
        }
        Ok(())
    }

    /// Completes the offer that `peer` has answered.
    fn retire(&mut self, rank: Rank, peer: Rank, cookie: u64) -> Result<(), Error> {
        let offer = self.link(rank, peer).retire(cookie).map_err(|text| Error { rank, text })?;
        let endpoint = &mut self.endpoints[rank as usize];
        offer.key.inspect(|&key| endpoint.registrations.release(key));
        offer.send.handle.complete();
        for (recv, message) in take(&mut endpoint.stalled) {
            let doorbell = self.receive(recv, message)?;
            self.doorbells.extend(doorbell);
        }
        Ok(())
    }

    /// Fills a receive from the message that it matched. Returns the doorbell for its answer.
    fn receive(&mut self, recv: Request, message: Message) -> Result<Option<(Rank, Rank)>, Error> {
        let endpoint = &mut self.endpoints[recv.op.rank as usize];
        if self.bug == Some(Bug::OfferHoldsCopyEngine)
            && !message.is_eager()
            && endpoint.links.iter().any(Link::has_offers)
        {
            endpoint.stalled.push((recv, message));
            return Ok(None);
        }
        let (bug, rank, Message { source, header, body }) = (self.bug, recv.op.rank, message);
        let fail = |text| Error { rank, text };
        if header.len > recv.buffer.len {
            return Err(fail("message truncated"));
        }
        let doorbell = if let Body::Eager(bytes) = body {
            recv.buffer.bytes()[..bytes.len()].copy_from_slice(&bytes);
            None
        } else {
            let offer = self.link(source, rank).offered(header.cookie).map_err(fail)?;
            let (key, mut remote) = (offer.key, offer.send.buffer.clone());
            remote.len = remote.len.min(header.len);
            if let Some(key) = key {
                let registrations = &self.endpoints[source as usize].registrations;
                let (pinned, offset) = registrations.locate(key, &remote, bug).map_err(fail)?;
                let rails = pull::rails(source, rank);
                let first = self.endpoints[rank as usize].first_rail(rails);
                let mapped = self.endpoints[rank as usize].mappings.open(source, key, pinned, bug);
                let into = &mut recv.buffer.bytes()[..remote.len];
                pull::read(mapped, offset, into, header.dtype, rails, first, bug).map_err(fail)?;
            } else {
                self.endpoints[rank as usize].staging.copy(
                    &remote,
                    &recv.buffer,
                    header.dtype,
                    bug,
                );
            }
            let sender =
                if bug == Some(Bug::DoneSentToGroupRank) { recv.op.group_peer } else { source };
            self.link(rank, sender).send_control(DONE, header);
            Some((rank, sender))
        };
        recv.handle.complete();
        Ok(doorbell)
    }
}
