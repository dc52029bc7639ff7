//! Which ops of a batch start only after others are complete.

use p2pfuzz_schedule::plan::{OpId, Post};
use p2pfuzz_schedule::{Direction, Plan, Rank};

use crate::fault::{Effect, Effects};
use crate::refill;

#[derive(Clone, Copy, Debug)]
pub(super) struct Hold {
    pub held: OpId,
    /// The index of the same op's next hold.
    pub next: Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Holds {
    pub all: Vec<Hold>,
    /// By op, once any is held: the index of its first hold on another.
    first: Vec<Option<u32>>,
    sorted: Vec<(Rank, Direction, OpId)>,
}

impl Holds {
    pub fn clear(&mut self) {
        self.all.clear();
        self.first.clear();
    }

    #[inline]
    pub fn first_of(&self, holder: OpId) -> Option<u32> {
        *self.first.get(holder.index())?
    }

    fn add(&mut self, holder: OpId, held: OpId, plan: &Plan) {
        if self.first.is_empty() {
            refill(&mut self.first, plan.ops.len(), None);
        }
        let next = self.first[holder.index()].replace(self.all.len() as u32);
        self.all.push(Hold { held, next });
    }

    /// The k-th send to a peer and the k-th receive from it hold back the next of each.
    pub fn add_rounds(&mut self, post: &Post, plan: &Plan) {
        let mut sorted = std::mem::take(&mut self.sorted);
        sorted.clear();
        sorted.extend(post.ops.iter().map(|op| (plan[op].peer, plan[op].direction, op)));
        sorted.sort_unstable();
        for of_peer in sorted.chunk_by(|a, b| a.0 == b.0).filter(|ops| ops.len() > 1) {
            let (sends, recvs) =
                of_peer.split_at(of_peer.partition_point(|op| op.1 == Direction::Send));
            let round = |k: usize| sends.get(k).into_iter().chain(recvs.get(k)).map(|op| op.2);
            for k in 1..sends.len().max(recvs.len()) {
                for holder in round(k - 1) {
                    round(k).for_each(|held| self.add(holder, held, plan));
                }
            }
        }
        self.sorted = sorted;
    }

    /// Each op waits for the latest serial one before it, which has waited for the earlier ones.
    pub fn add_serial(&mut self, post: &Post, plan: &Plan, effects: impl Fn(OpId) -> Effects) {
        let mut holder = None;
        for op in post.ops {
            if let Some(holder) = holder {
                self.add(holder, op, plan);
            }
            let (effects, receives) = (effects(op), plan[op].direction == Direction::Recv);
            if effects.has(Effect::Serial) || (effects.has(Effect::SerialRecv) && receives) {
                holder = Some(op);
            }
        }
    }
}
