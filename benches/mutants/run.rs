//! One run of the benchmark.

use std::num::NonZero;
use std::thread;
use std::time::Instant;

use crate::baseline::Baseline;
use crate::model::PROFILE;
use crate::mutant::Selection;
use crate::options::Options;
use crate::report::{self, Figure};
use crate::score::{Score, Trial};

/// Prints the misses as they come, and then the totals. Gives the headline figures.
pub fn run(options: &Options) -> Result<[Figure; 4], String> {
    let start = Instant::now();
    let Selection { mutants, rejected } = Selection::new(options)?;
    let drawing = start.elapsed();

    let baselines = if options.baselines { &Baseline::all()[..] } else { &[] };
    let (queue, waiting) = crossbeam_channel::unbounded();
    mutants.iter().for_each(|mutant| queue.send(mutant).expect("the receiver is alive"));
    let (done, results) = crossbeam_channel::unbounded();
    let jobs = options.jobs.or(thread::available_parallelism().ok()).map_or(1, NonZero::get);
    let scores = thread::scope(|scope| {
        for done in vec![done; jobs] {
            let scores =
                waiting.try_iter().map(|mutant| Score::measure(mutant, baselines, options));
            scope.spawn(move || scores.map(|score| done.send(score)).all(|sent| sent.is_ok()));
        }
        let print = |score: &Score| {
            if !options.fault.is_empty() {
                report::print_findings(score);
            }
            report::print_misses(score);
        };
        results.into_iter().map(|score| score.inspect(print)).collect::<Result<Vec<_>, _>>()
    })?;

    let pairs = mutants.iter().filter(|mutant| mutant.bugs.len() == 2).count();
    let Options { seed, seeds, runs, .. } = options;
    println!("\nsingle faults: {}, pairs: {pairs}, on {PROFILE}", mutants.len() - pairs);
    println!("campaigns on each: {seeds}, of up to {runs} schedules, from seed {seed}\n");
    report::print_totals(&scores, baselines, &rejected);
    report::print_times(&scores, drawing);
    if scores.iter().flat_map(|score| &score.trials).any(Trial::refutes_model) {
        return Err("a finding is below its true minimum, so the model is wrong".to_owned());
    }
    Ok(Figure::all(&scores))
}
