//! Tag matching: a message meets the oldest receive with its group, source and tag.

use std::collections::VecDeque;

use p2pfuzz::schedule::Rank;

use super::Request;
use super::link::Header;
use crate::bugs::Bug;

/// How many receives the ring of posted ones holds at first.
const FIRST_CAPACITY: usize = 4;
/// How many requests the pool for receives starts with.
const POOLED_REQUESTS: usize = 32;

pub enum Body {
    Eager(Vec<u8>),
    /// The bytes are still with the sender.
    Offered,
}

pub struct Message {
    pub source: Rank,
    pub header: Header,
    pub body: Body,
}

impl Message {
    pub fn is_eager(&self) -> bool {
        matches!(self.body, Body::Eager(_))
    }
}

type Match = Option<(Request, Message)>;

#[derive(Default)]
pub struct Matcher {
    /// A ring that doubles when it is full.
    posted: VecDeque<Request>,
    doublings: u32,
    /// The place in that ring of the oldest receive.
    head: usize,
    /// The messages that came before their receives.
    unexpected: VecDeque<Message>,
    /// Whether that list's tail is a message that has left it.
    tail_dangles: bool,
    leaked_requests: usize,
}

impl Matcher {
    pub fn post(&mut self, recv: Request, bug: Option<Bug>) -> Result<Match, &'static str> {
        if self.leaked_requests == POOLED_REQUESTS {
            return Err("out of requests");
        }
        let is_match = |message: &Message| matches(&recv, message, bug);
        let found = match bug {
            Some(Bug::UnexpectedNewestFirst) => self.unexpected.iter().rposition(is_match),
            Some(Bug::EagerSearchedBeforeOffers) => {
                let eager =
                    self.unexpected.iter().position(|held| held.is_eager() && is_match(held));
                eager.or_else(|| self.unexpected.iter().position(is_match))
            }
            _ => self.unexpected.iter().position(is_match),
        };
        let Some(index) = found else {
            if self.posted.len() == self.capacity() {
                self.grow(bug);
            }
            self.posted.push_back(recv);
            return Ok(None);
        };
        let message = self.unexpected.remove(index);
        if bug == Some(Bug::UnexpectedTailDangles) {
            let left = self.unexpected.len();
            self.tail_dangles = left > 0 && (self.tail_dangles || index == left);
        }
        if bug == Some(Bug::LateReceiveLeaksRequest) {
            self.leaked_requests += 1;
        }
        Ok(message.map(|message| (recv, message)))
    }

    pub fn arrive(&mut self, message: Message, bug: Option<Bug>) -> Result<Match, &'static str> {
        let Some(index) = self.posted.iter().position(|recv| matches(recv, &message, bug)) else {
            if !self.tail_dangles {
                self.unexpected.push_back(message);
            }
            if bug == Some(Bug::UnexpectedPoolNeverGrows) {
                let eager = self.unexpected.iter().filter(|held| held.is_eager());
                if eager.map(|held| held.header.len).sum::<usize>() > 16 << 10 {
                    return Err("out of receive buffers");
                }
            }
            return Ok(None);
        };
        let recv = match bug {
            Some(Bug::PostedQueueSwapRemoves) => self.posted.swap_remove_back(index),
            _ => self.posted.remove(index),
        };
        if index == 0 {
            self.head = (self.head + 1) % self.capacity();
        }
        Ok(recv.map(|recv| (recv, message)))
    }

    pub fn is_waiting(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Drops some of the unexpected messages.
    pub fn discard(&mut self, goes: impl Fn(&Message) -> bool) {
        self.unexpected.retain(|message| !goes(message));
    }

    fn capacity(&self) -> usize {
        FIRST_CAPACITY << self.doublings
    }

    fn grow(&mut self, bug: Option<Bug>) {
        if bug == Some(Bug::QueueGrowsWithoutUnwrapping) {
            self.posted.rotate_right(self.head);
        }
        self.doublings += 1;
        self.head = 0;
    }
}

fn matches(recv: &Request, message: &Message, bug: Option<Bug>) -> bool {
    (recv.op.peer, recv.op.tag) == (message.source, message.header.tag)
        && (recv.group == message.header.group || bug == Some(Bug::MatchOmitsGroup))
}
