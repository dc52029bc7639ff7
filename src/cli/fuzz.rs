//! The `fuzz` command.

use std::path::PathBuf;
use std::time::Instant;

use indicatif::HumanCount;
use p2pfuzz::report::{self, escape};
use p2pfuzz::{Campaign, Document};
use serde_json::json;

use super::backend::BackendArgs;
use super::campaign::{CampaignArgs, Conducted, conduct, known_lines};
use super::exit::{Error, Outcome};
use super::{output, run};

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
        run::require_ok(document, p2pfuzz::Runner::new(&mut *backend)?.profile())?;
    }
    drop(backend);
    let mut campaign = args.campaign.campaign()?;
    campaign.from = from.map(|document| document.schedule);
    if args.expect_failure && campaign.time.is_none() && campaign.runs.is_none() {
        campaign.max_findings.get_or_insert(args.backend.faults.len().max(1));
    }

    let started = Instant::now();
    let conducted = conduct(&campaign, &args.backend, args.campaign.jobs, &args.campaign.out)?;
    if args.json {
        output::json(&to_json(&campaign, &conducted))?;
    } else {
        output::print(to_text(&args, &campaign, &conducted, started))?;
    }
    conducted.error.map_or(Ok(Outcome::of(!conducted.saved.is_empty(), args.expect_failure)), Err)
}

fn to_json(campaign: &Campaign, Conducted { summary, saved, .. }: &Conducted) -> serde_json::Value {
    let known = campaign.known.iter().zip(&summary.known).map(|(known, replay)| {
        json!({
            "dir": known.dir.to_string_lossy(),
            "symptom": known.symptom,
            "still_fails": replay.still_fails,
            "sightings": replay.sightings,
        })
    });
    json!({
        "version": 1,
        "seed": campaign.seed,
        "schedules": summary.schedules,
        "messages": summary.messages,
        "findings": saved.iter().map(|saved| &saved.entry).collect::<Vec<_>>(),
        "known": known.collect::<Vec<_>>(),
        "coverage": summary.coverage,
        "interrupted": summary.interrupted,
    })
}

fn to_text(args: &Args, campaign: &Campaign, conducted: &Conducted, started: Instant) -> String {
    let Conducted { summary, saved, .. } = conducted;
    let count = |number: u64, noun: &str| {
        format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
    };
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
        known_lines(&campaign.known, summary),
    );
    for (finding, saved) in summary.findings.iter().zip(saved) {
        text += &format!("\n{}\n", report::summary(finding, saved).trim_end());
    }
    if saved.is_empty() && conducted.error.is_none() {
        let words =
            ["p2pfuzz".into(), "fuzz".into()].into_iter().chain(args.backend.target().arguments);
        let longer = escape::command(words.chain(["--time".into(), "10m".into()]));
        let new = if campaign.known.is_empty() { "" } else { " new" };
        text += &format!("\nnothing{new} found. To search for longer: {longer}\n");
    }
    text
}
