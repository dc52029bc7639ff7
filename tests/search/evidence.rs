//! A backend is blamed only for what it did.

use std::sync::mpsc;
use std::time::Duration;

use p2pfuzz::Error;
use p2pfuzz::campaign::Event;
use p2pfuzz::compare::Symptom;
use p2pfuzz::schedule::{Backend, BackendError, Dtype, Exclusion, Patience, StopKind};

use crate::scripted::{Scripted, campaign, stop};

#[track_caller]
fn assert_canary_objects(mut backend: impl Backend) {
    let error = campaign(10).run(&mut backend, |_| {}).unwrap_err();
    assert!(matches!(&error, Error::Tester(why) if why.contains("canary")), "{error}");
}

#[test]
fn the_canary_takes_nothing_but_its_own_spoiled_bytes() {
    assert_canary_objects(Scripted::new(&[], |_, observation| {
        observation.diffs.clear();
        Ok(())
    }));
    assert_canary_objects(Scripted::new(&[], |_, observation| {
        observation.diffs.clear();
        observation.stops.push(stop(StopKind::Stuck));
        Ok(())
    }));
    assert_canary_objects(Scripted::new(&[], |_, observation| {
        observation.diffs.iter_mut().for_each(|diff| diff.last = 63);
        Ok(())
    }));
}

#[test]
fn a_backend_that_moves_no_message_gets_past_the_canary_to_its_finding() {
    let summary = campaign(10).run(&mut Scripted::sound_but_for(&["hang"]), |_| {}).unwrap();
    let [finding] = &summary.findings[..] else { panic!("{} findings", summary.findings.len()) };
    assert_eq!((finding.failure.symptom, finding.minimal.messages()), (Symptom::Hang, 1));
}

#[test]
fn a_stop_that_never_comes_back_is_kept_and_is_no_evidence() {
    for (kind, symptom) in
        [(StopKind::Crash("SIGSEGV".into()), Symptom::Crash), (StopKind::Stuck, Symptom::Hang)]
    {
        let mut backend = Scripted::new(&[], |run, observation| {
            observation.stops.extend((run.number == 200).then(|| stop(kind.clone())));
            Ok(())
        });
        let summary = campaign(300).run(&mut backend, |_| {}).unwrap();
        let [finding] = &summary.findings[..] else {
            panic!("{} findings", summary.findings.len())
        };
        assert_eq!((finding.failure.symptom, finding.failures), (symptom, 0));
        assert!(!finding.is_evidence() && finding.runs > 0 && finding.duplicates == 0);
        assert_eq!((finding.resembles, summary.schedules), (None, 300));
    }
}

#[test]
fn a_stop_that_comes_back_only_before_it_is_confirmed_is_not_said_to_be_seen_once() {
    let mut backend = Scripted::new(&[], |run, observation| {
        let crash = stop(StopKind::Crash("SIGSEGV".into()));
        observation.stops.extend((200..=201).contains(&run.number).then_some(crash));
        Ok(())
    });
    let summary = campaign(300).run(&mut backend, |_| {}).unwrap();
    let [finding] = &summary.findings[..] else { panic!("{} findings", summary.findings.len()) };
    assert_eq!((finding.failures, finding.duplicates), (0, 1));
}

#[test]
fn a_hang_that_is_seen_once_among_the_first_schedules_is_kept_too() {
    let mut later_patience = None;
    let mut backend = Scripted::new(&[], |run, observation| {
        observation.stops.extend((run.number == 5).then(|| stop(StopKind::Stuck)));
        later_patience = Some(run.patience);
        Ok(())
    });
    let summary = campaign(20).run(&mut backend, |_| {}).unwrap();
    drop(backend);
    let [finding] = &summary.findings[..] else { panic!("{} findings", summary.findings.len()) };
    assert_eq!((finding.failure.symptom, finding.is_evidence()), (Symptom::Hang, false));
    assert!(summary.notes[0].contains("short deadline"), "{:?}", summary.notes);
    assert_eq!(later_patience, Some(Patience::Long));
}

#[test]
fn ranks_that_are_disturbed_hide_no_defect_and_make_none() {
    let mut backend = Scripted::new(&["zeros if bytes>100"], |run, _| match run.number % 3 {
        0 => Err(BackendError::Disturbed("rank 1 was killed from outside".into())),
        _ => Ok(()),
    });
    let summary = campaign(200).run(&mut backend, |_| {}).unwrap();
    let conditions = Vec::from_iter(summary.findings.iter().map(|it| &it.explanation.conditions));
    assert_eq!(conditions, ["bytes>100"]);
    assert!(
        summary.notes[0].starts_with("rank 1 was killed from outside ("),
        "{:?}",
        summary.notes
    );
}

#[test]
fn a_rank_killed_for_its_memory_makes_the_campaign_use_less() {
    let mut backend = Scripted::new(&[], |run, _| match run.plan.peak_memory() > 40 << 20 {
        true => Err(BackendError::OutOfMemory("rank 0 was killed at 40 MiB".into())),
        false => Ok(()),
    });
    let summary = campaign(6000).run(&mut backend, |_| {}).unwrap();
    assert_eq!((summary.findings.len(), summary.schedules), (0, 6000));
    assert!(summary.notes[0].starts_with("went on with"), "{:?}", summary.notes);
}

#[test]
fn a_backend_that_can_run_nothing_ends_the_campaign() {
    let mut backend = Scripted::new(&[], |run, _| match run.number {
        1 => Ok(()),
        _ => Err(BackendError::OutOfMemory("rank 0 was killed".into())),
    });
    let error = campaign(100).run(&mut backend, |_| {}).unwrap_err();
    assert!(matches!(error, Error::Backend(BackendError::OutOfMemory(_))), "{error}");
}

#[test]
fn one_jobs_error_loses_no_failure_that_another_has_seen() {
    const LIMIT: Duration = Duration::from_secs(60);
    let (is_failing, until_failing) = mpsc::channel();
    let (is_broken, until_broken) = mpsc::channel();
    let mut first_time = Some((is_failing, until_broken));
    // The first shard, which runs by itself, has no subgroup.
    let faulty = Scripted::new(&["zeros if subgroup"], move |run, observation| {
        let fails = run.number > 1 && !observation.is_clean();
        if let Some((is_failing, until_broken)) = first_time.take_if(|_| fails) {
            is_failing.send(()).unwrap();
            until_broken.recv_timeout(LIMIT).unwrap();
        }
        Ok(())
    });
    let broken = Scripted::new(&[], move |_, _| {
        _ = until_failing.recv_timeout(LIMIT);
        _ = is_broken.send(());
        Err(BackendError::Missing("the library is gone".into()))
    });

    let mut needs = Vec::new();
    let outcome = campaign(5000).run_jobs(&mut [Box::new(faulty), Box::new(broken)], |event| {
        if let Event::Found(finding) = event {
            needs.push(finding.explanation.needs.clone());
        }
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the library is gone");
    assert_eq!(needs, [["a subgroup"]]);
}

#[test]
fn a_world_whose_ranks_never_start_does_not_end_the_campaign() {
    let mut backend = Scripted::sound_but_for(&[]);
    backend.refuses_launch = |launch| launch.world.ranks == 3;
    let summary = campaign(12_000).run(&mut backend, |_| {}).unwrap();
    assert_eq!((summary.findings.len(), summary.schedules), (0, 12_000));
    assert!(summary.notes[0].contains("won't start"), "{:?}", summary.notes);
}

#[test]
fn a_schedule_that_is_refused_for_its_size_does_not_end_the_campaign() {
    let mut backend = Scripted::new(&[], |run, _| match run.plan.peak_memory() > 4 << 20 {
        true => Err(BackendError::Refused("too large".into())),
        false => Ok(()),
    });
    let summary = campaign(3000).run(&mut backend, |_| {}).unwrap();
    assert_eq!(summary.schedules, 3000);
    assert!(summary.notes[0].starts_with("skipped a schedule: too large"), "{:?}", summary.notes);
}

#[test]
fn what_the_users_settings_rule_out_is_never_sent() {
    let mut backend = Scripted::new(&["zeros if batched"], |run, _| {
        assert!(run.plan.ops.iter().all(|op| op.dtype != Dtype::F32));
        Ok(())
    });
    backend.capabilities.exclusions = vec![Exclusion::new("dtype=f32", "CHECK=1 rejects NaNs")];
    let summary = campaign(500).run(&mut backend, |_| {}).unwrap();
    assert_eq!(summary.findings[0].explanation.needs, ["batched"]);
    assert_eq!(summary.notes, ["left out messages with `dtype=f32`: CHECK=1 rejects NaNs"]);
}
