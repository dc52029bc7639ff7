//! What lists and queues promise about order, and what they don't.

use std::time::Duration;
use std::{fs, thread};

use crate::ze::*;

const PAIRS: usize = 64;

/// Fills each of many bytes with 1 and then with 2, and counts those where the 1 landed last.
/// `between` may append something between the two fills, given the first one's event.
fn overtaken(machine: &str, flags: u32, between: impl Fn(&Ze, usize, usize)) -> usize {
    let ze = Ze::with(machine);
    let (queue, list, memory) = (ze.queue(), ze.regular_list(flags), ze.device_memory(0, PAIRS));
    for byte in memory..memory + PAIRS {
        let first = ze.event();
        ze.fill(list, byte, 1, 1, first);
        between(&ze, list, first);
        ze.fill(list, byte, 2, 1, 0);
    }
    ze.ok("zeCommandListClose", &[list]);
    ze.execute(queue, list, 0);
    ze.ok("zeCommandQueueSynchronize", &[queue, LONG]);
    let bytes = ze.read(0, memory, PAIRS);
    assert!(!bytes.contains(&0), "{bytes:?}");
    bytes.iter().filter(|&&byte| byte == 1).count()
}

const DELAYED: &str = "gpus=1,delay-ns=2000000";

#[test]
fn commands_of_an_ordinary_list_may_end_in_any_order() {
    assert!((1..PAIRS).contains(&overtaken(DELAYED, 0, |_, _, _| ())));
}

#[test]
fn without_delays_they_happen_to_keep_their_order() {
    assert_eq!(overtaken("gpus=1", 0, |_, _, _| ()), 0);
}

#[test]
fn an_in_order_list_keeps_its_order() {
    assert_eq!(overtaken(DELAYED, LIST_IN_ORDER, |_, _, _| ()), 0);
}

#[test]
fn a_barrier_orders_what_is_before_and_after_it() {
    let barrier = |ze: &Ze, list, _| ze.ok("zeCommandListAppendBarrier", &[list]);
    assert_eq!(overtaken(DELAYED, 0, barrier), 0);
}

#[test]
fn a_wait_holds_up_the_commands_after_it() {
    for name in ["zeCommandListAppendWaitOnEvents", "zeCommandListAppendBarrier"] {
        let no_signal: &[usize] = if name.ends_with("Barrier") { &[0] } else { &[] };
        let wait = |ze: &Ze, list, first: usize| {
            ze.ok(name, &[&[list], no_signal, &[1, input(&first)]].concat());
        };
        assert_eq!(overtaken(DELAYED, 0, wait), 0, "{name}");
    }
}

#[test]
fn an_in_order_immediate_list_keeps_its_order() {
    let ze = Ze::with(DELAYED);
    let (list, memory) = (ze.in_order_list(0), ze.device_memory(0, PAIRS + 1));
    let gate = ze.block(list);
    ze.fill(list, memory, 7, 1, 0);
    (memory..memory + PAIRS).for_each(|byte| ze.copy(list, byte + 1, byte, 1));
    ze.ok("zeEventHostSignal", &[gate]);
    ze.finish(list);
    assert_eq!(ze.read(0, memory + PAIRS, 1), [7]);
}

#[test]
fn an_append_returns_at_once_and_lists_are_independent() {
    let ze = Ze::new();
    let (held, free, memory) = (ze.in_order_list(0), ze.in_order_list(0), ze.device_memory(0, 2));
    let gate = ze.block(held);
    ze.fill(held, memory, 1, 1, 0);
    ze.fill(free, memory + 1, 2, 1, 0);
    ze.finish(free);
    assert_eq!(ze.read(0, memory, 2), [0, 2]);

    ze.ok("zeCommandListAppendSignalEvent", &[free, gate]);
    ze.finish(held);
    assert_eq!(ze.read(0, memory, 2), [1, 2]);
}

#[test]
fn a_regular_list_runs_each_time_that_it_is_submitted_until_it_is_reset() {
    let ze = Ze::new();
    let (queue, list, memory) =
        (ze.queue(), ze.regular_list(LIST_IN_ORDER), ze.device_memory(0, 5));
    ze.copy(list, memory + 1, memory, 4);
    ze.fill(list, memory, 7, 1, 0);
    let submit = [queue, 1, input(&list)];
    assert_eq!(ze.call("zeCommandQueueExecuteCommandLists", &submit), INVALID_ARGUMENT);
    ze.ok("zeCommandListClose", &[list]);
    ze.execute(queue, list, 0);
    ze.execute(queue, list, 0);
    ze.ok("zeCommandQueueSynchronize", &[queue, LONG]);

    let immediate = ze.in_order_list(0);
    let append = [immediate, 1, input(&list)];
    ze.ok("zeCommandListImmediateAppendCommandListsExp", &append);
    ze.finish(immediate);
    ze.ok("zeCommandListReset", &[list]);
    ze.ok("zeCommandListClose", &[list]);
    ze.execute(queue, list, 0);
    ze.ok("zeCommandQueueSynchronize", &[queue, LONG]);
    assert_eq!(ze.read(0, memory, 5), [7, 7, 7, 0, 0]);
}

#[test]
fn submitted_work_outlives_its_list_and_its_memory() {
    let ze = Ze::new();
    let (list, done) = (ze.in_order_list(0), ze.event());
    let (from, to) = (ze.device_memory(0, 1), ze.device_memory(0, 1));
    let gate = ze.block(list);
    ze.fill(list, from, 7, 1, 0);
    ze.ok("zeCommandListAppendMemoryCopy", &[list, to, from, 1, done]);
    ze.ok("zeMemFree", &[ze.context, from]);
    ze.ok("zeCommandListDestroy", &[list]);
    ze.ok("zeEventHostSignal", &[gate]);
    ze.ok("zeEventHostSynchronize", &[done, LONG]);
    assert_eq!(ze.read(0, to, 1), [7]);
}

#[test]
fn an_engine_that_waits_is_asleep() {
    // No other test uses this GPU, whose index names the thread.
    let ze = Ze::with("gpus=10");
    ze.block(ze.in_order_list(9));
    let state = || {
        let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut states =
            tasks.filter_map(|task| fs::read_to_string(task.path().join("status")).ok());
        let state = states.find(|state| state.contains("emulated-gpu-9"))?;
        let lines = state.lines().filter(|line| line.contains("ctxt") || line.starts_with("State"));
        Some(lines.collect::<String>())
    };
    let sleeps_on = |_| {
        let before = state();
        thread::sleep(Duration::from_millis(100));
        before.is_some_and(|before| before.contains("sleeping") && Some(before) == state())
    };
    assert!((0..100).any(sleeps_on));
}
