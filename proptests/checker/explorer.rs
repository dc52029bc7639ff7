//! Runs a small plan in every order that hosts, streams and messages can take.

use std::collections::BTreeSet;

use p2pfuzz::schedule::Plan;
use p2pfuzz::schedule::plan::{OpId, PostId, PostKind, StepId, StepKind};
use p2pfuzz::sim::check::Site;
use rustc_hash::FxHashSet;

use super::literal::Reading;

#[derive(Default)]
pub struct Explored {
    /// Some order stops short of the end.
    pub can_hang: bool,
    /// In some order, memory is used while an unfinished op may be using it too.
    pub can_collide: bool,
}

/// How far a host is with the post at which it stands.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Phase {
    #[default]
    Creating,
    Connecting,
    /// It has posted, and chosen to block.
    Blocked,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    /// By rank: the next step of its host, and how far that has got.
    hosts: [(u32, Phase); 3],
    /// By rank: the next step of its stream.
    streams: [u32; 3],
    /// One bit for each op that is complete.
    ops: u128,
    /// One bit for each post of a collective that is complete.
    collectives: u64,
}

/// For each of some ranks, a post that must be waited for. None never comes.
type Others = Vec<Option<PostId>>;

struct Explorer<'a> {
    reading: &'a Reading<'a>,
    plan: &'a Plan,
    /// By op.
    partners: Vec<Option<OpId>>,
    /// By post.
    creators: Vec<Others>,
    linked: Vec<Others>,
    collectives: Vec<Others>,
    earlier_on_comm: Vec<Vec<PostId>>,
}

pub fn explore(reading: &Reading<'_>) -> Explored {
    let explorer = Explorer::new(reading);
    let mut start = State::default();
    for (rank, of_rank) in reading.plan.ranks.iter().enumerate() {
        let mut steps = of_rank.steps.iter();
        let first = steps.find(|&step| !matches!(reading.plan[step].kind, StepKind::Alloc(_)));
        (start.hosts[rank].0, start.streams[rank]) = (first.unwrap().0, first.unwrap().0);
    }
    let (mut seen, mut unexplored) = (FxHashSet::from_iter([start]), vec![start]);
    let mut explored = Explored::default();
    let given: Vec<_> = reading.all_given().collect();
    while let Some(state) = unexplored.pop() {
        let running: Vec<_> =
            given.iter().copied().filter(|&op| explorer.is_running(&state, op)).collect();
        let successors = explorer.successors(&state, &running);
        let all_done = reading.plan.post_ids().iter().all(|post| explorer.is_done(&state, post));
        explored.can_hang |= successors.is_empty() && !all_done;
        explored.can_collide = explored.can_collide || explorer.collides(&state, &running);
        unexplored.extend(successors.into_iter().filter(|&next| seen.insert(next)));
    }
    explored
}

fn creators(reading: &Reading<'_>, post: PostId) -> Others {
    let comm = reading.comm(post);
    let members =
        reading.members(&comm).into_iter().filter(|_| reading.profile(post).lazy_communicators);
    members.map(|member| reading.posts_on(member, &comm).first().copied()).collect()
}

fn linked(reading: &Reading<'_>, post: PostId) -> Others {
    let plan = reading.plan;
    let opens = |&op: &OpId| {
        reading.profile(plan[op].post).lazy_connections
            && reading.channel(op, plan[op].direction)[0] == op
    };
    let mut linked = BTreeSet::from([Some(post)]);
    for _ in plan.post_ids() {
        let openers =
            linked.iter().flatten().flat_map(|&post| plan[post].transfers()).filter(opens);
        let others: Vec<_> =
            openers.map(|op| reading.partner(op).map(|end| plan[end].post)).collect();
        linked.extend(others);
    }
    linked.into_iter().collect()
}

impl<'a> Explorer<'a> {
    fn new(reading: &'a Reading<'a>) -> Self {
        let plan = reading.plan;
        let posts = || plan.post_ids().iter();
        let earlier = |post: PostId| {
            let on_comm = reading.posts_on(plan[post].rank, &reading.comm(post));
            on_comm.into_iter().filter(|&other| other < post).collect()
        };
        let collective = |post: PostId| {
            if plan[post].is_collective() { reading.collective(post) } else { Vec::new() }
        };
        Self {
            reading,
            plan,
            partners: plan.op_ids().iter().map(|op| reading.partner(op)).collect(),
            creators: posts().map(|post| creators(reading, post)).collect(),
            linked: posts().map(|post| linked(reading, post)).collect(),
            collectives: posts().map(collective).collect(),
            earlier_on_comm: posts().map(earlier).collect(),
        }
    }

    fn successors(&self, state: &State, running: &[Site]) -> Vec<State> {
        let plan = self.plan;
        let mut successors = Vec::new();
        for rank in 0..plan.ranks.len() {
            for host in self.host_moves(state, rank) {
                successors.push(*state);
                successors.last_mut().unwrap().hosts[rank] = host;
            }
            if self.stream_can_move(state, rank) {
                successors.push(*state);
                successors.last_mut().unwrap().streams[rank] += 1;
            }
        }
        for &site in running {
            if let Site::Op(op) = site
                && let Some(end) = self.partners[op.index()]
                && op < end
                && running.contains(&Site::Op(end))
            {
                successors.push(State { ops: state.ops | 1 << op.0 | 1 << end.0, ..*state });
            }
        }
        for post in plan.post_ids().iter().filter(|&post| plan[post].is_collective()) {
            let has_started =
                |post: Option<_>| post.is_some_and(|post| self.has_started(state, post));
            if has_started(Some(post))
                && !self.is_done(state, post)
                && self.collectives[post.index()].iter().copied().all(has_started)
            {
                successors.push(State { collectives: state.collectives | 1 << post.0, ..*state });
            }
        }
        successors
    }

    fn host_moves(&self, state: &State, rank: usize) -> Vec<(u32, Phase)> {
        let plan = self.plan;
        let profile = |post| self.reading.profile(post);
        let (step, phase) = state.hosts[rank];
        let onward = (step + 1, Phase::Creating);
        let all_at = |others: &Others, phase| {
            others.iter().all(|other| other.is_some_and(|post| self.has_come(state, post, phase)))
        };
        let (can_move, moves) = match (plan[StepId(step)].kind, phase) {
            (StepKind::Post(post), Phase::Creating) if profile(post).lazy_communicators => {
                (all_at(&self.creators[post.index()], phase), vec![(step, Phase::Connecting)])
            }
            (StepKind::Post(post), Phase::Creating | Phase::Connecting) => {
                let blocking = profile(post).posts_may_block.then_some((step, Phase::Blocked));
                (
                    all_at(&self.linked[post.index()], phase),
                    blocking.into_iter().chain([onward]).collect(),
                )
            }
            (StepKind::Post(post), Phase::Blocked) => (self.is_done(state, post), vec![onward]),
            (StepKind::Wait(post), _) => {
                let goes_on = profile(post).waits_on_stream && plan[post].kind != PostKind::Barrier;
                (goes_on || self.is_done(state, post), vec![onward])
            }
            (StepKind::Sync, _) => {
                let mut posted =
                    plan.ranks[rank].posts.iter().filter(|&post| plan[post].step.0 < step);
                let is_drained =
                    posted.all(|post| !profile(post).sync_completes || self.is_done(state, post));
                (state.streams[rank] == step && is_drained, vec![onward])
            }
            (kind, _) => (kind != StepKind::Finish, vec![onward]),
        };
        if can_move { moves } else { Vec::new() }
    }

    fn stream_can_move(&self, state: &State, rank: usize) -> bool {
        let step = state.streams[rank];
        step < state.hosts[rank].0
            && !matches!(self.plan[StepId(step)].kind, StepKind::Wait(post) if !self.is_done(state, post))
    }

    fn has_come(&self, state: &State, post: PostId, phase: Phase) -> bool {
        state.hosts[self.plan[post].rank as usize] >= (self.plan[post].step.0, phase)
    }

    fn has_started(&self, state: &State, post: PostId) -> bool {
        let mut earlier = self.earlier_on_comm[post.index()].iter();
        let profile = self.reading.profile(post);
        let rank = self.plan[post].rank as usize;
        // A post on the host follows the compute before it, but not a stream that is held up.
        let passes_stream = !profile.gpu && !self.stream_can_move(state, rank);
        self.has_come(state, post, Phase::Blocked)
            && (state.streams[rank] >= self.plan[post].step.0 || passes_stream)
            && (!profile.posts_in_order || earlier.all(|&post| self.is_done(state, post)))
    }

    fn is_done(&self, state: &State, post: PostId) -> bool {
        let ops = self.plan[post].ops;
        if self.plan[post].is_collective() {
            state.collectives >> post.0 & 1 == 1
        } else {
            ops.iter().all(|op| is_complete(state, op))
        }
    }

    /// Whether an op or an operand has started and isn't complete.
    fn is_running(&self, state: &State, given: Site) -> bool {
        let plan = self.plan;
        let Site::Op(op) = given else {
            let post = self.reading.post(given).unwrap();
            return self.has_started(state, post) && !self.is_done(state, post);
        };
        let with_peer =
            || plan[plan[op].post].ops.iter().filter(|&other| plan[other].peer == plan[op].peer);
        let round = |op: OpId| {
            with_peer()
                .filter(|&other| other < op && plan[other].direction == plan[op].direction)
                .count()
        };
        let is_its_round =
            || with_peer().all(|other| round(other) >= round(op) || is_complete(state, other));
        !is_complete(state, op)
            && self.has_started(state, plan[op].post)
            && (!self.reading.profile(plan[op].post).batch_rounds || is_its_round())
    }

    fn collides(&self, state: &State, running: &[Site]) -> bool {
        running.iter().enumerate().any(|(index, &given)| {
            let rank = given.rank(self.plan) as usize;
            let compute = self.stream_can_move(state, rank).then_some(StepId(state.streams[rank]));
            let others = running[index + 1..].iter().copied();
            others.chain(compute.map(Site::Step)).any(|site| self.reading.conflict(given, site))
        })
    }
}

fn is_complete(state: &State, op: OpId) -> bool {
    state.ops >> op.0 & 1 == 1
}
