//! The properties of a message. To add one, add a row.

use p2pfuzz_schedule::{Direction, Feature};
use p2pfuzz_sim::fault::Flag;
use p2pfuzz_sim::profile::SelfSend;

use super::{Detect, Edit, Frequency, Layout, Role, Row, Scope};
use crate::fuzz::scenario::{
    BUSY_BYTES, DIRECTIONS, End, Handle, Message, PostedOn, Scenario, Storage, Wait,
};

/// What a row is unless it says otherwise.
const ROW: Row = Row {
    name: "",
    need: "",
    workaround: "",
    detect: Detect::Test(|_, _| false),
    force: Edit::None,
    remove: Edit::None,
    ends: &DIRECTIONS,
    implies: &[],
    scope: Scope::End,
    layout: Layout::empty(),
    frequency: Frequency::Common,
    role: Role::Ordinary,
    allowed: |_| true,
};

const SEND: &[Direction] = &[Direction::Send];
const RECV: &[Direction] = &[Direction::Recv];

/// Ordered by how little the removal changes. A campaign goes on past a finding by the first
/// workaround that applies.
pub(super) static TABLE: &[Row] = &[
    Row {
        name: "no sync before it",
        need: "no synchronization before the post",
        workaround: "synchronize before posting",
        detect: Detect::Flag(Flag::Unsynced),
        force: Edit::End(|end, _| end.synced = false),
        remove: Edit::End(|end, _| end.synced = true),
        scope: Scope::Layout,
        role: Role::Default,
        ..ROW
    },
    Row {
        name: "receive listed first",
        need: "a receive listed before a send",
        workaround: "send listed first",
        detect: Detect::Flag(Flag::RecvFirst),
        implies: &[Flag::NotLast, Flag::Batched],
        remove: Edit::Batch(|it| it.ends[0].priority |= u16::from(it.ends[0].batched) << 15),
        ends: RECV,
        scope: Scope::Layout,
        layout: Layout::BATCHED.union(Layout::SHUFFLED),
        ..ROW
    },
    Row {
        name: "second wait",
        need: "a second wait",
        workaround: "each handle waited once",
        detect: Detect::Flag(Flag::SecondWait),
        force: Edit::End(|end, _| end.handle = Handle::WaitedTwice),
        remove: Edit::End(|end, _| reset(&mut end.handle, Handle::WaitedTwice)),
        scope: Scope::Post,
        frequency: Frequency::Rare,
        ..ROW
    },
    Row {
        name: "dropped handle",
        need: "a dropped handle",
        workaround: "each handle waited",
        detect: Detect::Flag(Flag::Dropped),
        force: Edit::End(|end, _| end.handle = Handle::Dropped),
        remove: Edit::End(|end, _| reset(&mut end.handle, Handle::Dropped)),
        scope: Scope::Post,
        frequency: Frequency::Rare,
        allowed: |space| !space.profile.must_wait,
        ..ROW
    },
    // It comes before `misaligned` and `shared`, which it brings along.
    Row {
        name: "slice of a flat buffer",
        need: "memory right behind the previous op's",
        workaround: "a gap between the ops' memory",
        detect: Detect::Test(|_, end| end.storage == Storage::Adjacent),
        implies: &[Flag::Shared],
        force: Edit::End(|end, _| end.storage = Storage::Adjacent),
        remove: Edit::End(|end, _| separate(end)),
        layout: Layout::SAME_CHANNEL.union(Layout::SAME_SIZE),
        ..ROW
    },
    Row {
        name: "misaligned",
        need: "an address that is not a multiple of 16",
        workaround: "aligned to 16 bytes",
        detect: Detect::Flag(Flag::Misaligned),
        force: Edit::End(|end, variety| end.lead = 1 + variety % 15),
        remove: Edit::End(|end, _| {
            end.lead = 0;
            separate(end);
        }),
        ..ROW
    },
    Row {
        name: "more buffer behind it",
        need: "a buffer that goes on behind the message",
        workaround: "a buffer that ends with the message",
        detect: Detect::Test(|_, end| end.has_tail),
        force: Edit::End(|end, _| end.has_tail = true),
        remove: Edit::End(|end, _| end.has_tail = false),
        ..ROW
    },
    Row {
        name: "NaNs and infinities",
        need: "NaNs, infinities or subnormals",
        workaround: "ordinary values",
        detect: Detect::Flag(Flag::Specials),
        force: Edit::End(|end, _| end.specials = true),
        remove: Edit::End(|end, _| end.specials = false),
        ..ROW
    },
    Row {
        name: "tagged",
        need: "a tag",
        workaround: "no tag",
        detect: Detect::Flag(Flag::Tagged),
        force: Edit::Message(|message, variety| message.tag = 1 + u32::from(variety % 3)),
        remove: Edit::Message(|message, _| message.tag = 0),
        scope: Scope::Message,
        ..ROW
    },
    Row {
        name: "transposed",
        need: "a transposed view",
        workaround: "contiguous tensors",
        detect: Detect::Flag(Flag::Strided),
        force: Edit::Message(|message, _| message.transposed = true),
        remove: Edit::Message(|message, _| message.transposed = false),
        scope: Scope::Message,
        allowed: |space| space.profile.dense_views,
        ..ROW
    },
    Row {
        name: "longer receive",
        need: "a receive that is longer than its message",
        workaround: "ends of equal length",
        detect: Detect::Test(|message, _| message.longer_receive),
        force: Edit::Message(|message, _| message.longer_receive = true),
        remove: Edit::Message(|message, _| message.longer_receive = false),
        scope: Scope::Message,
        allowed: |space| space.profile.longer_receives,
        ..ROW
    },
    Row {
        name: "overwritten after its wait",
        need: "the send buffer overwritten right after its wait",
        workaround: "the send buffer left alone",
        detect: Detect::Flag(Flag::Overwritten),
        force: Edit::End(|end, _| end.overwrite = true),
        remove: Edit::End(|end, _| end.overwrite = false),
        ends: SEND,
        role: Role::EarlyUse,
        ..ROW
    },
    Row {
        name: "refilled after its wait",
        need: "the receive buffer filled again right after its wait",
        workaround: "the receive buffer left alone",
        detect: Detect::Test(|_, end| end.overwrite),
        force: Edit::End(|end, _| end.overwrite = true),
        remove: Edit::End(|end, _| end.overwrite = false),
        ends: RECV,
        ..ROW
    },
    Row {
        name: "read after its wait",
        need: "the receive buffer read right after its wait",
        workaround: "the receive buffer read later",
        detect: Detect::Test(|_, end| end.read || end.overwrite),
        force: Edit::End(|end, _| end.read = true),
        remove: Edit::End(|end, _| end.read = false),
        ends: RECV,
        role: Role::EarlyUse,
        ..ROW
    },
    Row {
        name: "read in flight",
        need: "the send buffer read while it is in flight",
        workaround: "the send buffer not read",
        detect: Detect::Test(|_, end| end.read),
        force: Edit::End(|end, _| end.read = true),
        remove: Edit::End(|end, _| end.read = false),
        ends: SEND,
        ..ROW
    },
    Row {
        name: "shared buffer",
        need: "a buffer that an earlier op used",
        workaround: "a buffer for each op",
        detect: Detect::Flag(Flag::Shared),
        force: Edit::End(|end, _| {
            if end.storage != Storage::Adjacent {
                end.storage = Storage::Shared;
            }
        }),
        remove: Edit::End(|end, _| {
            reset(&mut end.storage, Storage::Shared);
            reset(&mut end.storage, Storage::Adjacent);
        }),
        layout: Layout::SAME_CHANNEL.union(Layout::SAME_SIZE),
        ..ROW
    },
    Row {
        name: "freed and reused buffer",
        need: "a buffer that was freed and allocated again",
        workaround: "nothing freed",
        detect: Detect::Flag(Flag::Reused),
        force: Edit::End(|end, _| end.storage = Storage::Reused),
        remove: Edit::End(|end, _| reset(&mut end.storage, Storage::Reused)),
        ..ROW
    },
    Row {
        name: "waited on a side stream",
        need: "its wait on a side stream",
        workaround: "waited on the default stream",
        detect: Detect::Flag(Flag::SideWait),
        force: Edit::End(|end, _| end.waited_aside = true),
        remove: Edit::End(|end, _| end.waited_aside = false),
        ..OF_STREAMS
    },
    Row {
        name: "after a sync of a stream or an event",
        need: "a host that waits for a stream or an event",
        workaround: "the side stream ordered by `wait_stream`",
        detect: Detect::Test(|_, end| end.posted_on.is_after_sync()),
        implies: &[Flag::SideStream],
        force: Edit::End(|end, variety| {
            let ways = [PostedOn::SideAfterStreamSync, PostedOn::SideAfterEventSync];
            end.posted_on = ways[usize::from(variety % 2)];
        }),
        remove: Edit::End(|end, _| {
            if end.posted_on.is_after_sync() {
                end.posted_on = PostedOn::Side;
            }
        }),
        ..OF_STREAMS
    },
    Row {
        name: "after an event",
        need: "a side stream that waits for an event",
        workaround: "the side stream ordered by `wait_stream`",
        detect: Detect::Flag(Flag::AfterEvent),
        implies: &[Flag::SideStream],
        force: Edit::End(|end, _| end.posted_on = PostedOn::SideAfterEvent),
        remove: Edit::End(|end, _| {
            if end.posted_on == PostedOn::SideAfterEvent {
                end.posted_on = PostedOn::Side;
            }
        }),
        ..OF_STREAMS
    },
    Row {
        name: "posted on a side stream",
        need: "a post on a side stream",
        workaround: "posted on the default stream",
        detect: Detect::Flag(Flag::SideStream),
        force: Edit::End(|end, _| end.posted_on = end.posted_on.max(PostedOn::Side)),
        remove: Edit::End(|end, _| end.posted_on = PostedOn::Default),
        ..OF_STREAMS
    },
    Row {
        name: "behind earlier work on its device",
        need: "earlier work still queued on the device",
        workaround: "no earlier work on the device",
        detect: Detect::Flag(Flag::Busy),
        implies: &[Flag::Unsynced],
        force: Edit::End(|end, _| end.busy = true),
        remove: Edit::End(|end, _| end.busy = false),
        scope: Scope::Phase,
        frequency: Frequency::Slow,
        role: Role::Timing,
        allowed: |space| {
            space.queued && space.max_memory / u64::from(space.max_ranks) >= 2 * BUSY_BYTES
        },
        ..ROW
    },
    Row { name: "late sender", ends: SEND, ..LATE },
    Row { name: "late receiver", ends: RECV, ..LATE },
    Row {
        name: "another op after it",
        need: "another op after it in its batch",
        workaround: "each op in a batch of its own",
        detect: Detect::Flag(Flag::NotLast),
        implies: &[Flag::Batched],
        remove: Edit::Whole(split_batches),
        scope: Scope::Layout,
        layout: Layout::BATCHED,
        ..ROW
    },
    Row {
        name: "renumbered peer",
        need: "a peer whose rank in the group is not its global rank",
        workaround: "a group of all ranks",
        detect: Detect::Flag(Flag::Renumbered),
        implies: &[Flag::Subgroup],
        remove: Edit::Whole(|it| it.world.groups.fill((0..it.world.ranks).collect())),
        scope: Scope::Layout,
        layout: Layout::SUBGROUP,
        allowed: |space| space.max_ranks > 2,
        ..ROW
    },
    Row {
        name: "subgroup",
        need: "a subgroup",
        workaround: "in the world group",
        detect: Detect::Flag(Flag::Subgroup),
        remove: Edit::Whole(|it| (0..it.world.groups.len()).for_each(|_| it.dissolve_group(0))),
        scope: Scope::Layout,
        layout: Layout::SUBGROUP,
        ..ROW
    },
    Row {
        name: "to self",
        need: "a send to self",
        workaround: "another rank as the peer",
        detect: Detect::Flag(Flag::ToSelf),
        remove: Edit::Whole(|it| {
            let has_first = it.messages().any(|it| it.source == 0);
            it.send_to_peer(has_first.into(), true);
        }),
        scope: Scope::Layout,
        layout: Layout::TO_SELF,
        allowed: |space| space.profile.self_send != SelfSend::Never,
        ..ROW
    },
    Row {
        name: "unbatched",
        need: "unbatched",
        workaround: "each op in a batch of its own",
        detect: Detect::Flag(Flag::Single),
        remove: Edit::Whole(|scenario| {
            scenario.messages_mut().for_each(|it| *it = it.batched(true))
        }),
        scope: Scope::Layout,
        role: Role::Default,
        allowed: |space| space.max_ranks > 1,
        ..ROW
    },
    Row {
        name: "batched",
        need: "batched",
        workaround: "unbatched",
        detect: Detect::Flag(Flag::Batched),
        remove: Edit::Whole(|scenario| {
            split_batches(scenario);
            scenario.messages_mut().for_each(|it| *it = it.batched(false));
        }),
        scope: Scope::Layout,
        layout: Layout::BATCHED,
        ..ROW
    },
];

/// Streams are drawn together with slow work, which is what shows a lost dependency.
const OF_STREAMS: Row = Row {
    scope: Scope::Post,
    frequency: Frequency::Slow,
    allowed: |space| space.features.contains(&Feature::Streams),
    ..ROW
};

/// A sleep is never called a need: a slow rank has the same effect.
const LATE: Row = Row {
    detect: Detect::Test(|_, end| end.late),
    force: Edit::End(|end, _| end.late = true),
    remove: Edit::End(|end, _| end.late = false),
    scope: Scope::Phase,
    frequency: Frequency::Slow,
    role: Role::Timing,
    ..ROW
};

/// Their ops stay in flight together.
fn split_batches(scenario: &mut Scenario) {
    let is_in_batch = |it: &&mut Message| it.batch.is_some() || it.is_self();
    scenario.messages_mut().filter(is_in_batch).for_each(|it| *it = it.apart(Wait::Later));
}

fn reset<T: Default + PartialEq>(value: &mut T, from: T) {
    if *value == from {
        *value = T::default();
    }
}

/// Moves a slice of a flat buffer to an aligned place of its own in that buffer.
fn separate(end: &mut End) {
    if end.storage == Storage::Adjacent {
        end.storage = Storage::Shared;
    }
}
