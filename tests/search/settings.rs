//! Campaigns that vary a library's settings.

use p2pfuzz::Campaign;
use p2pfuzz::output::finding::{load, save};
use p2pfuzz::schedule::{Setting, StopKind};

use crate::scripted::{Run, Scripted, campaign, stop, switch};

fn is_set(run: &Run, name: &str) -> bool {
    run.launch.switch.0.iter().any(|(set, _)| set == name)
}

fn with_settings(mut backend: Scripted) -> Scripted {
    let names = ["A", "B", "C", "D", "E", "F", "G"];
    backend.capabilities.settings = names.map(|name| Setting::new(name, ["1"])).into();
    backend
}

fn varying() -> Campaign {
    let mut campaign = campaign(3000);
    campaign.vary_settings = true;
    campaign
}

/// Batches of two or more ops hang, but only with `E=1`.
fn hanging_under_e() -> Scripted {
    with_settings(Scripted::new(&["hang if batch-ops>=2"], |run, observation| {
        observation.stops.retain(|_| is_set(run, "E"));
        observation.diffs.retain(|_| run.number == 1);
        Ok(())
    }))
}

#[test]
fn a_finding_names_the_one_setting_that_it_needs_and_is_replayed_with_it() {
    assert!(campaign(3000).run(&mut hanging_under_e(), |_| {}).unwrap().findings.is_empty());

    let summary = varying().run(&mut hanging_under_e(), |_| {}).unwrap();
    let [finding] = &summary.findings[..] else { panic!("{} findings", summary.findings.len()) };
    assert_eq!((&finding.settings, finding.minimal.messages()), (&switch("E"), 2));

    let out = tempfile::tempdir().unwrap();
    let mut again = varying();
    again.known = vec![load(&save(finding, out.path()).unwrap().dir).unwrap()];
    let summary = again.run(&mut hanging_under_e(), |_| {}).unwrap();
    assert_eq!((summary.findings.len(), summary.known[0].replay.fails()), (0, Some(true)));

    // A variable that the user had set counts too, where the backend documents it.
    let known = &mut again.known[0];
    known.found_under = std::mem::take(&mut known.settings);
    again.runs = Some(0);
    let replayed = |campaign: &Campaign| {
        let mut backend = with_settings(Scripted::new(&["hang if batch-ops>=2"], |run, seen| {
            assert!(!is_set(run, "LD_PRELOAD"));
            seen.stops.retain(|_| is_set(run, "E"));
            Ok(())
        }));
        campaign.run(&mut backend, |_| {}).unwrap().known.remove(0).replay
    };
    again.known[0].found_under.0.extend(switch("LD_PRELOAD").0);
    assert_eq!(replayed(&again).fails(), Some(true));
    again.known[0].settings = switch("LD_PRELOAD");
    assert!(replayed(&again).to_string().starts_with("skipped: it needs LD_PRELOAD=1"));
}

#[test]
fn a_setting_that_is_not_needed_does_not_keep_the_case_large() {
    let mut backend = with_settings(Scripted::new(&["hang if batched"], |run, observation| {
        let is_masked = run.launch.switch.0.len() > 1 && run.plan.ranks.len() < 3;
        observation.stops.retain(|_| is_set(run, "E") && !is_masked);
        observation.diffs.retain(|_| run.number == 1);
        Ok(())
    }));
    let finding = varying().run(&mut backend, |_| {}).unwrap().findings.remove(0);
    assert_eq!((finding.settings, finding.minimal.ranks.len()), (switch("E"), 2));
}

#[test]
fn a_defect_that_needs_no_setting_is_given_none() {
    let mut backend = with_settings(Scripted::sound_but_for(&["zeros if src=3"]));
    let summary = varying().run(&mut backend, |_| {}).unwrap();
    assert_eq!(summary.findings[0].settings.0, []);
}

#[test]
fn a_setting_that_the_library_rejects_is_no_finding() {
    let mut backend = with_settings(Scripted::new(&[], |run, observation| {
        observation.stops.extend(is_set(run, "C").then(|| stop(StopKind::Error("bad C".into()))));
        Ok(())
    }));
    backend.refuses_launch = |launch| launch.switch.0.iter().any(|(name, _)| name == "F");
    let summary = varying().run(&mut backend, |_| {}).unwrap();
    assert_eq!((summary.findings.len(), summary.schedules), (0, 3000));
    let notes = summary.notes.join("\n");
    assert!(notes.contains("the library rejects C=1") && notes.contains("F=1"), "{notes}");
}
