//! Every catalogue fault is found, and its minimal schedule is kept for review.

use p2pfuzz::sim::Profile;
use p2pfuzz::sim::fault::catalogue;

use crate::first_finding;

/// Thousands of lines that differ in a number would bury a change, so a stretch of them is counted.
fn condensed(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let shape = |line: &str| line.replace(|c: char| c.is_ascii_digit(), "");
    let stretches = lines.chunk_by(|a, b| shape(a) == shape(b)).map(|stretch| match stretch {
        [first, between @ .., last] if between.len() > 2 => {
            format!("{first}\n  # and {} more like it, up to\n{last}\n", between.len())
        }
        _ => stretch.join("\n") + "\n",
    });
    stretches.collect()
}

#[test]
fn each_fault_shrinks_to_its_snapshot() {
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path("../../snapshots/catalogue");
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for defect in catalogue() {
        let profile = Profile::named(defect.profiles[0]).unwrap();
        let finding = first_finding(profile, defect.name, 1);
        let (symptom, needs) = (finding.failure.symptom, finding.explanation.needs.join("; "));
        let minimal = condensed(&finding.minimal.to_string());
        let text = format!("# {symptom} on {profile}\n# needs: {needs}\n{minimal}");
        settings.bind(|| insta::assert_snapshot!(defect.name, text));
    }
}
