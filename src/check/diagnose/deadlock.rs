//! The description of a deadlock.

use p2pfuzz_schedule::plan::{OpId, PostId, PostKind};
use p2pfuzz_schedule::{Direction, Rank};
use p2pfuzz_sim::check::{HiddenBy, Hold, Hop, Meeting, Root, Site};

use super::description::Description;
use super::places::Places;
use super::words;

/// How much of a long cycle is spelled out.
pub(super) const HOPS_SHOWN: usize = 6;

pub(super) fn description(places: &Places<'_>, root: &Root) -> Description {
    match *root {
        Root::Cycle(ref hops) => {
            let ranks = root.ranks(places.plan);
            let how = match ranks.len() {
                1 => "waits for itself",
                2 => "wait for each other",
                _ => "wait for one another in a cycle",
            };
            mark_cycle(Description::new(format!("{} {how}", words::ranks(&ranks))), places, hops)
        }
        Root::NoPartner { op, near_miss } => no_partner(places, op, near_miss),
        Root::Absent { post, meeting, rank, count } => absent(places, post, meeting, rank, count),
    }
}

pub(super) fn mark_cycle(
    mut description: Description,
    places: &Places<'_>,
    hops: &[Hop],
) -> Description {
    let plan = places.plan;
    for (hop, next) in hops.iter().zip(hops.iter().cycle().skip(1)).take(HOPS_SHOWN) {
        let rank = hop.awaited.rank(plan);
        let awaited = format!("rank {rank}'s {}", places.name(hop.awaited));
        let need = match hop.meeting {
            Meeting::Message | Meeting::Collective => format!("needs {awaited}"),
            Meeting::Creation => format!("creates a communicator, which needs {awaited}"),
            Meeting::Connection => format!("opens a connection, which needs {awaited}"),
        };
        description = description.blame(hop.waiter, need);
        if let Some(via) = hop.via {
            description =
                description.mention(Site::Post(via), format!("links that connection to {awaited}"));
        }
        description = description.mention(hop.awaited, held(places, hop, next.waiter));
        let waits = hop.hold.step().map(Site::Step);
        if let Some(wait) = waits.filter(|&wait| !same_statement(places, wait, next.waiter)) {
            let stream = match hop.hold {
                Hold::Wait(step) if plan.ranks[rank as usize].streams > 1 => {
                    format!("'s {}", places.stream_of(step))
                }
                _ => String::new(),
            };
            description = description.mention(wait, format!("is where rank {rank}{stream} stops"));
        }
        if let Some(wait) = hop.stream_waits {
            let (stream, blocker) = (places.stream_of(wait), places.name(next.waiter));
            let label = format!("holds rank {rank}'s {stream} until the {blocker} completes");
            description = description.mention(Site::Step(wait), label);
        }
        if let Some(sync) = hop.host_waits {
            let label = format!(
                "blocks rank {rank}'s host until the {} completes",
                places.name(next.waiter)
            );
            description = description.mention(Site::Step(sync), label);
        }
    }
    description
}

fn same_statement(places: &Places<'_>, a: Site, b: Site) -> bool {
    let plan = places.plan;
    plan[a.step(plan)].statement == plan[b.step(plan)].statement
}

fn held(places: &Places<'_>, hop: &Hop, blocker: Site) -> String {
    let name = places.name(blocker);
    match hop.hold {
        Hold::Wait(_) | Hold::Sync(_) => format!("can't start until the {name} completes"),
        Hold::SetUp if same_statement(places, hop.awaited, blocker) => {
            "can't start until it is set up".into()
        }
        Hold::SetUp => format!("isn't posted until the {name} is set up"),
        Hold::BlockingPost => format!("isn't posted while the {name} blocks the host"),
        Hold::Order => format!("is queued behind the {name}"),
        Hold::Round => format!("is in a later round than the {name}"),
    }
}

fn no_partner(places: &Places<'_>, id: OpId, near_miss: Option<OpId>) -> Description {
    let plan = places.plan;
    let (rank, peer) = (plan[id].rank, plan[id].peer);
    let (op, lacking) = match plan[id].direction {
        Direction::Send => (format!("send to rank {peer}"), "receive"),
        Direction::Recv => (format!("receive from rank {peer}"), "send"),
    };
    let description = Description::new(format!("rank {rank}'s {op} has no partner"))
        .blame(Site::Op(id), format!("needs a {lacking} on rank {peer}, and none is left for it"));
    let Some(other) = near_miss else { return description };
    let why = match Apart::of(places, id, other) {
        Apart::Group => format!("is in group {}", places.group(plan[other].post)),
        Apart::Tag => format!("has tag {}, not {}", plan[other].tag, plan[id].tag),
        Apart::Batching if plan[plan[other].post].kind == PostKind::Batch => "is batched".into(),
        Apart::Batching => "is not batched".into(),
    };
    description.mention(Site::Op(other), format!("has no partner either, but {why}"))
}

/// What keeps an op and its near miss on different channels.
#[derive(Clone, Copy)]
pub(super) enum Apart {
    Group,
    Tag,
    Batching,
}

impl Apart {
    pub fn of(places: &Places<'_>, a: OpId, b: OpId) -> Self {
        let plan = places.plan;
        if plan[plan[a].post].group != plan[plan[b].post].group {
            Self::Group
        } else if plan[a].tag != plan[b].tag {
            Self::Tag
        } else {
            Self::Batching
        }
    }
}

fn absent(
    places: &Places<'_>,
    post: PostId,
    meeting: Meeting,
    rank: Rank,
    count: u32,
) -> Description {
    let (site, group) = (Site::Post(post), places.group(post));
    let (who, ending) = match count {
        1 => (format!("rank {rank}"), "s"),
        _ => (format!("rank {rank} and {}", words::count(count - 1, "other")), ""),
    };
    if meeting == Meeting::Creation {
        Description::new(format!("{who} never use{ending} the communicator of {group}"))
            .blame(site, "creates that communicator, which needs every member")
    } else {
        Description::new(format!("{who} never join{ending} this {}", places.noun(site)))
            .blame(site, format!("needs every member of {group}"))
    }
}

pub(super) fn disguise(hidden_by: HiddenBy) -> &'static str {
    match hidden_by {
        HiddenBy::Buffering => {
            "buffered sends would hide this: where a small message is buffered, it can pass in \
             tests and hang in training"
        }
        HiddenBy::NonBlockingPosts => {
            "posts that don't block would hide this, so the hang can come and go"
        }
        HiddenBy::Either => {
            "buffered sends, or posts that don't block, would hide this, so the hang can come and go"
        }
        HiddenBy::Both => {
            "buffered sends together with posts that don't block would hide this, so the hang can \
             come and go"
        }
        HiddenBy::BufferingOnceConnected => {
            "between ranks that earlier messages have connected, buffered sends would hide this: \
             it can pass with small messages and hang with large ones"
        }
    }
}
