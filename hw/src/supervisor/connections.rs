//! The connections of one launch, as one stream of events.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::BackendError;
use procfs::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::net::SendFlags;

use super::TICK;
use crate::process::{Interrupt, is_dying, is_stopped, unlink_shared_memory};
use crate::protocol::frame::{self, REPLY_BYTES, REQUEST_BYTES};
use crate::protocol::link::{self, Link};
use crate::protocol::{Description, Reply, Request};

/// All that the ranks of a launch may put.
const STORE_BYTES: usize = 64 << 20;
/// How long a worker may leave a request unread.
const SEND_TIME: Duration = Duration::from_secs(30);
/// A wait that ends this much too late shows that the tool was stopped, or its machine was.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

/// What a worker did. The number is its rank among the workers.
#[derive(Debug)]
pub(super) enum Event {
    Said(usize, Reply),
    Lost(usize),
}

impl Event {
    pub fn worker(&self) -> usize {
        let (Self::Said(worker, _) | Self::Lost(worker)) = self;
        *worker
    }
}

/// It answers `put` and `get`, and keeps descriptions; all else becomes an [`Event`].
pub(super) struct Connections {
    links: Vec<Option<Link>>,
    /// Unlike `poll`, it gives connections in the order in which they became readable, which
    /// tells the rank that died first from those that its launcher then killed.
    epoll: OwnedFd,
    events: VecDeque<Event>,
    store: Store,
    interrupt: Interrupt,
    /// The process of each worker that is on this machine.
    processes: Vec<Option<Process>>,
    pub descriptions: Vec<Description>,
    /// A worker that has said that it was stopped and continued.
    pub continued_worker: Option<usize>,
    /// For how long the tool itself was held up while it waited, if it was.
    pub pause: Option<Duration>,
}

#[derive(Default)]
struct Store {
    /// The workers from this one on are beyond the world, each in a world of its own.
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

impl Connections {
    pub fn new(
        workers: impl Iterator<Item = (Link, Option<Process>)>,
        ranks: usize,
        interrupt: Interrupt,
    ) -> Result<Self, BackendError> {
        let (links, processes): (Vec<_>, _) = workers.unzip();
        let epoll = watch(&links)
            .map_err(|cause| BackendError::Failed(format!("cannot watch the workers: {cause}")))?;
        let mut connections = Self {
            epoll,
            events: VecDeque::new(),
            store: Store { first_spare: ranks, ..Store::default() },
            interrupt,
            processes,
            descriptions: vec![Description::default(); links.len()],
            continued_worker: None,
            pause: None,
            links: links.into_iter().map(Some).collect(),
        };
        // The listener may have read more than `hello`.
        (0..connections.workers()).try_for_each(|worker| connections.decode(worker))?;
        Ok(connections)
    }

    pub fn workers(&self) -> usize {
        self.links.len()
    }

    /// A worker's process, if it is on this machine.
    pub fn process(&self, worker: usize) -> Option<&Process> {
        self.processes[worker].as_ref()
    }

    /// A worker on this machine that a signal has stopped.
    pub fn stopped_worker(&self) -> Option<usize> {
        (0..self.workers()).find(|&worker| self.process(worker).is_some_and(is_stopped))
    }

    /// The workers on this machine that have died or begun to, before they were told to end. A
    /// large process can take seconds to get as far as closing its connection.
    pub fn dying_workers(&self) -> Vec<usize> {
        let is_dying = |&worker: &usize| self.process(worker).is_some_and(is_dying);
        (0..self.workers()).filter(is_dying).collect()
    }

    /// Sends a request. If the worker is gone, [`Event::Lost`] will tell.
    pub fn send(&self, worker: usize, request: &Request) -> Result<(), BackendError> {
        let Some(link) = &self.links[worker] else { return Ok(()) };
        let frame = frame::encode(request);
        if frame.len() > REQUEST_BYTES {
            return Err(BackendError::Refused(format!("rank {worker} has too many steps to run")));
        }
        let (mut unsent, mut progress) = (&frame[..], Instant::now());
        while let Ok(rest @ [_, ..]) = link::send(link, unsent, SendFlags::DONTWAIT) {
            self.interrupt.check()?;
            if rest.len() < unsent.len() {
                progress = Instant::now();
            } else if progress.elapsed() > SEND_TIME {
                return Err(BackendError::Disturbed(format!("rank {worker} no longer listens")));
            }
            unsent = rest;
            let tick = Timespec::try_from(TICK).ok();
            let _ = poll(&mut [PollFd::new(link, PollFlags::OUT)], tick.as_ref());
        }
        Ok(())
    }

    /// The next event, or `None` if there is none by `deadline`.
    pub fn next(&mut self, deadline: Instant) -> Result<Option<Event>, BackendError> {
        loop {
            self.interrupt.check()?;
            if let Some(event) = self.events.pop_front() {
                return Ok(Some(event));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            self.receive(left.min(TICK))?;
            if left.is_zero() {
                return Ok(self.events.pop_front());
            }
        }
    }

    /// Closes every connection, at which each worker ends itself.
    pub fn close(&mut self) {
        for process in self.processes.iter_mut().filter_map(Option::take) {
            unlink_shared_memory(&process);
        }
        self.links.fill_with(|| None);
    }

    fn receive(&mut self, wait: Duration) -> Result<(), BackendError> {
        let mut buffer = [MaybeUninit::uninit(); 64];
        let began = Instant::now();
        let waited = epoll::wait(&self.epoll, &mut buffer, Timespec::try_from(wait).ok().as_ref());
        self.pause = Some(began.elapsed()).filter(|&took| took > SHORTEST_PAUSE).or(self.pause);
        let Ok((ready, _)) = waited else { return Ok(()) };
        for worker in ready.iter().map(|event| event.data.u64() as usize) {
            let Some(link) = &mut self.links[worker] else { continue };
            if link.fill() {
                self.decode(worker)?;
            } else {
                let _ = epoll::delete(&self.epoll, &*link);
                self.links[worker] = None;
                self.events.push_back(Event::Lost(worker));
            }
        }
        Ok(())
    }

    fn decode(&mut self, worker: usize) -> Result<(), BackendError> {
        while let Some(link) = &mut self.links[worker] {
            match link.next(REPLY_BYTES).map_err(|garbage| garbage_from(worker, garbage))? {
                None => break,
                Some(Reply::Failed(trouble)) => return Err(trouble.into()),
                Some(Reply::Described(description)) => self.descriptions[worker] = description,
                Some(Reply::Get { key }) => drop(self.store.waiting.insert(worker, key)),
                Some(Reply::Continued {}) => self.continued_worker = Some(worker),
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
        answers.try_for_each(|(worker, value)| self.send(worker, &Request::Value { value }))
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
pub(super) fn unexpected_reply(worker: usize, reply: &Reply) -> BackendError {
    let reply: String = format!("{reply:?}").chars().take(120).collect();
    garbage_from(worker, format_args!("a message that doesn't fit what it was asked, {reply}"))
}
