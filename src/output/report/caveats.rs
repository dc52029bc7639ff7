//! What a reader must know before believing a finding. Every form of the report says it.

use super::sentences;
use crate::fuzz::finding::Finding;

/// Each is a sentence or two, with no markup and no text from outside.
pub(crate) fn of(finding: &Finding) -> Vec<String> {
    let mut caveats = Vec::from_iter(of_device(finding));
    if finding.runs == 0 {
        caveats.push("This finding is unconfirmed: the tool was stopped before it could run the schedule on fresh launches.".into());
    } else if !finding.is_confirmed() {
        caveats.push(format!(
            "This finding is unconfirmed: {}. It may be rare, need more than this schedule, or have had a cause outside the library.",
            sentences::unconfirmed(finding),
        ));
    }
    if !finding.is_minimal {
        caveats.push(
            "Time ran out before the case was minimal, so a smaller one may fail too.".into(),
        );
    }
    if finding.explanation.is_cut_short {
        caveats.push("Time ran out before the case was explained, so it may have other needs and workarounds.".into());
    }
    caveats
}

/// That it wasn't found on real hardware, if so.
pub(crate) fn of_device(finding: &Finding) -> Option<String> {
    const SIMULATED: &str = "This was found on a simulator, and its fault was injected. It is no evidence against a real library.";
    const EMULATED: &str = "The device was emulated: the real library ran on p2pfuzz's software GPUs. A real GPU may differ.";
    const INJECTED: &str =
        "A fault was injected into that device, so this is no evidence against the library.";

    if finding.target.simulated {
        return Some(SIMULATED.into());
    }
    finding.environment.is_emulated().then_some(())?;
    let options = &finding.environment.facts.emulator_options;
    Some(match options.iter().any(|word| word.starts_with("--device-fault")) {
        true => format!("{EMULATED} {INJECTED}"),
        false => EMULATED.into(),
    })
}
