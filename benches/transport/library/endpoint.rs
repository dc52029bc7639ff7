//! What a rank keeps from one post to the next.

use p2pfuzz::schedule::{GroupId, Rank};

use super::link::Link;
use super::matching::{Matcher, Message};
use super::pull::{Mappings, Registrations, Staging};
use super::{Buffer, Request};
use crate::bugs::Bug;

/// For how many rounds of progress a receiver spins before it sleeps until an interrupt.
const SPIN_ROUNDS: u32 = 2;

/// One rank's share of the library.
#[derive(Default)]
pub struct Endpoint {
    /// To each rank.
    pub links: Vec<Link>,
    /// The peers that it is connected to, the oldest first.
    pub connected: Vec<Rank>,
    pub matcher: Matcher,
    pub registrations: Registrations,
    pub mappings: Mappings,
    pub staging: Staging,
    /// The last send's group, its peer's number there, and that peer's rank.
    route: Option<(GroupId, u32, Rank)>,
    /// The batch's last eager buffer and its bytes, so that a fan-out reads the device once.
    pub host_copy: Option<(Buffer, Vec<u8>)>,
    /// The subgroups that it has sent or received in, in the order of their first use.
    subgroups: Vec<GroupId>,
    /// The matched offers that wait for the copy engine.
    pub stalled: Vec<(Request, Message)>,
    /// The rail that has the first stripe of its next read between hosts.
    next_rail: usize,
    /// For how many rounds its receives have waited with no post and no frame.
    idle_rounds: u32,
    /// The peers whose doorbells it has slept through.
    pub unheard: Vec<Rank>,
}

impl Endpoint {
    pub fn new(ranks: u32, bug: Option<Bug>) -> Self {
        Self { links: (0..ranks).map(|_| Link::new(bug)).collect(), ..Self::default() }
    }

    /// What its headers and receives call `group`.
    pub fn context(&mut self, group: GroupId, bug: Option<Bug>) -> GroupId {
        if bug != Some(Bug::ContextNumberedAtFirstUse) || group == GroupId::WORLD {
            return group;
        }
        let index = self.subgroups.iter().position(|&used| used == group).unwrap_or_else(|| {
            self.subgroups.push(group);
            self.subgroups.len() - 1
        });
        GroupId::declared(index)
    }

    /// The rail that a read starts on. They take turns, since the first stripe is the longest.
    pub fn first_rail(&mut self, rails: usize) -> usize {
        let first = self.next_rail % rails;
        if rails > 1 {
            self.next_rail = first + 1;
        }
        first
    }

    pub fn spin(&mut self) {
        self.idle_rounds = if self.matcher.is_waiting() { self.idle_rounds + 1 } else { 0 };
    }

    pub fn is_asleep(&self) -> bool {
        self.idle_rounds > SPIN_ROUNDS
    }

    /// Returns the peers that it now has to poll.
    pub fn wake(&mut self) -> impl Iterator<Item = Rank> {
        self.idle_rounds = 0;
        self.unheard.drain(..)
    }

    /// The rank that `send` goes to.
    pub fn route(&mut self, send: &Request, bug: Option<Bug>) -> Rank {
        let fits = |&(group, number, _): &(GroupId, u32, Rank)| {
            number == send.op.group_peer
                && (group == send.group || bug == Some(Bug::RouteOmitsGroup))
        };
        let route =
            self.route.filter(fits).unwrap_or((send.group, send.op.group_peer, send.op.peer));
        self.route = Some(route);
        route.2
    }

    pub fn copy_to_host(&mut self, buffer: &Buffer) -> &[u8] {
        let place = |buffer: &Buffer| (buffer.address, buffer.start, buffer.len);
        self.host_copy.take_if(|(copied, _)| place(copied) != place(buffer));
        &self.host_copy.get_or_insert_with(|| (buffer.clone(), buffer.bytes().to_vec())).1
    }
}
