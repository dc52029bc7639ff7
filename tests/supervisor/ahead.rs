//! Ranks that are started ahead of need.

use p2pfuzz::hw::Supervisor;
use p2pfuzz::schedule::{Backend, Launch, Patience, StopKind, Switch};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::fake::{Act, backend, exists, launch, pids, plan, recipe, signal, under_launcher};
use crate::leftovers::eventually;

/// A backend whose ranks each leave a file named by their process id.
fn counted(acts: &[Act]) -> (Supervisor, TempDir) {
    let starts = tempfile::tempdir().unwrap();
    let mut recipe = recipe(acts);
    recipe.environment.insert("FAKE_STARTS".into(), starts.path().into());
    recipe.seed_variable = Some("FAKE_SEED".into());
    (backend(recipe), starts)
}

/// Waits until `count` ranks have started in all, and gives those that aren't in `known`.
#[track_caller]
fn started(starts: &TempDir, count: usize, known: &[u32]) -> Vec<u32> {
    let files = || starts.path().read_dir().unwrap().map(|file| file.unwrap().file_name());
    assert!(eventually(|| files().count() >= count));
    assert_eq!(files().count(), count);
    let pids = files().map(|name| name.to_str().unwrap().parse().unwrap());
    pids.filter(|pid| !known.contains(pid)).collect()
}

#[test]
fn an_expected_launch_gets_the_ranks_that_started_while_a_hang_was_waited_out() {
    let (mut backend, starts) = counted(&[Act::HangAt(0)]);
    backend.launch(&launch(2)).unwrap();
    let first = pids(&backend);
    for _ in 0..3 {
        backend.expect_launch(&Launch::new(launch(2).world, 7));
    }
    let seen = backend.run(&plan("ranks 2"), Patience::Normal).unwrap();
    assert_eq!((seen.stops[0].rank, &seen.stops[0].kind), (0, &StopKind::Stuck));
    let next = started(&starts, 4, &first);

    backend.launch(&launch(2)).unwrap();
    assert!(pids(&backend).iter().all(|pid| next.contains(pid)));
    assert_eq!(backend.environment().facts.other["seed"], "7");
    assert!(!first.into_iter().any(exists));
    started(&starts, 4, &[]);
}

#[test]
fn ranks_that_do_not_fit_the_launch_are_ended() {
    let mut switched = launch(2);
    switched.switch = Switch(vec![("CCL_FAKE".into(), "1".into())]);
    for other in [launch(1), switched] {
        let (mut backend, starts) = counted(&[]);
        backend.expect_launch(&launch(2));
        let unfit = started(&starts, 2, &[]);
        backend.launch(&other).unwrap();
        assert!(!unfit.into_iter().any(exists));
    }
}

#[test]
fn ranks_that_were_killed_or_stopped_while_waiting_are_replaced() {
    for sent in [Signal::KILL, Signal::STOP] {
        let (mut backend, starts) = counted(&[]);
        backend.expect_launch(&launch(2));
        let spoiled = started(&starts, 2, &[]);
        signal(spoiled[0], sent);
        let stat = || std::fs::read_to_string(format!("/proc/{}/stat", spoiled[0]));
        assert!(eventually(
            || !stat().is_ok_and(|stat| stat.contains(") S ") || stat.contains(") R "))
        ));
        backend.launch(&launch(2)).unwrap();
        assert!(backend.run(&plan("ranks 2"), Patience::Long).unwrap().is_clean());
        assert!(!spoiled.into_iter().any(exists));
    }
}

#[test]
fn ranks_that_were_never_needed_end_with_the_backend() {
    let (mut backend, starts) = counted(&[]);
    backend.expect_launch(&launch(3));
    let unused = started(&starts, 3, &[]);
    drop(backend);
    assert!(!unused.into_iter().any(exists));
}

#[test]
fn a_users_launcher_never_runs_twice_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let log = dir.path().join("log");
    let mut backend = under_launcher(&[], "{ranks}", &format!("echo >> {log:?};"), None);
    backend.expect_launch(&launch(1));
    backend.launch(&launch(2)).unwrap();
    backend.expect_launch(&launch(2));
    assert!(backend.run(&plan("ranks 2; rank 0: sleep 300ms"), Patience::Long).unwrap().is_clean());
    assert_eq!(std::fs::read_to_string(log).unwrap(), "\n");
}
