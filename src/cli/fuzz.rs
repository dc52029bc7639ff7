//! The `fuzz` command.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use super::backend::BackendArgs;
use super::campaign::{CampaignArgs, Conducted, conduct};
use super::exit::{Error, Outcome};
use super::replay::stack;
use super::{output, run};
use crate::fuzz::finding::Finding;
use crate::output::report::{self, escape};
use crate::qualify::{Check, Retest, Status};
use crate::words::count;
use crate::{Campaign, Document};

const AFTER_HELP: &str = "\
Examples:
  p2pfuzz fuzz --backend sim --fault 'bitflip if batched, bytes>64KiB' --expect-failure
  p2pfuzz fuzz --backend oneccl --device cpu --transport ofi --max-findings 1
  p2pfuzz fuzz --backend torch:nccl --time 5m --known findings
  p2pfuzz fuzz --backend torch:xccl --from step.p2p";

/// Generate schedules, run them, compare every byte, and shrink what fails
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Run this schedule and then mutations of it, instead of generated ones
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Print one JSON object instead of the summary
    #[arg(long)]
    json: bool,
    /// Exit with 0 if there is a finding, and with 1 if there is none. With no limit given, also
    /// stop at the first finding, or at one for each --fault
    #[arg(long)]
    expect_failure: bool,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    campaign: CampaignArgs,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    let mut backend = args.backend.open()?;
    let from = args.from.as_deref().map(Document::load).transpose()?;
    if let Some(document) = &from {
        let runner = crate::Runner::new(&mut *backend)?;
        run::require_ok(document, runner.profile())?;
        run::refuse_excluded(document, &runner)?;
    }
    drop(backend);
    let (mut campaign, damaged) = args.campaign.campaign(&args.backend)?;
    campaign.from = from.map(|document| document.schedule);
    if args.expect_failure && campaign.time.is_none() && campaign.runs.is_none() {
        campaign.max_findings.get_or_insert(args.backend.faults.len().max(1));
    }

    let started = Instant::now();
    let conducted = conduct(&campaign, &args.backend, args.campaign.jobs, &args.campaign.out)?;
    let retests = Retest::of_campaign(&campaign.known, &conducted.summary);
    if args.json {
        output::json(&to_json(&args, &campaign, &conducted, &retests))?;
    } else {
        output::print(to_text(&args, &campaign, &conducted, &retests, started))?;
    }
    let Conducted { summary, error, .. } = conducted;
    let has_evidence = summary.findings.iter().any(Finding::is_evidence);
    let is_back = retests.iter().any(|retest| retest.regression);
    for Check { name, detail, .. } in &damaged {
        output::error(&Error::Usage(format!("{name}: {detail}")));
    }
    match error {
        _ if is_back => {
            error.inspect(output::error);
            Ok(Outcome::of(true, args.expect_failure))
        }
        Some(error) => Err(error),
        None if summary.schedules == 0 => {
            Err(Error::Tester("no schedule was run, so nothing was tested".into()))
        }
        None if !has_evidence && summary.interrupted => {
            Err(Error::Tester("the campaign was stopped before its end, and has shown nothing".into()))
        }
        None if !has_evidence && !summary.findings.is_empty() => Err(Error::Tester(
            "the only failures are unconfirmed: they never came back, and may have had an outside cause"
                .into(),
        )),
        None if !has_evidence && !damaged.is_empty() => {
            Err(Error::Tester("a damaged finding was not replayed".into()))
        }
        None => Ok(Outcome::of_partial(has_evidence, !summary.uncompared.is_empty(), args.expect_failure)),
    }
}

fn to_json(
    args: &Args,
    campaign: &Campaign,
    conducted: &Conducted,
    retests: &[Retest],
) -> serde_json::Value {
    let Conducted { summary, saved, .. } = conducted;
    let unsaved = summary.findings[saved.len()..].iter().map(|finding| {
        let (symptom, minimal) = (finding.failure.symptom, finding.minimal.to_string());
        json!({ "id": finding.id(), "symptom": symptom, "minimal": minimal })
    });
    json!({
        "version": 1,
        "seed": campaign.seed,
        "schedules": summary.schedules,
        "messages": summary.messages,
        "findings": saved.iter().map(|saved| &saved.entry).collect::<Vec<_>>(),
        "unsaved": unsaved.collect::<Vec<_>>(),
        "known": retests,
        "uncompared": summary.uncompared,
        "coverage": summary.coverage,
        "interrupted": summary.interrupted,
        "notes": summary.notes,
        "emulated": args.backend.is_emulated(),
    })
}

fn to_text(
    args: &Args,
    campaign: &Campaign,
    conducted: &Conducted,
    retests: &[Retest],
    started: Instant,
) -> String {
    let Conducted { summary, saved, .. } = conducted;
    let (schedules, messages) =
        (count(summary.schedules, "schedule"), count(summary.messages, "message"));
    // A campaign that stopped at its first findings has missed nearly everything, and says so briefly.
    let mut coverage = summary.coverage.to_string();
    if campaign.max_findings == Some(saved.len()) {
        coverage.truncate(coverage.find('\n').unwrap_or(coverage.len()));
    }
    let mut text = format!(
        "{}ran {schedules} with {messages} in {:.1} s, from seed {}\n{}\n{}",
        if summary.interrupted { "interrupted; " } else { "" },
        started.elapsed().as_secs_f64(),
        campaign.seed,
        coverage,
        String::from_iter(retests.iter().map(|it| it.check(Status::Skipped).to_string())),
    );
    let emulated = args.backend.is_emulated().then_some(run::EMULATED);
    for note in summary.notes.iter().map(String::as_str).chain(emulated) {
        text += &format!("note: {}\n", escape::line(note));
    }
    for what in &summary.uncompared {
        text += &format!("uncompared: {what}\n");
    }
    for (finding, saved) in summary.findings.iter().zip(saved) {
        text += &format!("\n{}\n", report::summary(finding, saved).trim_end());
    }
    for Finding { failure, minimal, .. } in &summary.findings[saved.len()..] {
        let (symptom, summary) = (failure.symptom, escape::line(&failure.summary));
        text += &format!("\nfinding, not saved: {symptom}\n  {summary}\n\n{minimal}");
    }
    let known = campaign.known.iter().zip(retests);
    let fixed = known.filter(|(known, it)| it.seems_fixed() && stack::is_own(known, &args.backend));
    text += &stack::update_advice(&Vec::from_iter(fixed.map(|(known, _)| known)), &args.backend);
    let is_back = retests.iter().any(|retest| retest.regression);
    let is_complete = conducted.error.is_none() && !summary.interrupted;
    if saved.is_empty() && !is_back && is_complete && summary.schedules > 0 {
        let words =
            ["p2pfuzz".into(), "fuzz".into()].into_iter().chain(args.backend.target().arguments);
        let longer = escape::command(words.chain(["--time".into(), "10m".into()]));
        let new = if campaign.known.is_empty() { "" } else { " new" };
        let but = if summary.uncompared.is_empty() { "" } else { ", but not all was compared" };
        text += &format!("\nnothing{new} found{but}. To search for longer: {longer}\n");
    }
    text
}
