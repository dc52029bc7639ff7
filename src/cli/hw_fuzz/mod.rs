//! The `hw-fuzz` command.

mod layers;
mod sequence;
mod summary;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use p2pfuzz::qualify::{self, Check, Gpus, Stage, Status};
use p2pfuzz::report::escape;
use p2pfuzz::schedule::BackendError;
use p2pfuzz::{Campaign, Document};

use self::layers::Layer;
use self::sequence::Sequence;
use self::summary::Qualification;
use super::backend::BackendArgs;
use super::campaign::CampaignArgs;
use super::exit::{Error, Outcome};
use super::output;

const DEFAULT_TIME: Duration = Duration::from_secs(180);
const LEVEL_ZERO: &str = "Level Zero";

const AFTER_HELP: &str = "\
It copies directly between each pair of Intel GPUs. Then, on torch's XCCL under each transport, it
runs the two valid tests of the B60 report and a campaign, and replays each finding on oneCCL.
--device cpu does the same on Gloo and on oneCCL, and --backend on that backend alone.

Examples:
  p2pfuzz hw-fuzz
  p2pfuzz hw-fuzz --python /opt/venv/bin/python --ranks 8 --time 30m
  p2pfuzz hw-fuzz --device cpu
  p2pfuzz hw-fuzz --known findings --out new --json";

/// Qualify this box: find its devices, then fuzz each layer under each launcher
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(mut_arg("time", |arg| arg.help("The time for all layers together [default: 3m]")))]
#[command(mut_arg("runs", |arg| arg.help("The most schedules on each layer")))]
#[command(mut_arg("max_findings", |arg| arg.help("Leave a layer at this many new findings")))]
#[command(mut_arg("backend", |arg| arg.help("Qualify this backend alone")))]
#[command(mut_arg("transport", |arg| arg.help("Try this transport of oneCCL alone [default: both]")))]
#[command(mut_arg("device", |arg| arg.help("Intel GPUs, or else Gloo and oneCCL on the CPU [default: gpu]")))]
pub struct Args {
    /// Run this schedule and then mutations of it, instead of generated ones
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Where to write JUnit XML [default: junit.xml in --out]
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// The folder for pending snapshots [default: snapshots/hw-fuzz in a checkout, else in --out]
    #[arg(long, value_name = "DIR")]
    snapshots: Option<PathBuf>,
    /// Print one JSON object instead of the summary
    #[arg(long)]
    json: bool,
    /// Exit with 0 if the box fails, and with 1 if it passes
    #[arg(long)]
    expect_failure: bool,
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    campaign: CampaignArgs,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    let start = Instant::now();
    let layers = layers::choose(&args.backend)?;
    let from = args.from.as_deref().map(Document::load).transpose()?;
    let gpus =
        layers.iter().any(Layer::needs_xpus).then(|| find_gpus(&args.backend)).transpose()?;
    let mut campaign = args.campaign.campaign()?;
    campaign.from = from.map(|document| document.schedule);
    let out = &args.campaign.out;
    let junit = args.junit.clone().unwrap_or_else(|| out.join("junit.xml"));
    let in_checkout = checkout().map(|root| root.join("snapshots/hw-fuzz"));
    let is_reviewable = args.snapshots.is_none() && in_checkout.is_some();
    let snapshots = args.snapshots.clone().or(in_checkout).unwrap_or_else(|| out.join("snapshots"));

    let mut stages = Vec::new();
    write_junit(&stages, &layers, &junit)?;
    if let Some(gpus) = &gpus {
        stages.push(copy_between(gpus, &args.backend)?);
    }
    let mut sequence =
        Sequence { args: &args, campaign: &campaign, snapshots: &snapshots, found: Vec::new() };
    for (index, layer) in layers.iter().enumerate() {
        write_junit(&stages, &layers[index..], &junit)?;
        let time =
            whole_time(&campaign).map(|whole| share(whole, start.elapsed(), index, layers.len()));
        stages.push(sequence.run(layer, time)?);
    }
    let (seed, max_ranks, found) = (campaign.seed, campaign.max_ranks, sequence.found);
    let written = write_junit(&stages, &[], &junit);
    let qualification =
        Qualification { seed, gpus, max_ranks, stages, found, junit, is_reviewable, snapshots };
    if args.json {
        output::json(&qualification.to_json())?;
    } else {
        output::print(qualification.to_text())?;
    }
    written?;
    qualification.outcome(args.expect_failure)
}

fn find_gpus(backend: &BackendArgs) -> Result<Gpus, Error> {
    Gpus::find(&backend.options()?).map_err(|error| match error {
        BackendError::Interrupted => error.into(),
        _ => Error::Backend(BackendError::Missing(format!(
            "no XPU was found: {error}\n\n\
             To run the same sequence on the CPU, with Gloo and oneCCL:\n  \
             p2pfuzz hw-fuzz --device cpu    (in a checkout: just hw-fuzz --device cpu)"
        ))),
    })
}

fn copy_between(gpus: &Gpus, backend: &BackendArgs) -> Result<Stage, Error> {
    output::log(format_args!("{LEVEL_ZERO}: copying directly between the GPUs"));
    let mut stage = Stage::new(LEVEL_ZERO);
    stage.checks.push(Check::new("GPUs", Status::Passed, gpus.describe()));
    stage.checks.extend(gpus.test_peer_copies(&backend.options()?));
    Ok(stage)
}

fn whole_time(campaign: &Campaign) -> Option<Duration> {
    campaign.time.or(campaign.runs.is_none().then_some(DEFAULT_TIME))
}

/// An equal part of what is left. However long the others took, a layer gets some time.
fn share(whole: Duration, spent: Duration, layers_done: usize, layers: usize) -> Duration {
    let equal = whole.saturating_sub(spent) / (layers - layers_done) as u32;
    equal.max(whole / layers as u32 / 2)
}

/// The layers `to_come` count as unfinished, so that a run that is killed leaves no passing file.
fn write_junit(stages: &[Stage], to_come: &[Layer], path: &Path) -> Result<(), Error> {
    let unfinished = to_come.iter().map(|layer| {
        let mut stage = Stage::new(layer.name());
        stage.checks.push(Check::new("campaign", Status::Unfinished, "the run ended before this"));
        stage
    });
    let stages: Vec<_> = stages.iter().cloned().chain(unfinished).collect();
    qualify::write_junit(&stages, path)
        .map_err(|cause| Error::Usage(format!("cannot write {}: {cause}", escape::path(path))))
}

/// The checkout of this project that the working directory is in.
fn checkout() -> Option<PathBuf> {
    let is_ours = |dir: &&Path| {
        let manifest = std::fs::read_to_string(dir.join("Cargo.toml")).unwrap_or_default();
        manifest.contains(concat!("name = \"", env!("CARGO_PKG_NAME"), "\""))
    };
    std::env::current_dir().ok()?.ancestors().find(is_ours).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_gets_what_the_others_left_but_never_nothing() {
        let second_of_three =
            |spent| share(DEFAULT_TIME, Duration::from_secs(spent), 1, 3).as_secs();
        assert_eq!([20, 60, 100, 500].map(second_of_three), [80, 60, 40, 30]);
    }
}
