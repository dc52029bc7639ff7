//! The options of a campaign, and running one that saves what it finds.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::limits;
use p2pfuzz_sim::fault::parse_bytes;

use super::backend::BackendArgs;
use super::exit::Error;
use super::progress::Progress;
use super::{interrupt, output, replay};
use crate::Campaign;
use crate::fuzz::campaign::{Event, Summary};
use crate::fuzz::finding::Finding;
use crate::output::finding::{self, Saved};
use crate::output::report;
use crate::qualify::Check;

const HEADING: &str = "Campaign";
const MOST_JOBS: i64 = 256;
/// The simulator takes none of it. A fixed amount lets a seed give the same campaign anywhere.
const SIMULATED_MEMORY: u64 = 64 << 30;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = HEADING)]
pub struct CampaignArgs {
    /// The most ranks in a schedule
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=i64::from(limits::RANKS)))]
    pub ranks: u32,
    /// Replays a campaign of this release [default: a random one]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How long to run, as in 90s or 5m [default: 60s, unless --runs is given]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub time: Option<Duration>,
    /// The most schedules to run [default: 100000, unless --time is given]
    #[arg(long, value_name = "N")]
    pub runs: Option<u64>,
    /// Stop at this many new findings
    #[arg(long, value_name = "N")]
    pub max_findings: Option<NonZeroUsize>,
    /// The folder for findings
    #[arg(long, value_name = "DIR", default_value = "findings")]
    pub out: PathBuf,
    /// Earlier findings or accepted snapshots: replay them, steer around the open ones, and fail
    /// only on new or fixed ones; repeatable
    #[arg(long, value_name = "PATH")]
    pub known: Vec<PathBuf>,
    /// How many copies of the backend run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=MOST_JOBS))]
    pub jobs: u16,
    /// The most memory that all ranks of a schedule take together
    /// [default: 16GiB, or a third of what is free; 64GiB on the simulator]
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    pub max_memory: Option<u64>,
    /// Also try what GPU libraries don't clearly promise: ends that batch their messages differently
    #[arg(long)]
    pub unpromised: bool,
    /// Give each launch a few of the library's documented settings, on top of your own
    #[arg(long)]
    pub vary_settings: bool,
}

/// A campaign that has ended.
pub struct Conducted {
    pub summary: Summary,
    /// The folder of each of the summary's findings, up to the first that couldn't be saved.
    pub saved: Vec<Saved>,
    /// What ended it early, after it had got under way.
    pub error: Option<Error>,
}

impl CampaignArgs {
    /// Fails now on what would otherwise fail after the search. Also gives a check for each earlier
    /// finding that is damaged.
    pub fn campaign(&self, backend: &BackendArgs) -> Result<(Campaign, Vec<Check>), Error> {
        let mut campaign = Campaign::new(self.seed.unwrap_or_else(random_seed));
        let loaded = finding::load_all(&self.known).map_err(|e| Error::Usage(e.to_string()))?;
        replay::note_pending(&loaded);
        campaign.known = loaded.known;
        finding::check_out(&self.out).map_err(|error| Error::Usage(error.to_string()))?;
        (campaign.max_ranks, campaign.time, campaign.runs) = (self.ranks, self.time, self.runs);
        campaign.max_findings = self.max_findings.map(NonZeroUsize::get);
        campaign.max_memory = self.max_memory.unwrap_or_else(|| match backend.target().simulated {
            true => SIMULATED_MEMORY,
            false => default_memory(self.jobs.into()),
        });
        campaign.unpromised = self.unpromised;
        campaign.vary_settings = self.vary_settings;
        campaign.interrupt = interrupt::flag();
        Ok((campaign, loaded.damaged.iter().map(Check::from).collect()))
    }
}

/// Runs `campaign` under a progress bar, and saves each finding in `out` as soon as it is made.
pub fn conduct(
    campaign: &Campaign,
    backend: &BackendArgs,
    jobs: u16,
    out: &Path,
) -> Result<Conducted, Error> {
    let mut backends = (0..jobs).map(|_| backend.open()).collect::<Result<Vec<_>, _>>()?;
    let mut campaign = campaign.clone();
    let target = campaign.target.insert(backend.target());
    let simulated = target.simulated;
    let progress = Progress::new(&campaign, simulated);
    let (mut saved, mut unsaved, mut so_far) = (Vec::new(), None, None);
    let time = campaign.length().0.and_then(|time| time.checked_add(campaign.overtime()));
    let deadline = time.and_then(|time| Instant::now().checked_add(time));
    let outcome = campaign.run_jobs(&mut backends, |event| {
        progress.show(event);
        match event {
            Event::CutShort(summary) => so_far = Some(summary.clone()),
            Event::Merged { index, into } if index < saved.len() => {
                let Saved { dir, .. } = saved.remove(index);
                unsaved = unsaved.take().or(move_into(&dir, &saved[into]).err());
            }
            Event::Found(finding)
            | Event::Simplified(_, finding)
            | Event::OtherForm(_, finding) => {
                if unsaved.is_none() {
                    let save =
                        |saved: &mut _| save(finding, backend, out, deadline, &progress, saved);
                    unsaved = match event {
                        Event::Simplified(index, _) => replace(index, save, &mut saved),
                        Event::OtherForm(index, _) => save_beside(finding, &saved[index]),
                        _ => save(&mut saved),
                    }
                    .err();
                }
                if unsaved.is_some() {
                    let text = format!("This finding could not be saved:\n\n{}", finding.minimal);
                    progress.aside(|| output::log(text));
                }
                campaign.interrupt.fetch_or(unsaved.is_some(), Ordering::Relaxed);
            }
            _ => {}
        }
    });
    drop(progress);
    match (outcome, so_far) {
        (Ok(summary), _) => Ok(Conducted { summary, saved, error: unsaved }),
        (Err(error), Some(summary)) if summary.schedules > 0 => {
            Ok(Conducted { summary, saved, error: unsaved.or(Some(error.into())) })
        }
        (Err(error), _) => Err(error.into()),
    }
}

/// Adds the finding's folder to `saved`, and then tries its reproducer.
fn save(
    finding: &Finding,
    backend: &BackendArgs,
    out: &Path,
    deadline: Option<Instant>,
    progress: &Progress,
    saved: &mut Vec<Saved>,
) -> Result<(), Error> {
    let unwritable = |error: finding::SaveError| Error::Usage(error.to_string());
    let options = backend.options()?;
    let mut folder = finding::save(finding, out).map_err(unwritable)?;
    let (symptom, dir) = (finding.failure.symptom, report::escape::path(&folder.dir));
    let heading = if finding.is_evidence() { "found" } else { "unconfirmed" };
    progress.aside(|| output::log(format_args!("{heading}: {symptom}, saved in {dir}")));
    progress.say("running its reproducer");
    let limit = deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
    let tried = folder.try_reproducer(finding, &options, limit);
    saved.push(folder);
    tried.map_err(unwritable)
}

/// The folder, within a finding's, for other forms of its defect.
const OTHER_FORMS: &str = "other-forms";

/// Lets `save` add a folder, which takes the place of the one at `index`, and takes that one in.
fn replace(
    index: usize,
    save: impl FnOnce(&mut Vec<Saved>) -> Result<(), Error>,
    saved: &mut Vec<Saved>,
) -> Result<(), Error> {
    let count = saved.len();
    let outcome = save(saved);
    if saved.len() > count {
        let old = saved.swap_remove(index).dir;
        move_into(&old, &saved[index])?;
    }
    outcome
}

/// Makes the folder `old` one of the other forms of `finding`.
fn move_into(old: &Path, finding: &Saved) -> Result<(), Error> {
    let forms = finding.dir.join(OTHER_FORMS);
    let place = forms.join(old.file_name().unwrap_or_default());
    let moved = std::fs::create_dir_all(&forms).and_then(|()| std::fs::rename(old, &place));
    let [old, place] = [old, &place].map(|it| report::escape::path(it).to_string());
    moved.map_err(|error| Error::Usage(format!("can't move {old} to {place}: {error}")))
}

fn save_beside(form: &Finding, first: &Saved) -> Result<(), Error> {
    let saved = finding::save(form, &first.dir.join(OTHER_FORMS));
    saved.map(drop).map_err(|error| Error::Usage(error.to_string()))
}

/// Short enough to type, and to survive a JSON reader that has only doubles.
fn random_seed() -> u64 {
    use rand::{RngCore, SeedableRng};
    rand_chacha::ChaCha8Rng::from_os_rng().next_u32().into()
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(text).map_err(|error| error.to_string()),
    }
}

/// Enough for a message of over 2 GiB, whose size overflows an `int`, unless the kernel would have to kill a rank for it.
pub fn default_memory(jobs: u64) -> u64 {
    const WANTED: u64 = 16 << 30;
    p2pfuzz_hw::available_memory().map_or(WANTED, |free| WANTED.min(free / 3 / jobs))
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        match error {
            crate::Error::Backend(cause) => cause.into(),
            crate::Error::Invalid(cause) => cause.into(),
            crate::Error::Unsound { .. } => Self::Usage(error.to_string()),
            _ => Self::Tester(error.to_string()),
        }
    }
}
