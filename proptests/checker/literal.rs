//! The definitions of the language, word for word and with no thought for speed.
//! Nothing here uses the simulator's matching or its checker.

use std::collections::BTreeSet;

use p2pfuzz::schedule::plan::{
    CollectiveCall, Op, OpId, Operand, OperandId, PostId, PostKind, SlotId, StepId, StepKind,
};
use p2pfuzz::schedule::{CollectiveKind, Direction, GroupId, Plan, ProfileName, Rank};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::Site;
use p2pfuzz::sim::profile::SelfSend;

/// A group, and for a two-rank communicator its ranks.
pub type Comm = (GroupId, Option<BTreeSet<Rank>>);

pub struct Reading<'a> {
    pub plan: &'a Plan,
    /// By post.
    profiles: Vec<&'a Profile>,
    pub mixes_profiles: bool,
}

impl<'a> Reading<'a> {
    pub fn new(plan: &'a Plan, profile: &'a Profile) -> Self {
        let named = |name: ProfileName| Profile::named(name.name()).unwrap();
        let profiles: Vec<_> =
            plan.posts.iter().map(|post| post.profile.map_or(profile, |it| named(it))).collect();
        let mixes_profiles = profiles.iter().any(|other| other.name != profile.name);
        Self { plan, profiles, mixes_profiles }
    }

    /// The profile that `post` follows.
    pub fn profile(&self, post: PostId) -> &Profile {
        self.profiles[post.index()]
    }

    /// The sends and receives.
    pub fn transfers(&self) -> impl Iterator<Item = OpId> {
        self.plan.op_ids().iter().filter(|&op| self.plan.collective_of(op).is_none())
    }

    /// What the text gives `post`: its sends and receives, or its operands.
    pub fn given(&self, post: PostId) -> Vec<Site> {
        match self.plan.collective(post) {
            Some(call) => call.operands().iter().map(Site::Operand).collect(),
            None => self.plan[post].ops.iter().map(Site::Op).collect(),
        }
    }

    pub fn all_given(&self) -> impl Iterator<Item = Site> {
        self.plan.post_ids().iter().flat_map(|post| self.given(post))
    }

    /// The post that `site` is given to.
    pub fn post(&self, site: Site) -> Option<PostId> {
        match site {
            Site::Op(op) => Some(self.plan[op].post),
            Site::Operand(operand) => Some(self.plan[operand].post),
            Site::Post(_) | Site::Step(_) => None,
        }
    }

    pub fn comm(&self, id: PostId) -> Comm {
        let post = &self.plan[id];
        let is_pair = self.profile(id).pair_communicators && post.kind == PostKind::Single;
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
            (self.comm(op.post), route, self.profile(op.post).tags_select.then_some(op.tag))
        };
        let ops = self.transfers().filter(|&other| self.plan[other].direction == direction);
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
            self.posts_on(rank, &comm).into_iter().filter(|&post| self.plan[post].is_collective())
        };
        let k = collectives(self.plan[post].rank).position(|other| other == post).unwrap();
        self.members(&comm).into_iter().map(|member| collectives(member).nth(k)).collect()
    }

    pub fn has_unsupported_op(&self) -> bool {
        let is_sparse =
            |it: OperandId| self.plan[it].layout.is_some_and(|view| !self.plan[view].dense);
        let mut calls = self.plan.collectives.iter().filter(|call| !call.has_lists());
        calls.any(|call| call.operands().iter().any(is_sparse))
            || self.transfers().any(|id| {
                let op = &self.plan[id];
                let may_send_to_self = match self.profile(op.post).self_send {
                    SelfSend::Never => false,
                    SelfSend::OneBatch => {
                        self.partner(id).is_some_and(|end| self.plan[end].post == op.post)
                    }
                    SelfSend::Always => true,
                };
                (op.rank == op.peer && !may_send_to_self)
                    || op.layout.is_some_and(|view| {
                        !(self.plan[view].dense && self.profile(op.post).dense_views)
                    })
            })
    }

    pub fn has_mismatch(&self) -> bool {
        let plan = self.plan;
        let differ = |send: &Op, recv: &Op| {
            let layout = |op: &Op| op.layout.map(|view| (&plan[view].shape, &plan[view].strides));
            send.dtype != recv.dtype
                || send.elements > recv.elements
                || (send.elements < recv.elements && !self.profile(recv.post).longer_receives)
                || send.tag != recv.tag
                || (send.label.is_some() && recv.label.is_some() && send.label != recv.label)
                || layout(send) != layout(recv)
        };
        let mut sends = self.transfers().filter(|&op| plan[op].direction == Direction::Send);
        let mut barriers =
            plan.post_ids().iter().filter(|&post| plan[post].kind == PostKind::Barrier);
        sends.any(|send| self.partner(send).is_some_and(|recv| differ(&plan[send], &plan[recv])))
            || barriers.any(|barrier| {
                let mut posts = self.collective(barrier).into_iter().flatten();
                posts.any(|post| plan[post].kind != PostKind::Barrier)
            })
            || plan.post_ids().iter().filter_map(|post| plan.collective(post)).any(|call| {
                let posts = self.collective(call.post).into_iter().flatten();
                posts
                    .filter_map(|post| plan.collective(post))
                    .any(|other| self.calls_differ(call, other))
            })
    }

    /// Whether `to` isn't the call that `from` is, or expects more or less than `from` gives it.
    fn calls_differ(&self, from: &CollectiveCall, to: &CollectiveCall) -> bool {
        let same = |call: &CollectiveCall| (call.kind, call.root, call.reduction, call.dtype);
        let number = |call: &CollectiveCall| {
            let post = &self.plan[call.post];
            self.plan.world.group_rank(post.group, post.rank).unwrap()
        };
        same(from) != same(to)
            || match from.kind {
                CollectiveKind::AllToAll => {
                    from.sends_to(self.plan, number(to))
                        != to.receives_from(self.plan, number(from))
                }
                CollectiveKind::Scatter => from.output_elements != to.output_elements,
                _ => from.input_elements != to.input_elements,
            }
    }

    pub fn has_race(&self) -> bool {
        let is_waited = |post| self.plan.steps.iter().any(|step| step.kind == StepKind::Wait(post));
        !self.racing_sites().is_empty()
            || self
                .plan
                .post_ids()
                .iter()
                .any(|post| self.profile(post).must_wait && !is_waited(post))
    }

    /// Each op and step that uses elements of an op in flight, in list order.
    pub fn racing_sites(&self) -> Vec<Site> {
        let sites =
            (0..).map(StepId).zip(&self.plan.steps).flat_map(|(id, step)| match step.kind {
                StepKind::Post(post) => self.given(post),
                _ => vec![Site::Step(id)],
            });
        let given: Vec<_> = self.all_given().collect();
        let racing = sites.filter(|&site| given.iter().any(|&op| self.races(op, site)));
        let mut statements: Vec<_> = racing.map(|site| self.statement(site)).collect();
        statements.dedup();
        statements
    }

    /// A collective is one statement, whichever operand is meant.
    pub fn statement(&self, site: Site) -> Site {
        match site {
            Site::Operand(operand) => Site::Post(self.plan[operand].post),
            _ => site,
        }
    }

    pub fn races(&self, given: Site, site: Site) -> bool {
        let (post, now) = (self.post(given).unwrap(), site.step(self.plan));
        let run_in_order =
            |a, b| self.profile(a).posts_in_order && a < b && self.comm(a) == self.comm(b);
        let place = |site| self.given(post).iter().position(|&it| it == site);
        let is_excused = |other: PostId| {
            (other == post && place(site) <= place(given)) || run_in_order(post, other)
        };
        let ends_flight = |step| match self.plan[StepId(step)].kind {
            StepKind::Wait(waited) => waited == post || run_in_order(post, waited),
            StepKind::Sync => self.profile(post).sync_completes,
            kind => kind == StepKind::Finish,
        };
        self.conflict(given, site)
            && self.plan[post].step <= now
            && !(self.plan[post].step.0..now.0).any(ends_flight)
            && !self.post(site).is_some_and(is_excused)
    }

    /// Whether the two have a byte in common that one of them writes.
    pub fn conflict(&self, one: Site, other: Site) -> bool {
        let (Some(a), Some(b)) = (self.touch(one), self.touch(other)) else { return false };
        let post = self.post(one).filter(|&post| self.post(other) == Some(post));
        let is_in_place =
            post.and_then(|it| self.plan.collective(it)).is_some_and(|it| self.works_in_place(it));
        a.slot == b.slot && (a.writes || b.writes) && a.bytes & b.bytes != 0 && !is_in_place
    }

    /// Whether the shorter operand is this member's own part of the longer one.
    fn works_in_place(&self, call: &CollectiveCall) -> bool {
        let operands: Vec<_> = call.operands().iter().map(|op| self.plan[op].extent).collect();
        let &[input, output] = &operands[..] else { return false };
        let (part, whole) = if input.len < output.len { (input, output) } else { (output, input) };
        // Every group here begins at rank 0.
        let me = u64::from(self.plan[call.post].rank);
        call.kind != CollectiveKind::AllToAll
            && !call.has_lists()
            && part.offset == whole.offset + me * part.len
    }

    fn touch(&self, site: Site) -> Option<Touch> {
        let plan = self.plan;
        let (slot, pieces, writes) = match (site, plan[site.step(plan)].kind) {
            (Site::Op(op), _) => {
                let Op { extent, layout, direction, .. } = plan[op];
                let pieces = layout.map_or(vec![extent.range()], |view| plan[view].pieces.to_vec());
                (extent.slot, pieces, direction == Direction::Recv)
            }
            (Site::Operand(operand), _) => {
                let Operand { extent, layout, is_written, .. } = plan[operand];
                let pieces = layout.map_or(vec![extent.range()], |view| plan[view].pieces.to_vec());
                (extent.slot, pieces, is_written)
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
