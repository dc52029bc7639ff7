//! Prints each miss, and the totals.

use std::time::Duration;

use p2pfuzz::sim::fault::{Conditions, Effect};

use crate::baseline::Baseline;
use crate::mutant::Unfit;
use crate::score::{Catch, Score, Trial};

const PHASES: [&str; 4] = ["searching", "shrinking", "explaining", "judging"];
const SLOWEST_SHOWN: usize = 5;
const MOST_LINES_SHOWN: usize = 60;

/// One of the four headline figures.
pub struct Figure {
    label: &'static str,
    pub percent: f64,
    count: String,
    target: &'static str,
    pub is_met: bool,
}

impl Figure {
    pub fn all(scores: &[Score]) -> [Self; 4] {
        let trials = || scores.iter().flat_map(|score| &score.trials);
        let found = trials().filter(|trial| !trial.catches.is_empty()).count();
        let figure = |label, part: usize, whole: usize, target, is_met: fn(f64) -> bool| {
            let percent = percent(part, whole);
            let count = format!("({part} of {whole})");
            Self { label, percent, count, target, is_met: is_met(percent) }
        };
        let minimal = trials().filter(|trial| trial.is_minimal()).count();
        let exact = trials().filter(|trial| trial.is_exact()).count();
        let false_needs = trials().filter(|trial| trial.has_false_need()).count();
        [
            figure("found", found, trials().count(), "at least 97%", |it| it >= 97.0),
            figure("minimal", minimal, found, "at least 95%", |it| it >= 95.0),
            figure("given exactly their conditions", exact, found, "", |_| true),
            figure("given a false need", false_needs, found, "under 1%", |it| it < 1.0),
        ]
    }

    fn print(&self) {
        let Self { label, percent, count, target, is_met } = self;
        let verdict = if *is_met { "" } else { ": MISSED" };
        println!("{label:<56}{percent:>6.1}%  {count:<16}{target}{verdict}");
    }
}

fn percent(part: usize, whole: usize) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// One entry for each way in which a campaign fell short, with the seeds that did so.
pub fn print_misses(score: &Score) {
    let mut entries: Vec<((&str, String), Vec<String>)> = Vec::new();
    for trial in &score.trials {
        for miss in misses(trial) {
            match entries.iter_mut().find(|(earlier, _)| *earlier == miss) {
                Some((_, seeds)) => seeds.push(trial.seed.to_string()),
                None => entries.push((miss, vec![trial.seed.to_string()])),
            }
        }
    }
    for ((kind, detail), seeds) in entries {
        println!("{kind:<14}'{}', seed {}\n{:14}{detail}", score.mutant.name, seeds.join(" "), "");
    }
}

fn misses(trial: &Trial) -> Vec<(&'static str, String)> {
    let fault = &trial.bug.fault;
    let Some(Catch { finding, size, is_sound, judgement }) = trial.catches.first() else {
        return vec![("not found", format!("{fault}: it takes {}", trial.bug.minimum_apart))];
    };
    let mut misses = Vec::new();
    if trial.refutes_model() {
        misses.push((
            "BELOW MINIMUM",
            format!("{fault}: expected {}; got {size}", trial.bug.minimum),
        ));
    } else if !trial.is_minimal() {
        let remark = if *is_sound { "" } else { ", which isn't ok or gets a warning" };
        let expected = trial.bug.minimum_apart;
        misses.push(("not minimal", format!("{fault}: expected {expected}; got {size}{remark}")));
    }
    if !judgement.missing.is_empty() {
        let missing = Conditions(judgement.missing.clone());
        let stated = &finding.explanation.conditions;
        misses.push(("missing need", format!("{fault}: expected {missing}; got `{stated}`")));
    }
    for Catch { finding, judgement, .. } in &trial.catches {
        let claims: Vec<_> = judgement.false_needs.iter().map(|it| it.claim.as_str()).collect();
        if !claims.is_empty() {
            let (claims, stated) = (claims.join(" and "), &finding.explanation.conditions);
            misses.push(("false need", format!("{fault}: fires without {claims}; got `{stated}`")));
        }
    }
    misses
}

/// What each campaign found, and the schedules that disprove its false needs.
pub fn print_findings(score: &Score) {
    let mut shown = Vec::new();
    let mut show_once = |title: String, text: String| {
        if !shown.contains(&text) {
            println!("  {title}:");
            text.lines().take(MOST_LINES_SHOWN).for_each(|line| println!("    {line:.200}"));
            shown.push(text);
        }
    };
    for Trial { bug, seed, catches } in &score.trials {
        for Catch { finding, size, judgement, .. } in catches {
            let said = &finding.explanation;
            println!("{}, seed {seed}: found after {} schedules", bug.fault, finding.found_after);
            println!("  shrunk in {} runs to {size}", finding.shrink_runs);
            println!("  conditions `{}`; needs {:?}", said.conditions, said.needs);
            println!("  untested {:?}", said.untested);
            show_once("minimal".to_owned(), finding.minimal.to_string());
            for need in &judgement.false_needs {
                let Some(proof) = need.proof.clone() else { continue };
                show_once(format!("this fails without {}", need.claim), proof);
            }
        }
    }
}

pub fn print_totals(scores: &[Score], baselines: &[Baseline], rejected: &[Unfit]) {
    Figure::all(scores).iter().for_each(Figure::print);
    println!();
    let share = |label: &str, part: usize, whole: usize| {
        println!("{label:<56}{:>6.1}%  ({part} of {whole})", percent(part, whole));
    };
    let (alone, pairs): (Vec<_>, Vec<_>) = scores.iter().partition(|it| it.mutant.bugs.len() == 1);
    for (index, baseline) in baselines.iter().enumerate() {
        let found = alone.iter().filter(|score| score.baselines[index]).count();
        share(&format!("single faults found by {}", baseline.name), found, alone.len());
    }
    let same = alone.iter().filter(|score| has_one_text(score)).count();
    share("single faults with the same text from every seed", same, alone.len());
    let paired = || pairs.iter().flat_map(|score| &score.trials);
    let found = paired().filter(|trial| !trial.catches.is_empty()).count();
    share("faults of pairs found", found, paired().count());
    share("  and reported twice", paired().filter(|it| it.catches.len() > 1).count(), found);

    let firsts = || {
        let trials = scores.iter().flat_map(|score| &score.trials);
        trials.filter_map(|trial| Some((&trial.bug.fault, &trial.catches.first()?.finding)))
    };
    print_median("median schedules until found", firsts().map(|(_, it)| it.found_after));
    let certain = firsts().filter(|(fault, _)| {
        let needs_timing = matches!(fault.effect, Effect::Late | Effect::EarlySend | Effect::Swap);
        fault.conditions.chance() == 1.0 && !needs_timing
    });
    let shrink_runs = certain.map(|(_, finding)| finding.shrink_runs);
    print_median("median shrink runs, where the fault always fires", shrink_runs);

    for reason in [Unfit::Impossible, Unfit::Improbable, Unfit::Hidden] {
        let count = rejected.iter().filter(|&&unfit| unfit == reason).count();
        if count > 0 {
            println!("{count} drawn again: {reason}");
        }
    }
}

fn has_one_text(score: &Score) -> bool {
    let texts = score.trials.iter().map(|it| Some(it.catches.first()?.finding.minimal.to_string()));
    let texts: Vec<_> = texts.collect();
    texts.iter().all(|text| text.is_some() && *text == texts[0])
}

fn print_median(label: &str, values: impl Iterator<Item = u64>) {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    if let Some(median) = values.get(values.len() / 2) {
        println!("{label:<56}{median:>6}");
    }
}

/// `drawing` is how long it took to choose the faults and work out their minima.
pub fn print_times(scores: &[Score], drawing: Duration) {
    let by_phase = |times: [Duration; 4]| {
        let parts = PHASES.iter().zip(times).map(|(phase, time)| format!("{phase} {time:.1?}"));
        parts.collect::<Vec<_>>().join(", ")
    };
    let totals = std::array::from_fn(|phase| scores.iter().map(|it| it.times[phase]).sum());
    println!("\ntime over all jobs: drawing {drawing:.1?}, {}", by_phase(totals));
    let mut slowest: Vec<_> = scores.iter().collect();
    slowest.sort_by_key(|score| std::cmp::Reverse(score.times.iter().sum::<Duration>()));
    for score in slowest.into_iter().take(SLOWEST_SHOWN) {
        println!("  '{}': {}", score.mutant.name, by_phase(score.times));
    }
}
