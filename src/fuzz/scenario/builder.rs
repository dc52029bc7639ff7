//! Appends the posts of a [`Spec`] to a scenario.

use p2pfuzz_schedule::{GroupId, Rank};

use super::{DIRECTIONS, End, Item, Message, MessageId, PostKey, Scenario, Spec, Usage};

/// A message, and the usage of its send and its receive.
pub(super) type Entry = (Message, [Usage; 2]);

pub(super) struct Builder {
    pub scenario: Scenario,
    batched: bool,
    /// The subject's sender and receiver.
    ranks: [Rank; 2],
    unwaited: Vec<(Rank, PostKey)>,
}

impl Builder {
    pub fn new(spec: &Spec) -> Self {
        Self {
            scenario: Scenario::new(spec.world.clone()),
            batched: spec.batch_ops > 0,
            ranks: DIRECTIONS.map(|end| spec.message.rank(end)),
            unwaited: Vec::new(),
        }
    }

    /// The lengths of the sender's and the receiver's programs.
    pub fn lengths(&self) -> [usize; 2] {
        self.ranks.map(|rank| self.scenario.programs[rank as usize].len())
    }

    /// Posts the messages as one batch on each rank, or one by one if the spec is unbatched.
    pub fn post(&mut self, entries: &[Entry]) {
        let first_post = self.unwaited.len();
        for &(message, usages) in entries {
            let id = self.scenario.messages.len() as MessageId;
            self.scenario.messages.push(message);
            for (direction, usage) in DIRECTIONS.into_iter().zip(usages) {
                let rank = message.rank(direction);
                let program = &mut self.scenario.programs[rank as usize];
                let mut posts = self.unwaited[first_post..].iter();
                let batch = posts.find(|&&(poster, _)| self.batched && poster == rank);
                let post = batch.map_or(program.len() as PostKey, |&(_, post)| post);
                if batch.is_none() {
                    self.unwaited.push((rank, post));
                }
                let batched = self.batched;
                program.push(Item::End(End { direction, batched, post, message: id, usage }));
            }
        }
    }

    /// Makes `rank` wait here for `other`, in a new group of the two.
    pub fn start_with_barrier(&mut self, rank: Rank, other: Rank) {
        self.scenario.world.groups.push(vec![rank.min(other), rank.max(other)]);
        self.join_barrier(rank);
    }

    pub fn join_barrier(&mut self, rank: Rank) {
        let group = GroupId::declared(self.scenario.world.groups.len() - 1);
        self.scenario.programs[rank as usize].push(Item::Barrier(group));
    }

    pub fn wait(&mut self) {
        for (rank, post) in self.unwaited.drain(..) {
            self.scenario.programs[rank as usize].push(Item::Wait(post));
        }
    }
}
