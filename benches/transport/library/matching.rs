//! Tag matching: a message meets the oldest receive with its group, source and tag.

use std::collections::VecDeque;

use p2pfuzz::schedule::Rank;

use super::Request;
use super::link::Header;
use crate::bugs::Bug;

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

type Match = Option<(Request, Message)>;

#[derive(Default)]
pub struct Matcher {
    posted: VecDeque<Request>,
    /// The messages that came before their receives.
    unexpected: VecDeque<Message>,
}

impl Matcher {
    pub fn post(&mut self, recv: Request) -> Match {
        let found = self.unexpected.iter().position(|message| matches(&recv, message));
        let Some(index) = found else {
            self.posted.push_back(recv);
            return None;
        };
        self.unexpected.remove(index).map(|message| (recv, message))
    }

    pub fn arrive(&mut self, message: Message, bug: Option<Bug>) -> Result<Match, &'static str> {
        let Some(index) = self.posted.iter().position(|recv| matches(recv, &message)) else {
            self.unexpected.push_back(message);
            if bug == Some(Bug::UnexpectedPoolNeverGrows) {
                let eager =
                    self.unexpected.iter().filter(|held| matches!(held.body, Body::Eager(_)));
                if eager.map(|held| held.header.len).sum::<usize>() > 16 << 10 {
                    return Err("out of receive buffers");
                }
            }
            return Ok(None);
        };
        Ok(self.posted.remove(index).map(|recv| (recv, message)))
    }
}

fn matches(recv: &Request, message: &Message) -> bool {
    (recv.group, recv.op.peer, recv.op.tag)
        == (message.header.group, message.source, message.header.tag)
}
