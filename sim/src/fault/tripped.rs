//! Which known defects a sound plan would run into.

use std::cell::LazyCell;

use p2pfuzz_schedule::plan::{OpId, Post};
use p2pfuzz_schedule::{Direction, Plan};

use super::outline::Outline;
use super::{Condition, Defect, Effect, Facts, Fault, Flag, Flags, Survey, catalogue};
use crate::machine::stuck_receives;
use crate::{Matching, Profile};

/// A known defect that a plan trips.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tripped {
    /// Which defect.
    pub defect: &'static Defect,
    /// One end of the first message that trips it: the end that meets the defect's conditions.
    pub op: OpId,
    /// How many messages trip it.
    pub messages: usize,
}

/// The defects of `profile`'s backend that `plan`, which must be `ok`, trips under some timing
/// with the backend's default settings.
pub fn tripped(plan: &Plan, matching: &Matching, profile: &Profile) -> Vec<Tripped> {
    let outline = LazyCell::new(|| Outline::new(plan, matching));
    let mut watches: Vec<_> = (catalogue().iter())
        .filter(|defect| defect.affects(profile) && !defect.needs_setting())
        .map(|defect| Watch::new(defect, matching))
        .filter(|watch| watch.fault.conditions.0.iter().all(|condition| outline.admits(condition)))
        .collect();
    if watches.iter().all(|watch| watch.plain_flag().is_some()) {
        watches.iter_mut().for_each(|watch| watch.count_plainly(plan));
    } else {
        Survey::default().visit(plan, matching, |facts| {
            watches.iter_mut().for_each(|watch| watch.see(facts, plan, matching));
        });
    }
    watches.into_iter().filter_map(|watch| watch.conclude(plan, matching)).collect()
}

/// Looks out for the messages on which one defect could be noticed.
struct Watch {
    defect: &'static Defect,
    fault: Fault,
    found: Option<Tripped>,
    /// For a swap, by channel: the latest message, if the fault applies to it.
    latest: Vec<Option<Facts>>,
    /// The receives that hold back the rest of their batch.
    blocking: Vec<OpId>,
}

impl Watch {
    fn new(defect: &'static Defect, matching: &Matching) -> Self {
        let fault = defect.fault();
        let channels = if fault.effect == Effect::Swap { matching.channels().len() } else { 0 };
        Self { defect, fault, found: None, latest: vec![None; channels], blocking: Vec::new() }
    }

    /// The flag, if the defect only needs a receive with one plain flag. Every batch trips such a
    /// defect on some profiles, so counting them without a survey keeps `check` fast.
    fn plain_flag(&self) -> Option<Flag> {
        match self.fault.conditions.0[..] {
            [Condition::FlagAt(Direction::Recv, flag)]
                if flag.is_plain() && self.is_on_arrival() =>
            {
                Some(flag)
            }
            _ => None,
        }
    }

    /// Whether it spoils every message that it applies to, as that arrives.
    fn is_on_arrival(&self) -> bool {
        matches!(self.fault.effect, Effect::Zeros | Effect::Late)
    }

    fn count_plainly(&mut self, plan: &Plan) {
        let Some(flag) = self.plain_flag() else { return };
        let defect = self.defect;
        let posts = plan.posts.iter().filter(|post| affects(defect, post));
        let ops = posts.flat_map(Post::transfers);
        ops.filter(|&op| plan[op].direction == Direction::Recv)
            .filter(|&recv| plan[recv].extent.len > 0 && Flags::plain(recv, plan).has(flag))
            .for_each(|recv| self.count(|_| recv));
    }

    #[inline]
    fn see(&mut self, facts: &Facts, plan: &Plan, matching: &Matching) {
        let applies =
            self.fault.applies_to(facts) && affects(self.defect, &plan[plan[facts.send].post]);
        match self.fault.effect {
            Effect::Swap if facts.bytes > 0 => {
                let latest = &mut self.latest[matching.channel_index(facts.send)];
                let previous = std::mem::replace(latest, applies.then_some(*facts));
                if let Some(previous) = previous.filter(|it| can_trade(it, facts, plan)) {
                    self.count(|_| previous.send);
                }
            }
            _ if !applies => {}
            Effect::SerialRecv => self.blocking.push(facts.recv),
            Effect::EarlySend if !facts.has(Flag::Overwritten) => {}
            _ if self.is_on_arrival() => self.count(|_| facts.recv),
            _ => self.count(|fault| telling_end(facts, fault)),
        }
    }

    #[inline]
    fn count(&mut self, op: impl FnOnce(&Fault) -> OpId) {
        let first = || Tripped { defect: self.defect, op: op(&self.fault), messages: 0 };
        self.found.get_or_insert_with(first).messages += 1;
    }

    fn conclude(mut self, plan: &Plan, matching: &Matching) -> Option<Tripped> {
        if !self.blocking.is_empty() {
            let stuck = stuck_receives(plan, matching, std::mem::take(&mut self.blocking));
            stuck.into_iter().for_each(|op| self.count(|_| op));
        }
        self.found
    }
}

/// Whether a defect of the plan's profile is one of the profile that `post` follows too.
#[inline]
fn affects(defect: &Defect, post: &Post) -> bool {
    post.profile.is_none_or(|name| defect.affects(Profile::of_group(name)))
}

/// Whether a send is still in flight when the channel's next, with as many other bytes, is posted.
fn can_trade(facts: &Facts, next: &Facts, plan: &Plan) -> bool {
    let (this, that) = (&plan[facts.send], &plan[next.send]);
    plan[that.post].step < facts.send_over
        && facts.bytes == next.bytes
        && this.extent != that.extent
}

fn telling_end(facts: &Facts, fault: &Fault) -> OpId {
    let send_alone = Facts { recv_flags: facts.send_flags, ..*facts };
    if fault.applies_to(&send_alone) { facts.send } else { facts.recv }
}
