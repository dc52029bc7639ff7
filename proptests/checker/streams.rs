//! The checker against a second model of streams, which shares nothing with it, not even lowering.
//!
//! The model is one graph of "this comes before that". A cycle in it is a deadlock, and two uses
//! race if no path within their rank leads from the end of one to the start of the other.

use std::collections::{BTreeMap, BTreeSet};

use p2pfuzz::diagnose::Diagnosis;
use p2pfuzz::schedule::{Backend, Launch, Patience};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::{Problem, Verdict, check};
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

const STREAMS: [&str; 3] = ["default", "s", "t"];
const GROUPS: [&str; 2] = ["world", "g"];
/// Ranges of the one buffer that every statement uses.
const RANGES: [[u32; 2]; 5] = [[0, 2], [1, 3], [4, 6], [6, 8], [8, 10]];

#[derive(Clone, Copy, Debug)]
enum Act {
    Compute {
        range: [u32; 2],
        writes: bool,
    },
    Post {
        message: usize,
        group: &'static str,
        range: [u32; 2],
        writes: bool,
    },
    /// For one of the posts so far, counted backwards.
    Wait(usize),
    Record(u8),
    WaitEvent(u8),
    WaitStream(&'static str),
    SyncEvent(u8),
    SyncStream(&'static str),
    Sync,
}

/// Each rank's statements, with their streams.
type Program = [Vec<(&'static str, Act)>; 2];

fn programs() -> impl Strategy<Value = Program> {
    let (stream, range) = (|| select(&STREAMS[..]), || select(&RANGES[..]));
    let compute =
        || (range(), any::<bool>()).prop_map(|(range, writes)| Act::Compute { range, writes });
    let ordering = prop_oneof![
        5 => (0..3_usize).prop_map(Act::Wait),
        2 => (0..2_u8).prop_map(Act::Record),
        2 => (0..2_u8).prop_map(Act::WaitEvent),
        4 => stream().prop_map(Act::WaitStream),
        1 => (0..2_u8).prop_map(Act::SyncEvent),
        2 => stream().prop_map(Act::SyncStream),
        1 => Just(Act::Sync),
    ];
    let local = prop_oneof![8 => (stream(), ordering), 2 => (stream(), compute()), 1 => (Just("host"), compute())];
    let message =
        (select(&GROUPS[..]), [(stream(), range(), 0..3_usize), (stream(), range(), 0..3_usize)]);
    let item = (0..2_usize, prop_oneof![3 => local.prop_map(Ok), 1 => message.prop_map(Err)]);
    prop::collection::vec(item, 1..40).prop_map(|items| {
        let mut program = Program::default();
        for (message, (rank, item)) in items.into_iter().enumerate() {
            match item {
                Ok(statement) => program[rank].push(statement),
                Err((group, ends)) => {
                    for ((stream, range, early), writes) in ends.into_iter().zip([false, true]) {
                        // A post may pass others, but only those of the other group.
                        let list = &mut program[rank ^ usize::from(writes)];
                        let may_pass = |it: &&(_, Act)| !matches!(it.1, Act::Post { group: other, .. } if other == group);
                        let at = list.len() - list.iter().rev().take(3 * early).take_while(may_pass).count();
                        list.insert(at, (stream, Act::Post { message, group, range, writes }));
                    }
                }
            }
        }
        program
    })
}

/// The index of the post that `Wait(back)` at `index` waits for.
fn awaited(list: &[(&str, Act)], index: usize, back: usize) -> Option<usize> {
    (0..index).rev().filter(|&it| matches!(list[it].1, Act::Post { .. })).take(back + 1).last()
}

/// Statement `i` of a rank has the index `i + 2` in its list.
fn text(program: &Program) -> String {
    let mut text = "ranks 2\ngroup g = 0 1\n".to_owned();
    for (rank, list) in program.iter().enumerate() {
        text += &format!("rank {rank}: buf a u8[10]; sync\n");
        for (index, &(stream, act)) in list.iter().enumerate() {
            let statement = match act {
                Act::Compute { range: [from, to], writes } => {
                    format!("{} a[{from}..{to}]", if writes { "write" } else { "read" })
                }
                Act::Post { group, range: [from, to], writes, .. } => {
                    let (verb, word) = if writes { ("recv", "from") } else { ("send", "to") };
                    format!("h{index} = {verb} a[{from}..{to}] {word} {} in {group}", 1 - rank)
                }
                Act::Wait(back) => match awaited(list, index, back) {
                    Some(post) => format!("wait h{post}"),
                    None => "sleep 0us".into(),
                },
                Act::Record(event) => format!("record e{event}"),
                Act::WaitEvent(event) => format!("wait_event e{event}"),
                Act::WaitStream(other) => format!("wait_stream {other}"),
                Act::SyncEvent(event) => format!("sync event e{event}"),
                Act::SyncStream(other) => format!("sync stream {other}"),
                Act::Sync => "sync".into(),
            };
            text += &format!("stream {stream} {{ {statement} }}\n");
        }
    }
    text
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    /// The host comes to the statement.
    Issued,
    /// Its stream runs it.
    Run,
    Started,
    Done,
}

/// A rank, a statement's index and a stage.
type Node = (usize, usize, Stage);

/// By node: the nodes that come straight before it.
fn graph(program: &Program, profile: &Profile) -> BTreeMap<Node, Vec<Node>> {
    use Stage::{Done, Issued, Run, Started};
    let mut graph = BTreeMap::<_, Vec<_>>::new();
    for (rank, list) in program.iter().enumerate() {
        for (index, &(stream, act)) in list.iter().enumerate() {
            let mut order = |first: Option<(usize, Stage)>, then: (usize, Stage)| {
                let first = first.map(|(index, stage)| (rank, index, stage));
                graph.entry((rank, then.0, then.1)).or_default().extend(first);
            };
            let last = |is_it: &dyn Fn(&str, Act) -> bool, stage| {
                (0..index).rfind(|&it| is_it(list[it].0, list[it].1)).map(|it| (it, stage))
            };
            let last_on = |wanted| last(&|stream, _| stream == wanted, Run);
            let record =
                |wanted| last(&|_, act| matches!(act, Act::Record(it) if it == wanted), Run);
            let (run, next) = ((index, Run), (index + 1, Issued));
            order(Some((index, Issued)), next);
            order(Some((index, Issued)), run);
            order(last_on(stream), run);
            match act {
                Act::Compute { .. } => order((stream == "host").then_some(run), next),
                Act::Post { group, .. } => {
                    let previous = last(
                        &|_, act| matches!(act, Act::Post { group: it, .. } if it == group),
                        Done,
                    );
                    order(previous.filter(|_| profile.posts_in_order), (index, Started));
                    order(Some(run), (index, Started));
                    order(Some((index, Started)), (index, Done));
                }
                Act::Wait(back) => {
                    let waiter = if profile.waits_on_stream { run } else { next };
                    order(awaited(list, index, back).map(|post| (post, Done)), waiter);
                }
                Act::Record(_) => {}
                Act::WaitEvent(event) => order(record(event), run),
                Act::WaitStream(other) => order(last_on(other), run),
                Act::SyncEvent(event) => order(record(event), next),
                Act::SyncStream(other) => order(last_on(other), next),
                Act::Sync => (0..index).for_each(|it| {
                    order(Some((it, Run)), next);
                    order(Some((it, Done)), next);
                }),
            }
        }
    }
    graph
}

fn comes_before(graph: &BTreeMap<Node, Vec<Node>>, node: Node) -> BTreeSet<Node> {
    let (mut found, mut next) = (BTreeSet::new(), vec![node]);
    while let Some(node) = next.pop() {
        next.extend(graph.get(&node).into_iter().flatten().filter(|&&it| found.insert(it)));
    }
    found
}

/// Each rank and index of a statement that races with an earlier one.
fn racing(program: &Program, profile: &Profile) -> BTreeSet<(usize, usize)> {
    let (graph, mut racing) = (graph(program, profile), BTreeSet::new());
    for (rank, list) in program.iter().enumerate() {
        let uses = list.iter().enumerate().filter_map(|(index, &(_, act))| match act {
            Act::Compute { range, writes } => Some((index, range, writes, [Stage::Run; 2])),
            Act::Post { range, writes, .. } => {
                Some((index, range, writes, [Stage::Started, Stage::Done]))
            }
            _ => None,
        });
        for (index, range, writes, [start, _]) in uses.clone() {
            let before = comes_before(&graph, (rank, index, start));
            let races = uses.clone().any(|(other, [from, to], other_writes, [_, end])| {
                let conflicts = (writes || other_writes) && from < range[1] && range[0] < to;
                other < index && conflicts && !before.contains(&(rank, other, end))
            });
            racing.extend(races.then_some((rank, index)));
        }
    }
    racing
}

fn hangs(program: &Program, profile: &Profile) -> bool {
    let (mut graph, mut ends) = (graph(program, profile), BTreeMap::<_, Vec<_>>::new());
    for (rank, list) in program.iter().enumerate() {
        for (index, (_, act)) in list.iter().enumerate() {
            if let Act::Post { message, .. } = act {
                ends.entry(message).or_default().push((rank, index));
            }
        }
    }
    for (own, other) in ends.values().flat_map(|ends| [(ends[0], ends[1]), (ends[1], ends[0])]) {
        graph.entry((own.0, own.1, Stage::Done)).or_default().push((
            other.0,
            other.1,
            Stage::Started,
        ));
    }
    graph.keys().any(|&node| comes_before(&graph, node).contains(&node))
}

#[test]
fn races_and_deadlocks_across_streams_are_those_of_the_graph() {
    // Set-up and blocking posts have their own model, in the explorer.
    let profiles = [
        Profile { lazy_connections: false, ..Profile::NCCL_EAGER.clone() },
        Profile { posts_may_block: false, ..Profile::ONECCL.clone() },
    ];
    let seen = std::cell::RefCell::new(BTreeMap::<_, u32>::new());
    let agrees = |program: Program| {
        let document = super::document(&text(&program));
        let plan = &document.plan;
        for profile in &profiles {
            let report = check(plan, profile);
            let blamed = report.problems.iter().filter_map(|problem| match problem {
                Problem::Race(race) => Some(race.later.step(plan)),
                _ => None,
            });
            let place = |step| (plan.rank_of(step) as usize, plan[step].statement as usize - 2);
            let (blamed, races): (BTreeSet<_>, _) =
                (blamed.map(place).collect(), racing(&program, profile));
            prop_assert_eq!(&blamed, &races, "on {}:\n{}", profile, document.text);
            let is_stuck = report.problems.iter().any(|it| it.kind() == Verdict::Deadlock);
            prop_assert_eq!(
                is_stuck,
                hangs(&program, profile),
                "on {}:\n{}",
                profile,
                document.text
            );
            let outcome = if is_stuck { Verdict::Deadlock } else { report.verdict() };
            *seen.borrow_mut().entry(outcome).or_default() += 1;
        }
        Ok(())
    };
    let config = ProptestConfig { cases: 8 * super::config().cases, ..super::config() };
    TestRunner::new(config).run(&programs(), agrees).unwrap_or_else(|failure| panic!("{failure}"));
    let seen = seen.into_inner();
    assert!(seen.len() == 3 && seen.values().all(|&times| times >= 10), "{seen:?}");
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn a_sound_program_runs_clean_and_any_other_is_explained(program in programs()) {
        let document = super::document(&text(&program));
        for profile in [Profile::NCCL, Profile::XCCL, Profile::ONECCL] {
            let mut plan = document.plan.clone();
            if !check(&plan, profile).is_ok() {
                prop_assert!(Diagnosis::new(&document, &[profile]).to_string().contains("error"));
                continue;
            }
            predict(&mut plan, profile)?;
            let mut simulator = Simulator::new(profile, Vec::new());
            for seed in 0..8 {
                simulator.launch(&Launch::new(plan.world.clone(), seed))?;
                let seen = simulator.run(&plan, Patience::Normal)?;
                prop_assert!(seen.is_clean(), "on {}: {:?}\n{}", profile, seen, document.text);
            }
        }
    }
}
