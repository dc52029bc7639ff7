//! A transport of our own, put under test. Its ranks take turns on one thread, and their messages
//! go through queues. The bug: it copies only whole 8-byte words of a long message.

use std::collections::{HashMap, VecDeque};

use p2pfuzz::Campaign;
use p2pfuzz::schedule::plan::{Extent, OpId, PostId, StepId, StepKind};
use p2pfuzz::schedule::{
    Backend, BackendError, Capabilities, Diff, Direction, GroupId, Launch, Observation, Patience,
    Plan, Rank, Stop, StopKind,
};

struct Queues;

impl Backend for Queues {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new("queues", "gloo")
    }

    fn launch(&mut self, _: &Launch) -> Result<(), BackendError> {
        Ok(())
    }

    fn run(&mut self, plan: &Plan, _: Patience) -> Result<Observation, BackendError> {
        let mut run = Run { memory: vec![Vec::new(); plan.slots.len()], ..Run::default() };
        let mut ranks: Vec<_> =
            plan.ranks.iter().map(|rank| rank.steps.iter().peekable()).collect();
        let mut take_step = |step: &StepId| run.step(plan, plan[*step].kind);
        while ranks.iter_mut().any(|steps| steps.next_if(&mut take_step).is_some()) {}

        let stuck = (0..).zip(ranks).filter_map(|(rank, mut steps)| Some((rank, steps.next()?)));
        let stops =
            stuck.map(|(rank, step)| Stop { rank, step: Some(step), kind: StopKind::Stuck });
        Ok(Observation { stops: stops.collect(), diffs: run.diffs, ..Observation::default() })
    }
}

/// Group, source, destination and tag.
type Channel = (GroupId, Rank, Rank, u32);

#[derive(Default)]
struct Run {
    memory: Vec<Vec<u8>>,
    sent: HashMap<Channel, VecDeque<Vec<u8>>>,
    awaited: HashMap<Channel, VecDeque<OpId>>,
    diffs: Vec<Diff>,
}

impl Run {
    /// Takes the step, unless it has to wait for another rank.
    fn step(&mut self, plan: &Plan, step: StepKind) -> bool {
        match step {
            StepKind::Alloc(slot) => {
                self.memory[slot.index()] = vec![0; plan[slot].bytes as usize];
                plan[slot].write.fill(0, &mut self.memory[slot.index()]);
            }
            StepKind::Fill(fill) => {
                let fill = plan[fill];
                fill.write.fill(fill.extent.offset, self.bytes(fill.extent));
            }
            StepKind::Read(read) => {
                let diff = Diff::between(read, plan.expected(read), self.bytes(plan[read].extent));
                self.diffs.extend(diff);
            }
            StepKind::Post(post) => plan[post].ops.iter().for_each(|op| self.post(plan, op)),
            StepKind::Wait(post) => return self.is_done(plan, post),
            _ => {}
        }
        true
    }

    fn bytes(&mut self, extent: Extent) -> &mut [u8] {
        &mut self.memory[extent.slot.index()][extent.offset as usize..][..extent.len as usize]
    }

    fn post(&mut self, plan: &Plan, id: OpId) {
        let (op, group) = (plan[id], plan[plan[id].post].group);
        let channel = match op.direction {
            Direction::Send => (group, op.rank, op.peer, op.tag),
            Direction::Recv => (group, op.peer, op.rank, op.tag),
        };
        let message = self.bytes(op.extent).to_vec();
        let (sent, awaited) =
            (self.sent.entry(channel).or_default(), self.awaited.entry(channel).or_default());
        match op.direction {
            Direction::Send => sent.push_back(message),
            Direction::Recv => awaited.push_back(id),
        }
        if !sent.is_empty() && !awaited.is_empty() {
            let (message, recv) = (sent.pop_front().unwrap(), awaited.pop_front().unwrap());
            let copied = if message.len() > 100 { message.len() / 8 * 8 } else { message.len() };
            self.bytes(plan[recv].extent)[..copied].copy_from_slice(&message[..copied]);
        }
    }

    fn is_done(&self, plan: &Plan, post: PostId) -> bool {
        self.awaited.values().flatten().all(|&recv| plan[recv].post != post)
    }
}

fn main() -> Result<(), p2pfuzz::Error> {
    let mut campaign = Campaign::new(1);
    (campaign.max_findings, campaign.max_memory) = (Some(1), 16 << 20);
    let summary = campaign.run(&mut Queues, |_| {})?;
    let finding = &summary.findings[0];
    println!("{}: {}\n\n{}", finding.failure.symptom, finding.failure.summary, finding.minimal);
    assert_eq!((finding.minimal.ranks.len(), finding.minimal.messages()), (2, 1));
    Ok(())
}
