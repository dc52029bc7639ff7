//! The `shrink` command.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Plan, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::check::check;
use serde_json::{Value, json};

use super::backend::BackendArgs;
use super::campaign::{default_memory, parse_time};
use super::exit::{Error, Outcome};
use super::{interrupt, output, run};
use crate::check::reduce;
use crate::fuzz::shrink::{Limits, Shrunk, shrink};
use crate::output::report::escape;
use crate::words::count;
use crate::{Document, Runner};

const AFTER_HELP: &str = "\
Examples:
  p2pfuzz shrink step.p2p --backend oneccl --device cpu > minimal.p2p
  p2pfuzz shrink pipeline.csv --profile nccl

With --backend it shrinks the backend's failure; with --profile alone, the schedule's own problem.
The exit code is 1 if there was something to shrink, 0 if nothing is wrong, and 3 if time ran out
before either was shown.";

/// Cut a schedule down to the few ops that fail the same way, and print it
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A schedule, or a torch pipeline CSV; `-` is standard input
    file: PathBuf,
    /// Stop shrinking a backend's failure after this long, as in 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    time: Option<Duration>,
    /// Print one JSON object instead of the schedule
    #[arg(long)]
    json: bool,
    /// Exit with 0 if there was something to shrink, and with 1 if not
    #[arg(long)]
    expect_failure: bool,
    #[command(flatten)]
    backend: BackendArgs,
}

/// A smaller schedule, and what to say about it.
struct Minimal {
    schedule: Schedule,
    /// What is wrong with it, in a few words.
    headline: String,
    /// More keys for `--json`.
    details: Value,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    args.backend.check()?;
    let document = Document::load(&args.file)?;
    let minimal = match (args.backend.backend, args.backend.profile) {
        (Some(_), _) => backends_failure(&document, &args)?,
        (None, Some(profile)) => own_problem(&document, profile)?,
        (None, None) => {
            let advice = "give --backend B to shrink its failure, or --profile P for the schedule's own problem";
            return Err(Error::Usage(advice.into()));
        }
    };
    let mut object = json!({ "version": 1, "file": document.name, "schedule": null });
    match &minimal {
        Some(Minimal { schedule, headline, details }) => {
            let (before, after) = (document.plan.messages(), schedule.messages());
            output::log(format_args!("{headline}; messages: {before} before, {after} now"));
            object["schedule"] = schedule.to_string().into();
            (object["ranks"], object["messages"]) = (schedule.ranks.len().into(), after.into());
            for (key, value) in details.as_object().into_iter().flatten() {
                object[key] = value.clone();
            }
            if !args.json {
                output::print_verbatim(schedule)?;
            }
        }
        None => output::log(format_args!(
            "{}: nothing is wrong, so there is nothing to shrink",
            escape::line(&document.name)
        )),
    }
    if args.json {
        output::json(&object)?;
    }
    Ok(Outcome::of(minimal.is_some(), args.expect_failure))
}

fn own_problem(document: &Document, profile: &Profile) -> Result<Option<Minimal>, Error> {
    let Some(schedule) = reduce::own_problem(document, profile) else { return Ok(None) };
    let verdict = check(&Plan::lower(&schedule)?, profile).verdict();
    let details = json!({ "profile": profile.name, "verdict": verdict.to_string() });
    Ok(Some(Minimal { schedule, headline: format!("{verdict} on {profile}"), details }))
}

fn backends_failure(document: &Document, args: &Args) -> Result<Option<Minimal>, Error> {
    let mut backend = args.backend.open()?;
    let mut runner = Runner::new(&mut *backend)?;
    run::require_ok(document, runner.profile())?;
    run::refuse_excluded(document, &runner)?;
    let own = document.plan.peak_memory().saturating_mul(2 * document.plan.ranks.len() as u64);
    let limits = Limits {
        deadline: args.time.and_then(|time| Instant::now().checked_add(time)),
        interrupt: interrupt::flag(),
        max_memory: default_memory(1).max(own),
        ..Limits::default()
    };
    let Some(shrunk) = shrink(&mut runner, &document.schedule, limits.clone())? else {
        if limits.interrupt.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(BackendError::Interrupted.into());
        }
        let cause =
            "time ran out before the schedule had failed, or had passed often enough to tell";
        return if limits.is_reached() { Err(Error::Tester(cause.into())) } else { Ok(None) };
    };
    let Shrunk { minimal, failure, shrink_runs, confirmation, is_minimal, .. } = shrunk;
    let (symptom, failures, runs) = (failure.symptom, confirmation.failures, confirmation.runs);
    let emulated = args.backend.is_emulated();
    let mut headline = format!("{symptom} in {failures} of {}", count(runs, "run"));
    for (applies, remark) in [
        (failures == 0, ", so unconfirmed"),
        (!is_minimal, "; time ran out, so a smaller schedule may fail too"),
        (emulated, "; on emulated GPUs"),
    ] {
        headline.extend(applies.then_some(remark));
    }
    let details = json!({
        "symptom": symptom,
        "shrink_runs": shrink_runs,
        "failures": failures,
        "runs": runs,
        "fully_shrunk": is_minimal,
        "emulated": emulated,
    });
    Ok(Some(Minimal { schedule: minimal, headline, details }))
}
