//! The connections of one launch, as one stream of events.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::BackendError;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::net::SendFlags;

use super::TICK;
use crate::Session;
use crate::protocol::frame::{self, REPLY_BYTES, REQUEST_BYTES};
use crate::protocol::link::{self, Link};
use crate::protocol::{Description, Reply, Request};

/// All that the ranks of a launch may put.
const STORE_BYTES: usize = 64 << 20;
/// How long a worker may leave a request unread.
const SEND_TIME: Duration = Duration::from_secs(30);

/// What a worker did. The number is its rank among the workers.
#[derive(Debug)]
pub(super) enum Event {
    Said(usize, Reply),
    Lost(usize),
}

/// It answers `put` and `get`, and keeps descriptions; all else becomes an [`Event`].
pub(super) struct Switchboard {
    links: Vec<Option<Link>>,
    /// Unlike `poll`, it gives connections in the order in which they became readable, which
    /// tells the rank that died first from those that its launcher then killed.
    epoll: OwnedFd,
    events: VecDeque<Event>,
    store: Store,
    pub descriptions: Vec<Description>,
}

#[derive(Default)]
struct Store {
    /// The workers from this one on are spares, each in a world of its own.
    first_spare: usize,
    values: HashMap<(usize, String), String>,
    bytes: usize,
    waiting: HashMap<usize, String>,
}

impl Store {
    fn key(&self, worker: usize, key: &str) -> (usize, String) {
        (if worker < self.first_spare { 0 } else { worker }, key.to_owned())
    }

    /// Takes out the workers whose value is there.
    fn answers(&mut self) -> Vec<(usize, String)> {
        let answer = |(&worker, key): (&usize, &String)| {
            Some((worker, self.values.get(&self.key(worker, key))?.clone()))
        };
        let answers: Vec<_> = self.waiting.iter().filter_map(answer).collect();
        answers.iter().for_each(|(worker, _)| drop(self.waiting.remove(worker)));
        answers
    }
}

impl Switchboard {
    pub fn new(session: &Session, links: Vec<Link>, ranks: usize) -> Result<Self, BackendError> {
        let epoll = watch(&links)
            .map_err(|cause| BackendError::Failed(format!("cannot watch the workers: {cause}")))?;
        let mut board = Self {
            epoll,
            events: VecDeque::new(),
            store: Store { first_spare: ranks, ..Store::default() },
            descriptions: vec![Description::default(); links.len()],
            links: links.into_iter().map(Some).collect(),
        };
        // More than `hello` may have been read at the door.
        (0..board.links.len()).try_for_each(|worker| board.decode(session, worker))?;
        Ok(board)
    }

    pub fn workers(&self) -> usize {
        self.links.len()
    }

    /// Sends a request. If the worker is gone, [`Event::Lost`] will tell.
    pub fn send(
        &self,
        session: &Session,
        worker: usize,
        request: &impl serde::Serialize,
    ) -> Result<(), BackendError> {
        let Some(link) = &self.links[worker] else { return Ok(()) };
        let frame = frame::encode(request);
        if frame.len() > REQUEST_BYTES {
            return Err(BackendError::Refused(format!("rank {worker} has too many steps to run")));
        }
        let (mut unsent, mut progress) = (&frame[..], Instant::now());
        while let Ok(rest @ [_, ..]) = link::send(link, unsent, SendFlags::DONTWAIT) {
            session.check_interrupt()?;
            if rest.len() < unsent.len() {
                progress = Instant::now();
            } else if progress.elapsed() > SEND_TIME {
                return Err(BackendError::Failed(format!("rank {worker} no longer listens")));
            }
            unsent = rest;
            let tick = Timespec::try_from(TICK).ok();
            let _ = poll(&mut [PollFd::new(link, PollFlags::OUT)], tick.as_ref());
        }
        Ok(())
    }

    /// The next event, or `None` if there is none by `deadline`.
    pub fn next(
        &mut self,
        session: &Session,
        deadline: Instant,
    ) -> Result<Option<Event>, BackendError> {
        loop {
            session.check_interrupt()?;
            if let Some(event) = self.events.pop_front() {
                return Ok(Some(event));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            self.receive(session, left.min(TICK))?;
            if left.is_zero() {
                return Ok(self.events.pop_front());
            }
        }
    }

    /// Closes every connection, at which each worker ends itself.
    pub fn hang_up(&mut self) {
        self.links.fill_with(|| None);
    }

    fn receive(&mut self, session: &Session, wait: Duration) -> Result<(), BackendError> {
        let mut buffer = [MaybeUninit::uninit(); 64];
        let wait = Timespec::try_from(wait).ok();
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut buffer, wait.as_ref()) else {
            return Ok(());
        };
        for worker in ready.iter().map(|event| event.data.u64() as usize) {
            let Some(link) = &mut self.links[worker] else { continue };
            if link.fill() {
                self.decode(session, worker)?;
            } else {
                let _ = epoll::delete(&self.epoll, &*link);
                self.links[worker] = None;
                self.events.push_back(Event::Lost(worker));
            }
        }
        Ok(())
    }

    fn decode(&mut self, session: &Session, worker: usize) -> Result<(), BackendError> {
        while let Some(link) = &mut self.links[worker] {
            match link.next(REPLY_BYTES).map_err(|garbage| garbage_from(worker, garbage))? {
                None => break,
                Some(Reply::Failed(trouble)) => return Err(trouble.into()),
                Some(Reply::Described(description)) => self.descriptions[worker] = description,
                Some(Reply::Get { key }) => drop(self.store.waiting.insert(worker, key)),
                Some(Reply::Put { key, value }) => {
                    self.store.bytes += key.len() + value.len() + size_of::<[String; 2]>();
                    if self.store.bytes > STORE_BYTES {
                        return Err(garbage_from(worker, "more values than the store takes"));
                    }
                    self.store.values.insert(self.store.key(worker, &key), value);
                }
                Some(reply) => self.events.push_back(Event::Said(worker, reply)),
            }
        }
        let mut answers = self.store.answers().into_iter();
        answers
            .try_for_each(|(worker, value)| self.send(session, worker, &Request::Value { value }))
    }
}

fn watch(links: &[Link]) -> io::Result<OwnedFd> {
    let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
    for (link, worker) in links.iter().zip(0..) {
        epoll::add(&epoll, link, epoll::EventData::new_u64(worker), epoll::EventFlags::IN)?;
    }
    Ok(epoll)
}

fn garbage_from(worker: usize, what: impl std::fmt::Display) -> BackendError {
    BackendError::Failed(format!("the worker of rank {worker} sent garbage: {what}"))
}

/// The error for a message that is well formed, but can't be right at this point.
pub(super) fn out_of_place(worker: usize, reply: &Reply) -> BackendError {
    let reply: String = format!("{reply:?}").chars().take(120).collect();
    garbage_from(worker, format_args!("a message that doesn't fit what it was asked, {reply}"))
}
