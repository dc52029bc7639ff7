//! How the search and the shrinker did on one fault, and on all of them.

use p2pfuzz::Campaign;
use p2pfuzz::schedule::Plan;
use p2pfuzz::sim::fault::Effect;
use p2pfuzz::sim::machine::Simulator;

use crate::baseline::Baseline;
use crate::minimum::Size;
use crate::{MOST_RANKS, Mutant, Options, PROFILE};

/// The first finding of one campaign.
struct Catch {
    size: Size,
    text: String,
    found_after: u64,
    shrink_runs: u64,
}

pub struct Score<'a> {
    mutant: &'a Mutant,
    /// By seed.
    catches: Vec<(u64, Option<Catch>)>,
    /// By baseline: whether it found the fault.
    baselines: Vec<bool>,
}

impl<'a> Score<'a> {
    pub fn measure(
        mutant: &'a Mutant,
        baselines: &[Baseline],
        options: &Options,
    ) -> Result<Self, String> {
        let seeds = (0..options.seeds).map(|index| options.seed.wrapping_add(index));
        let catches = seeds.map(|seed| match hunt(mutant, seed, options) {
            Ok(catch) => Ok((seed, catch)),
            Err(error) => Err(format!("{}, seed {seed}: {error}", mutant.name)),
        });
        let finds = |baseline: &Baseline| baseline.finds(&mutant.fault, options.seed, options.runs);
        Ok(Self {
            mutant,
            catches: catches.collect::<Result<_, _>>()?,
            baselines: baselines.iter().map(finds).collect(),
        })
    }

    fn found(&self) -> impl Iterator<Item = &Catch> {
        self.catches.iter().filter_map(|(_, catch)| catch.as_ref())
    }

    fn has_one_text(&self) -> bool {
        let first = self.found().next().map(|catch| &catch.text);
        self.found().filter(|catch| Some(&catch.text) == first).count() == self.catches.len()
    }

    fn always_fires(&self) -> bool {
        let fault = &self.mutant.fault;
        fault.conditions.chance() == 1.0
            && !matches!(fault.effect, Effect::Late | Effect::EarlySend | Effect::Swap)
    }

    /// Whether a finding is smaller than the true minimum, which would prove the benchmark wrong.
    pub fn is_refuted(&self) -> bool {
        self.found().any(|catch| catch.size < self.mutant.minimum)
    }

    /// One line for each way in which it fell short.
    pub fn print_shortfalls(&self) {
        let Mutant { name, minimum, .. } = self.mutant;
        let seeds_where = |test: &dyn Fn(Option<Size>) -> bool| {
            let matching =
                self.catches.iter().filter(|(_, catch)| test(catch.as_ref().map(|it| it.size)));
            matching.map(|(seed, _)| seed.to_string()).collect::<Vec<_>>().join(" ")
        };
        if self.found().count() < self.catches.len() {
            println!("missed       '{name}' (seeds {})", seeds_where(&|size| size.is_none()));
        }
        let mut sizes: Vec<_> = self.found().map(|catch| catch.size).collect();
        sizes.sort_unstable();
        sizes.dedup();
        for &size in sizes.iter().filter(|&size| size != minimum) {
            let verdict = if size > *minimum { "not minimal " } else { "BELOW MINIMUM" };
            let seeds = seeds_where(&|other| other == Some(size));
            println!("{verdict} '{name}': {size}; the minimum is {minimum} (seeds {seeds})");
        }
        if sizes.len() == 1 && self.found().count() == self.catches.len() && !self.has_one_text() {
            println!("texts differ '{name}'");
        }
    }

    /// What each seed found.
    pub fn print_catches(&self) {
        let mut shown = Vec::new();
        for (seed, catch) in &self.catches {
            let Some(Catch { text, found_after, shrink_runs, size }) = catch else { continue };
            println!(
                "seed {seed}: found after {found_after} schedules, shrunk in {shrink_runs} runs to {size}"
            );
            if !shown.contains(&text) {
                println!("{text}");
                shown.push(text);
            }
        }
    }
}

fn hunt(
    mutant: &Mutant,
    seed: u64,
    options: &Options,
) -> Result<Option<Catch>, Box<dyn std::error::Error>> {
    let mut campaign = Campaign::new(seed);
    campaign.max_ranks = MOST_RANKS;
    campaign.runs = Some(options.runs);
    campaign.max_findings = Some(1);
    campaign.unpromised = !options.promised_only;
    let summary = campaign.run(&mut Simulator::new(PROFILE, vec![mutant.fault.clone()]), |_| {})?;
    let Some(finding) = summary.findings.first() else { return Ok(None) };
    Ok(Some(Catch {
        size: Size::of(&Plan::lower(&finding.minimal)?),
        text: finding.minimal.to_string(),
        found_after: finding.found_after,
        shrink_runs: finding.shrink_runs,
    }))
}

pub fn print_totals(scores: &[Score], baselines: &[Baseline], options: &Options) {
    let total = |count: fn(&Score) -> usize| scores.iter().map(count).sum::<usize>();
    let share = |label: &str, part: usize, whole: usize| {
        println!(
            "{label:<52}{:>6.1}%  ({part} of {whole})",
            100.0 * part as f64 / whole.max(1) as f64
        );
    };
    let median = |label: &str, mut values: Vec<u64>| {
        values.sort_unstable();
        if let Some(median) = values.get(values.len() / 2) {
            println!("{label:<52}{median:>6}");
        }
    };
    let found = total(|score| score.found().count());
    println!(
        "\n{} faults on {PROFILE}, {} campaigns each, from seed {}",
        scores.len(),
        options.seeds,
        options.seed
    );
    share(
        &format!("found within {} schedules", options.runs),
        found,
        total(|score| score.catches.len()),
    );
    for (index, baseline) in baselines.iter().enumerate() {
        let found = scores.iter().filter(|score| score.baselines[index]).count();
        share(&format!("  by {}", baseline.name), found, scores.len());
    }
    let minimal = total(|score| score.found().filter(|it| it.size == score.mutant.minimum).count());
    share("findings shrunk to the true minimum", minimal, found);
    share(
        "faults with the same text from every seed",
        total(|score| score.has_one_text().into()),
        scores.len(),
    );
    let catches = scores.iter().flat_map(Score::found);
    median("median schedules until found", catches.map(|catch| catch.found_after).collect());
    let certain = scores.iter().filter(|score| score.always_fires()).flat_map(Score::found);
    median(
        "median shrink runs, where the fault always fires",
        certain.map(|catch| catch.shrink_runs).collect(),
    );
}
