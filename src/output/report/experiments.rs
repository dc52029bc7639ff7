//! A report's sections on what the experiments showed. They claim no more than was tested.

use super::outline::{Block, Span, code, prose, untrusted};
use crate::backends::{Library, shell};
use crate::fuzz::finding::{Finding, Workaround};
use crate::words::count;

pub(super) fn needs(finding: &Finding) -> Vec<Block> {
    let explanation = &finding.explanation;
    let list = |items: &[String]| Block::List(items.iter().map(|it| vec![untrusted(it)]).collect());
    let mut blocks = vec![Block::Heading("What the failure needs")];
    if explanation.needs.is_empty() {
        blocks.push(Block::prose("No property of the schedule was shown to be needed."));
    } else {
        blocks.push(Block::prose("The schedule passed when any one of these was taken away:"));
        blocks.push(list(&explanation.needs));
    }
    if !explanation.untested.is_empty() {
        blocks.push(Block::prose("It may also need these, which are untested:"));
        blocks.push(list(&explanation.untested));
    }
    if !finding.settings.0.is_empty() {
        let settings = vec![code(&shell::assignments(&finding.settings.0))];
        let rest = prose(", which the campaign chose. The commands below set that.");
        blocks.push(Block::Paragraph([prose("It fails with "), settings, rest].concat()));
    }
    match explanation.conditions_suffice {
        Some(true) => blocks.push(Block::prose(
            "A fresh schedule, built from its conditions alone, failed too.",
        )),
        Some(false) => blocks.push(Block::prose(
            "A fresh schedule, built from its conditions alone, passed. So the failure needs something more than is listed here.",
        )),
        None if explanation.needs.is_empty() => {}
        None => blocks.push(Block::prose("Whether that is all it needs was not tested.")),
    }
    blocks
}

pub(super) fn workarounds(finding: &Finding) -> Vec<Block> {
    let all = &finding.explanation.passes_when;
    let mut blocks = vec![Block::Heading("What makes it pass")];
    let Some(first) = all.first() else {
        blocks.push(Block::prose(if !finding.is_confirmed() {
            "No workaround was tried, since the failure was not confirmed."
        } else if finding.explanation.is_cut_short {
            "Time ran out before the workarounds had been tried."
        } else {
            "No workaround was found."
        }));
        return blocks;
    };
    blocks.push(Block::List(all.iter().map(|each| workaround(finding, each)).collect()));
    if first.schedule != finding.minimal {
        blocks.push(Block::prose("With the first of these, the schedule reads:"));
        blocks.push(Block::schedule(&first.schedule));
    }
    blocks
}

fn workaround(finding: &Finding, workaround: &Workaround) -> Vec<Span> {
    let advice = Library::of(finding).and_then(|library| (library.advice)(finding, workaround));
    let advice = advice.map(|advice| format!("; {advice}")).unwrap_or_default();
    let mut spans = vec![untrusted(&workaround.description)];
    spans.extend(prose(&format!(" (passed {}{advice})", count(workaround.runs, "run"))));
    spans
}
