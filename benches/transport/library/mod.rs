//! A message-passing library in the style of MPI over RDMA, with the promises of `gloo`.
//!
//! A short message is *eager*: its bytes travel in a frame, and the small ones of a batch share a
//! frame. A long one is a *rendezvous*: a `READY` frame offers it, and the receiver pulls the bytes
//! and answers `DONE`. Each `bug == Some(..)` is a planted slip; without them the code is right.

mod link;
mod matching;
mod pull;

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;

use p2pfuzz::schedule::plan::Op;
use p2pfuzz::schedule::{Direction, GroupId, Rank};

use crate::bugs::Bug;
use link::{DONE, EAGER_BYTES, Frame, Header, Link, READY, SLOT_BYTES};
use matching::{Body, Matcher, Message};
use pull::{DIRECT_BYTES, Registrations, Staging};

/// How many peers a rank stays connected to.
const CONNECTIONS: usize = 2;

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

/// Counts the unfinished requests of a post.
#[derive(Default)]
pub struct Handle(Rc<Cell<usize>>);

impl Handle {
    /// The handle for one more request.
    pub fn add(&self) -> Self {
        self.0.set(self.0.get() + 1);
        Self(self.0.clone())
    }

    pub fn is_done(&self) -> bool {
        self.0.get() == 0
    }

    fn complete(self) {
        self.0.set(self.0.get() - 1);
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

/// One rank's share of the library.
#[derive(Default)]
struct Endpoint {
    /// To each rank.
    links: Vec<Link>,
    /// The peers that it is connected to, the oldest first.
    connected: Vec<Rank>,
    matcher: Matcher,
    registrations: Registrations,
    staging: Staging,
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
        let links = || (0..ranks).map(|_| Link::new(bug)).collect();
        let endpoints = (0..ranks).map(|_| Endpoint { links: links(), ..Endpoint::default() });
        Self { bug, endpoints: endpoints.collect(), doorbells: VecDeque::new(), posts: 0 }
    }

    /// Starts the requests of one batch.
    pub fn post(&mut self, requests: Vec<Request>) -> Result<(), Error> {
        let bug = self.bug;
        self.posts += 1;
        // A batch's eager bytes are gathered in host memory, and its frames are filled from there.
        let (mut gathered, mut doorbells) = (Vec::new(), Vec::new());
        for mut request in requests {
            let Op { rank, peer, direction, tag, dtype, .. } = request.op;
            let endpoint = &mut self.endpoints[rank as usize];
            if direction == Direction::Recv {
                if let Some((recv, message)) = endpoint.matcher.post(request, bug) {
                    self.receive(recv, message)?;
                }
                continue;
            }
            let link = &mut endpoint.links[peer as usize];
            let len = link.describe(&request.op);
            request.buffer.len = len;
            let tag = if bug == Some(Bug::TagSignExtended) { tag as i16 as u32 } else { tag };
            let header = Header { group: request.group, tag, dtype, len, cookie: 0 };
            let limit =
                if bug == Some(Bug::EagerLimitOmitsHeader) { SLOT_BYTES } else { EAGER_BYTES };
            if len <= limit {
                let at = gathered.len();
                let at = if bug == Some(Bug::GatherOffsetWraps) { at as u16 as usize } else { at };
                gathered.extend_from_slice(&request.buffer.bytes());
                link.send_eager(header, &gathered[at..at + len], self.posts);
                request.handle.complete();
            } else {
                let register = || endpoint.registrations.acquire(&request.buffer, bug);
                let key = (len > DIRECT_BYTES).then(register);
                link.offer(header, request, key);
            }
            if !doorbells.contains(&(rank, peer)) {
                doorbells.push((rank, peer));
            }
        }
        if bug == Some(Bug::DoorbellListTooShort) {
            doorbells.truncate(CONNECTIONS);
        }
        self.doorbells.extend(doorbells);
        Ok(())
    }

    /// The allocator's hook.
    pub fn free(&mut self, rank: Rank, address: usize) {
        self.endpoints[rank as usize].registrations.forget(address, self.bug);
    }

    /// Moves every frame that can move, and says whether there was anything to do.
    pub fn progress(&mut self) -> Result<bool, Error> {
        let had_work = !self.doorbells.is_empty();
        while let Some((from, to)) = self.doorbells.pop_front() {
            self.connect(from, to);
            let fail = |text| Error { rank: to, text };
            while let Some(frame) = self.link(from, to).next_frame().map_err(fail)? {
                self.deliver(from, to, &frame)?;
            }
        }
        Ok(had_work)
    }

    fn link(&mut self, from: Rank, to: Rank) -> &mut Link {
        &mut self.endpoints[from as usize].links[to as usize]
    }

    fn connect(&mut self, from: Rank, to: Rank) {
        let Endpoint { connected, links, .. } = &mut self.endpoints[from as usize];
        if connected.contains(&to) {
            return;
        }
        if connected.len() == CONNECTIONS {
            links[connected.remove(0) as usize].disconnect();
        }
        connected.push(to);
        let peer = &mut self.endpoints[to as usize];
        if self.bug == Some(Bug::CrossedConnectDropsQueue) && !peer.connected.contains(&from) {
            peer.links[from as usize].backlog.clear();
        }
    }

    fn deliver(&mut self, from: Rank, to: Rank, frame: &Frame) -> Result<(), Error> {
        let (bug, fail) = (self.bug, |text| Error { rank: to, text });
        for (header, bytes) in frame.unpack(bug) {
            let endpoint = &mut self.endpoints[to as usize];
            if frame.flags & DONE != 0 {
                let offer = endpoint.links[from as usize].retire(header.cookie).map_err(fail)?;
                offer.key.inspect(|&key| endpoint.registrations.release(key));
                offer.send.handle.complete();
                continue;
            }
            let body = if frame.flags & READY != 0 { Body::Offered } else { Body::Eager(bytes) };
            let message = Message { source: from, header, body };
            if let Some((recv, message)) = endpoint.matcher.arrive(message, bug).map_err(fail)? {
                self.receive(recv, message)?;
            }
        }
        Ok(())
    }

    /// Fills a receive from the message that it matched.
    fn receive(&mut self, recv: Request, message: Message) -> Result<(), Error> {
        let (bug, rank, Message { source, header, body }) = (self.bug, recv.op.rank, message);
        let fail = |text| Error { rank, text };
        if header.len > recv.buffer.len {
            return Err(fail("message truncated"));
        }
        if let Body::Eager(bytes) = body {
            recv.buffer.bytes()[..bytes.len()].copy_from_slice(&bytes);
        } else {
            let offer = self.link(source, rank).offered(header.cookie).map_err(fail)?;
            let (key, mut remote) = (offer.key, offer.send.buffer.clone());
            remote.len = remote.len.min(header.len);
            let into = &mut recv.buffer.bytes()[..remote.len];
            if let Some(key) = key {
                let registrations = &self.endpoints[source as usize].registrations;
                registrations.read(key, &remote, into, bug).map_err(fail)?;
            } else {
                self.endpoints[rank as usize].staging.copy(&remote, into, header.dtype, bug);
            }
            let sender =
                if bug == Some(Bug::DoneSentToGroupRank) { recv.op.group_peer } else { source };
            self.link(rank, sender).send_control(DONE, header);
            self.doorbells.push_back((rank, sender));
        }
        recv.handle.complete();
        Ok(())
    }
}
