//! What becomes of a run.

use std::sync::atomic::Ordering;
use std::thread;

use p2pfuzz::hw::protocol::Reply;
use p2pfuzz::hw::{Options, Supervisor};
use p2pfuzz::schedule::plan::{ReadId, SlotId, StepId};
use p2pfuzz::schedule::{
    Backend, BackendError, Diff, GuardHit, Launch, Observation, Patience, Stop, StopKind,
};

use crate::common::BINARY;
use crate::fake::{self, Act, Fake, backend, exists, pids, plan, recipe};

/// Three steps and one read on each rank.
const TWO_BUFFERS: &str = "ranks 2; rank 0: buf a u8[4]\n rank 1: buf a u8[4]";

fn run(acts: &[Act], text: &str, patience: Patience) -> Result<Observation, BackendError> {
    let (mut backend, plan) = (backend(recipe(acts)), plan(text));
    backend.launch(&Launch::new(plan.world.clone(), 0))?;
    backend.run(&plan, patience)
}

fn diff(read: u32) -> Diff {
    Diff {
        read: ReadId(read),
        first: 1,
        last: 2,
        wrong_bytes: 2,
        sample: vec![0; 4],
        healed: false,
    }
}

fn done(diff: Diff) -> Reply {
    Reply::Done { diffs: vec![diff], guard_hits: Vec::new() }
}

#[test]
fn ranks_stay_until_the_next_launch() {
    fake::serve_if_worker();
    let (mut backend, plan) = (backend(recipe(&[])), plan(TWO_BUFFERS));
    let launch = Launch::new(plan.world.clone(), 0);
    backend.launch(&launch).unwrap();
    let first = pids(&backend);
    for _ in 0..100 {
        assert!(backend.run(&plan, Patience::Long).unwrap().is_clean());
    }
    assert!(first.iter().copied().all(exists));
    backend.launch(&launch).unwrap();
    let second = pids(&backend);
    assert!(!first.into_iter().any(exists));
    drop(backend);
    assert!(second.len() == 2 && !second.into_iter().any(exists));
}

#[test]
fn a_stuck_rank_is_reported_with_its_step() {
    let seen = run(&[Act::Finish, Act::HangAt(1)], TWO_BUFFERS, Patience::Long).unwrap();
    assert_eq!(seen.stops, [Stop { rank: 1, step: Some(StepId(4)), kind: StopKind::Stuck }]);
}

#[test]
fn a_sleep_is_no_hang() {
    let seen = run(&[], "ranks 1; rank 0: sleep 2s", Patience::Normal).unwrap();
    assert_eq!(seen, Observation::default());
}

#[test]
fn a_crash_is_blamed_with_its_signal_and_last_words() {
    let seen = run(&[Act::HangAt(0), Act::Crash], TWO_BUFFERS, Patience::Long).unwrap();
    let [Stop { rank: 1, kind: StopKind::Crash(how), .. }, Stop { rank: 0, .. }] = &*seen.stops
    else {
        panic!("{seen:?}")
    };
    assert!(
        how.starts_with("was killed by SIGABRT") && how.ends_with("famous last words"),
        "{how}"
    );
    assert!(!how.contains('\x1b'));
}

#[test]
fn an_error_is_blamed_before_the_rank_that_it_leaves_waiting() {
    let error = Act::Reply(Reply::Error { step: 2, message: "no".into() });
    let stops = run(&[Act::HangAt(0), error], TWO_BUFFERS, Patience::Long).unwrap().stops;
    assert_eq!(
        stops[0],
        Stop { rank: 1, step: Some(StepId(5)), kind: StopKind::Error("no".into()) }
    );
    assert_eq!((stops[1].rank, &stops[1].kind), (0, &StopKind::Stuck));
}

#[test]
fn only_the_read_that_came_right_is_healed() {
    let late = Act::ReplyAndHeal(done(diff(1)), Reply::Healed { reads: vec![ReadId(1)] });
    let seen = run(&[Act::Reply(done(diff(0))), late], TWO_BUFFERS, Patience::Long).unwrap();
    assert_eq!(seen.diffs, [diff(0), Diff { healed: true, ..diff(1) }]);
}

#[test]
fn a_reply_that_cannot_be_true_is_no_finding() {
    let inside_the_buffer = GuardHit { slot: SlotId(0), offset: 3, wrong_bytes: 1 };
    for reply in [
        done(diff(1)),
        done(Diff { last: 4, ..diff(0) }),
        done(Diff { first: u64::MAX, ..diff(0) }),
        done(Diff { sample: Vec::new(), ..diff(0) }),
        Reply::Done { diffs: Vec::new(), guard_hits: vec![inside_the_buffer] },
        Reply::Error { step: 4, message: String::new() },
        Reply::Ready {},
        Reply::Get { key: "k".repeat(2 << 20) },
    ] {
        let error = run(&[Act::Reply(reply)], TWO_BUFFERS, Patience::Long).unwrap_err();
        assert!(error.to_string().starts_with("the worker of rank 0 sent garbage"), "{error}");
    }
}

#[test]
fn a_plan_too_large_for_the_host_is_refused() {
    let mut recipe = recipe(&[]);
    recipe.uses_host_memory = true;
    let (mut backend, plan) =
        (backend(recipe), plan("ranks 1; rank 0: buf a u8[1000000000000000]"));
    backend.launch(&Launch::new(plan.world.clone(), 0)).unwrap();
    assert!(matches!(backend.run(&plan, Patience::Normal), Err(BackendError::Refused(_))));
}

#[test]
fn the_interrupt_flag_ends_a_run() {
    let (options, plan) = (Options::new(BINARY), plan("ranks 1; rank 0: sleep 3000s"));
    let interrupt = options.interrupt.clone();
    let mut backend = Supervisor::new(Fake(recipe(&[])), options);
    backend.launch(&Launch::new(plan.world.clone(), 0)).unwrap();
    thread::spawn(move || interrupt.store(true, Ordering::Relaxed));
    assert!(matches!(backend.run(&plan, Patience::Long), Err(BackendError::Interrupted)));
}

#[test]
fn a_queue_that_drains_is_no_hang_until_it_stops() {
    for drain in [Act::Drain, Act::DrainEmulated] {
        let stops = |pieces, then| {
            run(&[drain(pieces, Box::new(then))], "ranks 1", Patience::Normal).unwrap().stops
        };
        assert_eq!(stops(40, Act::Finish), []);
        assert_eq!(stops(4, Act::HangAt(0))[0].kind, StopKind::Stuck);
    }
}
