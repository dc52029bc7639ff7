//! What is done to a rank from outside is never an observation.

use p2pfuzz::hw::{Recipe, Supervisor};
use p2pfuzz::schedule::{Backend, BackendError, Observation, Patience};
use rustix::process::Signal;

use crate::fake::{Act, backend, launch, pids, plan, recipe, signal, under_launcher};
use crate::leftovers::eventually;

const HANG: [Act; 2] = [Act::HangAt(0), Act::HangAt(0)];
const SMALL: &str = "ranks 2; rank 0: buf a u8[4]\n rank 1: buf a u8[4]";

/// Launches two ranks, does something to the second, and runs `text`.
fn run_after(
    mut backend: Supervisor,
    text: &str,
    interfere: impl FnOnce(u32),
) -> Result<Observation, BackendError> {
    backend.launch(&launch(2)).unwrap();
    interfere(pids(&backend)[1]);
    backend.run(&plan(text), Patience::Normal)
}

#[track_caller]
fn disturbance<T: std::fmt::Debug>(result: Result<T, BackendError>) -> String {
    match result {
        Err(BackendError::Disturbed(what)) => what,
        other => panic!("{other:?}"),
    }
}

fn stop(pid: u32) {
    signal(pid, Signal::STOP);
    let stat = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    assert!(eventually(|| stat().contains(") T ")));
}

fn stop_and_continue(pid: u32) {
    stop(pid);
    signal(pid, Signal::CONT);
}

#[test]
fn a_rank_that_is_killed_has_not_crashed() {
    for (sent, name) in [(Signal::KILL, "KILL"), (Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let result = run_after(backend(recipe(&HANG)), SMALL, |pid| signal(pid, sent));
        assert_eq!(disturbance(result), format!("rank 1 was killed by SIG{name} from outside"));
    }
}

#[test]
fn a_kill_explains_the_crash_of_a_peer() {
    let acts = [Act::Crash, Act::HangAt(0)];
    let result = run_after(backend(recipe(&acts)), SMALL, |pid| signal(pid, Signal::KILL));
    assert_eq!(disturbance(result), "rank 1 was killed by SIGKILL from outside");
}

#[test]
fn a_rank_that_is_killed_while_large_was_killed_for_its_memory() {
    let mut recipe = recipe(&HANG);
    recipe.uses_host_memory = true;
    let large = "ranks 2; rank 1: buf a u8[32379012]";
    let result = run_after(backend(recipe), large, |pid| signal(pid, Signal::KILL));
    assert!(
        matches!(&result, Err(BackendError::OutOfMemory(text)) if text.contains("61 MiB")),
        "{result:?}"
    );
}

#[test]
fn a_stopped_rank_has_not_hung_even_if_it_has_been_continued() {
    let result = run_after(backend(recipe(&[])), SMALL, stop);
    assert_eq!(disturbance(result), "rank 1 was stopped from outside");
    let result = run_after(backend(recipe(&HANG)), SMALL, stop_and_continue);
    assert_eq!(disturbance(result), "rank 1 was stopped from outside, and continued");
}

#[test]
fn a_run_that_passes_in_spite_of_a_stop_has_passed() {
    let mut backend = backend(recipe(&[]));
    backend.launch(&launch(2)).unwrap();
    stop_and_continue(pids(&backend)[1]);
    assert_eq!(backend.run(&plan(SMALL), Patience::Long).unwrap(), Observation::default());
}

#[test]
fn a_silent_rank_on_another_machine_has_not_hung() {
    // Without the job's mark, the ranks' processes can't be looked at.
    let remote = || under_launcher(&HANG, "{ranks}", "unset P2PFUZZ_JOB;", Some("127.0.0.1"));
    assert_eq!(run_after(remote(), SMALL, drop).unwrap().stops.len(), 2);
    let what = disturbance(run_after(remote(), SMALL, stop));
    assert!(what.starts_with("rank 1 was frozen or out of reach"), "{what}");
}

#[test]
fn a_rank_that_is_killed_or_stopped_while_starting_is_no_failure_to_start() {
    for (name, what) in
        [("KILL", "killed by SIGKILL from outside"), ("STOP", "stopped from outside")]
    {
        let recipe = Recipe::new(["sh", "-c", &format!("kill -{name} $$")]);
        let found = disturbance(backend(recipe).launch(&launch(1)));
        assert!(found.contains(what), "{found}");
    }
    let mut killed_launcher = under_launcher(&[], "{ranks}", "kill -KILL $$;", None);
    let what = disturbance(killed_launcher.launch(&launch(2)));
    assert_eq!(what, "the launcher was killed by SIGKILL from outside");
}
