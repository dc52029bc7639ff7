//! What the targets that end in a schedule share.

use p2pfuzz::schedule::{Invalid, Schedule, text};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::check;
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::{Document, LoadError, Runner, diagnose};

/// Beyond this an input only gets slower, without reaching other code.
const MOST_STEPS: usize = 2000;

/// Reads `bytes` as the file `name`, and then does what `check` and `run --backend sim` would.
pub fn check_and_run(name: &str, bytes: &[u8]) {
    let Ok(text) = text::decode(bytes.into()) else { return };
    match Document::parse(name, text) {
        Ok(document) => exercise(&document),
        Err(LoadError::Invalid { name, text, invalid }) => show(&name, &text, &invalid),
        Err(other) => panic!("{other}"),
    }
}

fn show(name: &str, text: &str, invalid: &Invalid) {
    assert!(invalid.span().is_none_or(|span| text.get(span.range()).is_some()), "{invalid:?}");
    assert!(diagnose::render_invalid(name, text, invalid).contains("error"));
}

/// A valid schedule prints as itself, can be explained, and runs clean wherever it is `ok`.
fn exercise(document: &Document) {
    let Document { schedule, plan, .. } = document;
    if plan.steps.len() > MOST_STEPS {
        return;
    }
    assert_eq!(schedule.to_string().parse::<Schedule>().as_ref(), Ok(schedule));
    assert!(!diagnose::render(document, Profile::ALL).is_empty());
    for profile in Profile::ALL.iter().filter(|profile| check(plan, profile).is_ok()) {
        let mut faultless = Simulator::new(profile, Vec::new());
        let outcome = Runner::new(&mut faultless).and_then(|mut runner| runner.run(schedule));
        assert!(!matches!(outcome, Ok(Some(_))), "on {}: {outcome:?}", profile.name);
    }
}
