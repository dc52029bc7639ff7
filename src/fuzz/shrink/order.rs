//! The total order on scenarios, which gives one defect one minimum.

use p2pfuzz_schedule::{Dtype, Rank};
use rustc_hash::FxHashSet;

use crate::fuzz::scenario::{Line, Message, Op, PostedOn, Scenario, Storage};

/// Compared field by field. Each number counts every copy of a line.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Complexity {
    /// Libraries take other paths for these three, so a maintainer might dismiss a case with one.
    has_call_of_one: bool,
    has_self: bool,
    has_empty: bool,
    ranks: u32,
    /// Counting each member's. Messages can be taken away one by one, and the parts of a call can't.
    calls: u64,
    messages: u64,
    empty_messages: u64,
    bytes: u64,
    groups: usize,
    batched_ends: u64,
    barriers: u64,
    /// How many things set its messages apart from plain ones.
    details: u64,
    late_waits: u64,
    channels: usize,
    allocate_late: bool,
    group_members: usize,
    line_count: usize,
    lines: Vec<Line>,
    members: Vec<Vec<Rank>>,
}

impl Complexity {
    pub fn of(scenario: &Scenario) -> Self {
        let Scenario { world, lines, .. } = scenario;
        let channels = scenario.messages().map(Message::route);
        let mut sum = Self {
            ranks: world.ranks,
            groups: world.groups.len(),
            channels: channels.collect::<FxHashSet<_>>().len(),
            allocate_late: scenario.allocate_late,
            group_members: world.groups.iter().map(Vec::len).sum(),
            line_count: lines.len(),
            lines: lines.clone(),
            members: world.groups.clone(),
            ..Self::default()
        };
        for line @ &Line { op, count } in lines {
            sum.bytes = sum.bytes.saturating_add(line.bytes().saturating_mul(count));
            match op {
                Op::Barrier(_) | Op::Collective(..) => sum.barriers += count,
                Op::Call(call, wait) => {
                    sum.has_call_of_one |= world.size(call.group) == 1;
                    sum.calls += count * u64::from(world.size(call.group));
                    sum.late_waits += count * wait as u64;
                }
                Op::Message(message) => {
                    sum.has_self |= message.is_self();
                    sum.has_empty |= message.elements == 0;
                    sum.messages += count;
                    sum.empty_messages += count * u64::from(message.elements == 0);
                    sum.details += count * details(&message);
                    for end in message.ends {
                        sum.batched_ends += count * u64::from(end.batched);
                        sum.late_waits += count * end.wait as u64;
                    }
                }
            }
        }
        sum
    }

    /// Whether it has kept something that sets `old` apart: most of its ops or its size. Or else it
    /// has gained no detail.
    pub fn follows_from(&self, old: &Self) -> bool {
        let [ops, old_ops] = [self, old].map(|it| it.messages + it.calls);
        let has_its_size = old.bytes > old_ops && 2 * self.bytes >= old.bytes;
        2 * ops >= old_ops && (ops > 1 || has_its_size || self.details <= old.details)
    }
}

/// Sleeps and busy work aren't counted, since they are kept or dropped by the failure's rate.
fn details(message: &Message) -> u64 {
    let of_message =
        [message.dtype != Dtype::U8, message.tag != 0, message.transposed, message.longer_receive];
    let of_ends = message.ends.iter().flat_map(|it| {
        let is_waited_once = it.handle == Default::default();
        let is_fresh = it.storage == Storage::Fresh;
        let others = [
            it.posted_on > PostedOn::Default,
            it.posted_on > PostedOn::Side,
            it.waited_aside,
            it.has_tail,
            it.closes_batch,
        ];
        [!is_fresh, !is_waited_once, it.lead != 0, it.specials, it.read, it.overwrite, it.synced]
            .into_iter()
            .chain(others)
    });
    of_message.into_iter().chain(of_ends).map(u64::from).sum()
}
