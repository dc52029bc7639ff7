//! Wrong bytes: which of them tell most about the cause, and how to put that in words.

use std::cmp::Reverse;

use p2pfuzz_schedule::plan::StepKind;
use p2pfuzz_schedule::{Diff, GuardHit};
use p2pfuzz_sim::predict::Provenance;
use rustc_hash::FxHashSet;

use super::reading::{Cause, Reader, Reading};
use super::{Case, Diagnosis, Symptom, result};
use crate::words;

/// Wrong data spreads, so each rank's earliest wrong reads are those nearest the cause.
const DIFFS_PER_RANK: usize = 8;
const MOST_DIFFS: usize = 64;

pub(super) fn diagnose(case: &Case) -> Option<Diagnosis> {
    let diffs = &case.observation.diffs;
    let overrun = case.observation.guard_hits.first().map(|hit| guard_hit(case, hit));
    // A write past a buffer doesn't account for a wrong result within it.
    if overrun.is_some() && diffs.iter().all(|diff| result::in_numbers(case.plan, diff).is_none()) {
        return overrun;
    }
    let provenance = Provenance::new(case.plan, case.matching).ok();
    let reader = Reader::new(case, provenance.as_ref());
    let readings =
        earliest_diffs(case).into_iter().map(|index| (index, reader.read(&diffs[index])));
    let (index, reading) = readings.min_by_key(|(_, reading)| {
        let is_late = reading.cause.symptom() == Symptom::Late && reading.alternatives.is_empty();
        let doubt = (reading.alternatives.len(), Reverse(reading.evidence.min(16)));
        (!is_late, reading.suspects.len().max(1), doubt)
    })?;

    let read = &case.plan[diffs[index].read];
    let mut summary = summary(case, &diffs[index], &reading);
    let Reading { cause, mut alternatives, suspects, .. } = reading;
    if let Some(overrun) = overrun {
        alternatives.push(overrun.symptom);
        summary += &format!("; and {}", overrun.summary);
    }
    let (symptom, rank) = (cause.symptom(), case.plan[read.extent.slot].rank);
    let rank = suspects.first().map_or(rank, |&recv| case.plan[recv].rank);
    let (step, diff) = (Some(read.step), Some(index));
    Some(Diagnosis { symptom, alternatives, rank, step, suspects, diff, summary })
}

/// Indices into the observation's diffs.
fn earliest_diffs(case: &Case) -> Vec<usize> {
    let diffs = &case.observation.diffs;
    let rank = |index: &usize| case.plan[case.plan[diffs[*index].read].extent.slot].rank;
    let mut indices: Vec<_> = (0..diffs.len()).collect();
    indices.sort_unstable_by_key(|&index| diffs[index].read);
    let by_rank = indices.chunk_by(|a, b| rank(a) == rank(b));
    by_rank
        .flat_map(|of_rank| of_rank.iter().take(DIFFS_PER_RANK))
        .take(MOST_DIFFS)
        .copied()
        .collect()
}

fn guard_hit(case: &Case, hit: &GuardHit) -> Diagnosis {
    let plan = case.plan;
    let (slot, in_front) = (&plan[hit.slot], hit.offset < 0);
    let mut suspects: Vec<_> =
        case.receives().filter(|&op| plan[op].extent.slot == hit.slot).collect();
    suspects.sort_by_key(|&recv| {
        let bytes = plan[recv].extent.range();
        (bytes.is_empty(), if in_front { bytes.start } else { slot.bytes - bytes.end })
    });
    // A receive that lands after its buffer was freed writes into whatever has that storage now.
    let freed: FxHashSet<_> = (plan.ranks[slot.rank as usize].steps.iter())
        .filter_map(|step| match plan[step].kind {
            StepKind::Free(freed) if freed < hit.slot => Some(freed),
            _ => None,
        })
        .collect();
    let into_freed: Vec<_> =
        case.receives().filter(|&op| freed.contains(&plan[op].extent.slot)).collect();
    let alternatives = Vec::from_iter((!into_freed.is_empty()).then_some(Symptom::Late));
    suspects.extend(into_freed);
    let (bytes, buffer) = (words::count(hit.wrong_bytes, "byte"), case.buffer(hit.slot));
    let side = if in_front { "in front of" } else { "past the end of" };
    Diagnosis {
        symptom: Symptom::Overrun,
        alternatives,
        rank: slot.rank,
        step: suspects.first().map(|&recv| plan[plan[recv].post].step),
        summary: format!("{bytes} {side} rank {}'s {buffer} changed", slot.rank),
        suspects,
        diff: None,
    }
}

fn summary(case: &Case, diff: &Diff, reading: &Reading) -> String {
    let plan = case.plan;
    let extent = plan[diff.read].extent;
    let (buffer, rank) = (case.buffer(extent.slot), plan[extent.slot].rank);
    let subject = match reading.suspects.first() {
        Some(&recv) => case.receive(recv),
        None => format!("rank {rank}'s {buffer}, which nothing was received into there,"),
    };
    let deed = match reading.cause {
        Cause::Untouched => "left the buffer as it was".to_owned(),
        Cause::Truncated { arrived } => {
            format!("got only its first {}", words::count(arrived, "byte"))
        }
        Cause::Late => "was reported done before its data landed".to_owned(),
        Cause::Zeros => "got zeros".to_owned(),
        Cause::Bitflip => "got a flipped bit".to_owned(),
        Cause::Garbage => "got bytes that no rank wrote".to_owned(),
        Cause::WrongResult => "got a wrong result".to_owned(),
        Cause::Spill => "wrote past its end".to_owned(),
        Cause::Neighbour { send, is_later } => {
            let order = if is_later { "a later" } else { "an earlier" };
            let call = plan.collective_of(send).map_or("send", |call| call.kind.name());
            format!("got {order} message, the {call} of {}", case.buffer(plan[send].extent.slot))
        }
        Cause::Rewritten => "got what the sender put in its buffer after the send".to_owned(),
        Cause::Foreign { earlier_run: true } => "got data of an earlier schedule".to_owned(),
        Cause::Foreign { earlier_run: false } | Cause::ShorterMessage => {
            "got data that belongs elsewhere".to_owned()
        }
    };
    let is_own = reading.suspects.first().is_none_or(|&recv| plan[recv].extent.slot == extent.slot);
    let seen_in = if is_own { String::new() } else { format!(" in rank {rank}'s {buffer}") };
    let numbers = result::in_numbers(plan, diff).map(|it| format!(": {it}")).unwrap_or_default();
    format!(
        "{subject} {deed} ({} of {} wrong{seen_in}){numbers}",
        words::thousands(diff.wrong_bytes),
        words::count(extent.len, "byte")
    )
}
