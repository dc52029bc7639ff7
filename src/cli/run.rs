//! The `run` command.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use p2pfuzz_schedule::{BackendError, Lines, Switch};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::{Verdict, check};
use serde::Serialize;

use super::backend::BackendArgs;
use super::exit::{Error, Outcome};
use super::replay::stack;
use super::{interrupt, output};
use crate::check::diagnose;
use crate::fuzz::compare::Symptom;
use crate::fuzz::finding::Known;
use crate::fuzz::replay::set_variables;
use crate::output::report::escape;
use crate::words::count;
use crate::{Document, Runner, Tally};

const AFTER_HELP: &str = "\
Examples:
  p2pfuzz run halo.p2p --backend torch:gloo
  p2pfuzz run findings/late/minimal.p2p --backend oneccl --device cpu --transport mpi --repeat 20

A schedule that isn't ok for the backend is refused, with exit code 2. One that fails
nowhere, but leaves some bytes uncompared, gives 3.";

pub const EMULATED: &str = "the GPUs were emulated, and real ones may differ";

/// Run schedules on a backend, and compare every byte with the model
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Schedules, torch pipeline CSVs, findings' folders or snapshots; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Run each this often. Real ranks are fresh for each file, and after each failure
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Start fresh ranks for every repeat, as the simulator always does
    #[arg(long)]
    cold: bool,
    /// Run a schedule even if it has a problem of its own
    #[arg(long)]
    force: bool,
    /// Decides the simulator's timings and chances
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print one JSON object instead of a line for each file
    #[arg(long)]
    json: bool,
    /// Exit with 0 if a run fails, and with 1 if none does
    #[arg(long)]
    expect_failure: bool,
    #[command(flatten)]
    backend: BackendArgs,
}

#[derive(Serialize)]
struct FileResult {
    file: String,
    verdict: String,
    runs: u32,
    failures: u32,
    symptom: Option<Symptom>,
    summary: Option<String>,
    uncompared: Vec<String>,
}

pub fn run(mut args: Args) -> Result<Outcome, Error> {
    let findings = stack::findings_among(&args.files, &mut args.backend)?;
    let mut backend = args.backend.open()?;
    let load = |(path, finding): (&PathBuf, &Option<Known>)| match finding {
        Some(known) => Document::of(path.display().to_string(), &known.minimal),
        None => Document::load(path),
    };
    let documents = args.files.iter().zip(&findings).map(load).collect::<Result<Vec<_>, _>>()?;
    let mut runner = Runner::new(&mut *backend)?;
    let (mut results, mut refusal) = (Vec::new(), None);
    for (document, finding) in documents.iter().zip(&findings).take_while(|_| !is_interrupted()) {
        let verdict = check(&document.plan, runner.profile()).verdict();
        let (mut tally, mut uncompared) = (Tally::default(), Vec::new());
        if verdict == Verdict::Ok || args.force {
            refuse_excluded(document, &runner)?;
            runner.set_switch(&Switch::default());
            finding.iter().try_for_each(|known| set_variables(known, &mut runner))?;
            tally = repeat(&mut runner, document, &args)?;
            if tally.runs > 0 {
                uncompared = list_uncompared(document, &runner);
            }
            if !args.json {
                output::print(describe(document, verdict, &tally, &uncompared, &args))?;
            }
        } else {
            let error = refuse(document, runner.profile(), verdict, "; --force runs it anyway");
            refusal.replace(error).inspect(output::error);
        }
        let Tally { runs, failures, first_failure, .. } = tally;
        let (symptom, summary) =
            first_failure.map(|failure| (failure.symptom, failure.summary)).unzip();
        let (file, verdict) = (document.name.clone(), verdict.to_string());
        results.push(FileResult { file, verdict, runs, failures, symptom, summary, uncompared });
    }
    let of_file = |result: &FileResult| -> Vec<_> {
        result.uncompared.iter().map(|what| format!("{}: {what}", result.file)).collect()
    };
    let uncompared: Vec<_> = results.iter().flat_map(of_file).collect();
    if args.json {
        let emulated = args.backend.is_emulated();
        output::json(&serde_json::json!({
            "version": 1,
            "results": results,
            "uncompared": uncompared,
            "emulated": emulated,
        }))?;
    } else if args.backend.is_emulated() {
        output::print(format!("note: {EMULATED}\n"))?;
    }
    let has_failed = results.iter().any(|result| result.failures > 0);
    match refusal {
        Some(error) => Err(error),
        None if !has_failed && is_interrupted() => Err(BackendError::Interrupted.into()),
        None => Ok(Outcome::of_partial(has_failed, !uncompared.is_empty(), args.expect_failure)),
    }
}

/// Refuses a schedule that the user's own settings make invalid.
pub fn refuse_excluded(document: &Document, runner: &Runner) -> Result<(), Error> {
    match runner.exclusion_of(&document.plan)? {
        Some(exclusion) => Err(Error::Usage(format!(
            "{} is refused: it has a message with `{}`, and {}",
            escape::line(&document.name),
            exclusion.conditions,
            exclusion.reason
        ))),
        None => Ok(()),
    }
}

fn is_interrupted() -> bool {
    interrupt::flag().load(Ordering::Relaxed)
}

fn repeat(runner: &mut Runner, document: &Document, args: &Args) -> Result<Tally, Error> {
    let mut tally = Tally::default();
    runner.reseed(args.seed);
    while tally.runs < args.repeat && !is_interrupted() {
        if args.cold || runner.capabilities().simulated {
            runner.restart();
        }
        match runner.run(&document.schedule) {
            Err(crate::Error::Backend(BackendError::Interrupted)) => break,
            outcome => tally.record(outcome?),
        }
    }
    Ok(tally)
}

/// A sentence for each kind of thing that the last run left unchecked, with the first place it is in.
fn list_uncompared(document: &Document, runner: &Runner) -> Vec<String> {
    let (plan, mut steps) = (&runner.plan, BTreeMap::<_, Vec<_>>::new());
    for uncompared in runner.uncompared() {
        steps.entry(uncompared.describe(plan)).or_default().push(uncompared.step(plan));
    }
    let lines = LazyCell::new(|| Lines::new(&document.text));
    let sentence = |(what, steps): (String, Vec<_>)| {
        let place = match plan.statement(&document.schedule, steps[0]) {
            Some(statement) => format!("on line {}", lines.line_of(statement.source.span.start)),
            None => format!("at the end of rank {}", plan.rank_of(steps[0])),
        };
        match steps.len() - 1 {
            0 => format!("{what} ({place})"),
            more => format!("{what} ({place}, and in {})", count(more, "more place")),
        }
    };
    steps.into_iter().map(sentence).collect()
}

fn describe(
    document: &Document,
    verdict: Verdict,
    tally: &Tally,
    uncompared: &[String],
    args: &Args,
) -> String {
    let (name, Tally { runs, failures, .. }) = (escape::line(&document.name), tally);
    let runs = count(runs, "run");
    let uncompared: String = uncompared.iter().map(|it| format!("  uncompared: {it}\n")).collect();
    let Some(failure) = &tally.first_failure else {
        return match (verdict, uncompared.is_empty()) {
            (Verdict::Ok, true) => format!("{name}: passed {runs}\n"),
            (_, true) => {
                format!("{name}: no failure in {runs}, but its own verdict is {verdict}\n")
            }
            (_, false) => format!("{name}: not proven: no failure in {runs}\n{uncompared}"),
        };
    };
    let advice = if verdict == Verdict::Ok {
        let words = ["p2pfuzz".into(), "shrink".into(), document.name.clone()];
        format!(
            "next: {}",
            escape::command(words.into_iter().chain(args.backend.target().arguments))
        )
    } else {
        format!("the schedule's own verdict is {verdict}, so this says nothing about the backend")
    };
    let (symptom, summary) = (failure.symptom, escape::line(&failure.summary));
    format!("{name}: {symptom} in {failures} of {runs}\n  {summary}\n{uncompared}  {advice}\n")
}

/// Refuses a schedule whose failure would say nothing about a backend, and shows why.
pub fn require_ok(document: &Document, profile: &Profile) -> Result<(), Error> {
    match check(&document.plan, profile).verdict() {
        Verdict::Ok => Ok(()),
        verdict => Err(refuse(document, profile, verdict, "")),
    }
}

fn refuse(document: &Document, profile: &Profile, verdict: Verdict, advice: &str) -> Error {
    output::log(diagnose::render(document, &[profile]).trim_end());
    let name = escape::line(&document.name);
    Error::Usage(format!(
        "{name} is refused: the schedule's own verdict on {profile} is {verdict}{advice}"
    ))
}
