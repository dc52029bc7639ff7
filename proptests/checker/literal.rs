//! The definitions of the language, word for word and with no thought for speed.
//! Nothing here uses the simulator's matching or its checker.

use std::collections::BTreeSet;

use p2pfuzz::schedule::plan::{Op, OpId, PostId, PostKind, SlotId, StepId, StepKind};
use p2pfuzz::schedule::{Direction, GroupId, Plan, Rank};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::Site;
use p2pfuzz::sim::profile::SelfSend;

/// A group, and for a two-rank communicator its ranks.
pub type Comm = (GroupId, Option<BTreeSet<Rank>>);

pub struct Reading<'a> {
    pub plan: &'a Plan,
    pub profile: &'a Profile,
}

impl<'a> Reading<'a> {
    pub fn new(plan: &'a Plan, profile: &'a Profile) -> Self {
        Self { plan, profile }
    }

    pub fn comm(&self, id: PostId) -> Comm {
        let post = &self.plan[id];
        let is_pair = self.profile.pair_communicators && post.kind == PostKind::Single;
        (post.group, is_pair.then(|| [post.rank, self.plan[post.ops.start()].peer].into()))
    }

    pub fn members(&self, (group, pair): &Comm) -> Vec<Rank> {
        pair.as_ref().map_or_else(
            || self.plan.world.members(*group).collect(),
            |pair| pair.iter().copied().collect(),
        )
    }

    pub fn posts_on(&self, rank: Rank, comm: &Comm) -> Vec<PostId> {
        let posts = self.plan.ranks[rank as usize].posts.iter();
        posts.filter(|&post| self.comm(post) == *comm).collect()
    }

    /// The ops at one end of the channel of `op`, in list order.
    pub fn channel(&self, op: OpId, direction: Direction) -> Vec<OpId> {
        let channel = |op: &Op| {
            let is_send = op.direction == Direction::Send;
            let route = if is_send { (op.rank, op.peer) } else { (op.peer, op.rank) };
            (self.comm(op.post), route, self.profile.tags_select.then_some(op.tag))
        };
        let ops =
            self.plan.op_ids().iter().filter(|&other| self.plan[other].direction == direction);
        ops.filter(|&other| channel(&self.plan[other]) == channel(&self.plan[op])).collect()
    }

    pub fn partner(&self, op: OpId) -> Option<OpId> {
        let direction = self.plan[op].direction;
        let k = self.channel(op, direction).iter().position(|&other| other == op)?;
        self.channel(op, direction.opposite()).get(k).copied()
    }

    /// For each member, its post in the same collective as `post`.
    pub fn collective(&self, post: PostId) -> Vec<Option<PostId>> {
        let comm = self.comm(post);
        let collectives = |rank| {
            self.posts_on(rank, &comm).into_iter().filter(|&post| self.plan[post].ops.is_empty())
        };
        let k = collectives(self.plan[post].rank).position(|other| other == post).unwrap();
        self.members(&comm).into_iter().map(|member| collectives(member).nth(k)).collect()
    }

    pub fn has_unsupported_op(&self) -> bool {
        self.plan.op_ids().iter().any(|id| {
            let op = &self.plan[id];
            let may_send_to_self = match self.profile.self_send {
                SelfSend::Never => false,
                SelfSend::OneBatch => {
                    self.partner(id).is_some_and(|end| self.plan[end].post == op.post)
                }
                SelfSend::Always => true,
            };
            (op.rank == op.peer && !may_send_to_self)
                || op
                    .layout
                    .is_some_and(|view| !(self.plan[view].dense && self.profile.dense_views))
        })
    }

    pub fn has_mismatch(&self) -> bool {
        let plan = self.plan;
        let differ = |send: &Op, recv: &Op| {
            let layout = |op: &Op| op.layout.map(|view| (&plan[view].shape, &plan[view].strides));
            send.dtype != recv.dtype
                || send.elements > recv.elements
                || (send.elements < recv.elements && !self.profile.longer_receives)
                || send.tag != recv.tag
                || (send.label.is_some() && recv.label.is_some() && send.label != recv.label)
                || layout(send) != layout(recv)
        };
        let mut sends = plan.op_ids().iter().filter(|&op| plan[op].direction == Direction::Send);
        let mut barriers =
            plan.post_ids().iter().filter(|&post| plan[post].kind == PostKind::Barrier);
        sends.any(|send| self.partner(send).is_some_and(|recv| differ(&plan[send], &plan[recv])))
            || barriers.any(|barrier| {
                let mut posts = self.collective(barrier).into_iter().flatten();
                posts.any(|post| plan[post].kind == PostKind::Collective)
            })
    }

    pub fn has_race(&self) -> bool {
        let is_waited = |post| self.plan.steps.iter().any(|step| step.kind == StepKind::Wait(post));
        !self.racing_sites().is_empty()
            || (self.profile.must_wait && !self.plan.post_ids().iter().all(is_waited))
    }

    /// Each op and step that uses elements of an op in flight, in list order.
    pub fn racing_sites(&self) -> Vec<Site> {
        let sites =
            (0..).map(StepId).zip(&self.plan.steps).flat_map(|(id, step)| match step.kind {
                StepKind::Post(post) => self.plan[post].ops.iter().map(Site::Op).collect(),
                _ => vec![Site::Step(id)],
            });
        sites.filter(|&site| self.plan.op_ids().iter().any(|op| self.races(op, site))).collect()
    }

    pub fn races(&self, op: OpId, site: Site) -> bool {
        let (post, now) = (self.plan[op].post, site.step(self.plan));
        let run_in_order =
            |a, b| self.profile.posts_in_order && a < b && self.comm(a) == self.comm(b);
        let is_excused = |other: OpId| other <= op || run_in_order(post, self.plan[other].post);
        let ends_flight = |step| match self.plan[StepId(step)].kind {
            StepKind::Wait(waited) => waited == post || run_in_order(post, waited),
            StepKind::Sync => self.profile.sync_completes,
            kind => kind == StepKind::Finish,
        };
        self.conflict(op, site)
            && self.plan[post].step <= now
            && !(self.plan[post].step.0..now.0).any(ends_flight)
            && !matches!(site, Site::Op(other) if is_excused(other))
    }

    /// Whether the two have a byte in common that one of them writes.
    pub fn conflict(&self, op: OpId, site: Site) -> bool {
        let (Some(a), Some(b)) = (self.touch(Site::Op(op)), self.touch(site)) else { return false };
        a.slot == b.slot && (a.writes || b.writes) && a.bytes & b.bytes != 0
    }

    fn touch(&self, site: Site) -> Option<Touch> {
        let plan = self.plan;
        let (slot, pieces, writes) = match (site, plan[site.step(plan)].kind) {
            (Site::Op(op), _) => {
                let Op { extent, layout, direction, .. } = plan[op];
                let pieces = layout.map_or(vec![extent.range()], |view| plan[view].pieces.to_vec());
                (extent.slot, pieces, direction == Direction::Recv)
            }
            (_, StepKind::Read(read)) => {
                (plan[read].extent.slot, vec![plan[read].extent.range()], false)
            }
            (_, StepKind::Fill(fill)) => {
                (plan[fill].extent.slot, vec![plan[fill].extent.range()], true)
            }
            (_, StepKind::Free(slot)) => (slot, Vec::from_iter(Some(0..plan[slot].bytes)), true),
            _ => return None,
        };
        let bytes = pieces.into_iter().flatten().fold(0, |bytes, byte| bytes | 1 << byte);
        Some(Touch { slot, bytes, writes })
    }
}

struct Touch {
    slot: SlotId,
    /// One bit for each.
    bytes: u64,
    writes: bool,
}
