//! Standalone programs that run a schedule with torch or oneCCL alone, and check every byte.
//!
//! ```
//! use p2pfuzz::export::{Language, Options, reproducer};
//! use p2pfuzz::sim::Profile;
//!
//! let schedule = "
//!     ranks 2
//!     rank 0: buf a f32[64]; send a to 1
//!     rank 1: buf x f32[64]; recv x from 0
//! ";
//! let program = reproducer(&schedule.parse()?, &Options::new(Language::Python, Profile::GLOO))?;
//! assert!(program.source.contains("dist.isend(a, 1).wait()"));
//! # Ok::<(), p2pfuzz::schedule::Invalid>(())
//! ```

mod cpp;
mod node;
mod program;
mod python;
mod roll;
mod setup;
mod source;
mod variables;

use p2pfuzz_schedule::plan::{RankPlan, StepKind};
use p2pfuzz_schedule::{GuardHit, Invalid, Plan, Schedule};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::predict::predict;
use p2pfuzz_sim::{Matching, Profile};

use crate::report::escape::shell_word;
use program::Program;
pub use setup::{Commands, Device, Setup};

const SETUP_SECONDS: u64 = 30;
const RUN_SECONDS: u64 = 20;
/// With the second that a program takes to say where it waits, this stays under a minute.
const RUN_SECONDS_MAX: u64 = 55;
/// Slower than any machine fills and moves memory.
const BYTES_PER_SECOND: u64 = 32 << 20;

/// What an exported program is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// Python, with `torch.distributed`.
    Python,
    /// C++, with oneCCL.
    Cpp,
}

impl Language {
    /// The profiles that its programs may meet, the usual one first.
    pub fn profiles(self) -> &'static [&'static Profile] {
        match self {
            Self::Python => &[Profile::XCCL, Profile::NCCL, Profile::GLOO],
            Self::Cpp => &[Profile::ONECCL],
        }
    }

    /// The extension of its files.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Python => "py",
            Self::Cpp => "cpp",
        }
    }
}

/// How to write a program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What it is written in.
    pub language: Language,
    /// Decides which ops meet, and so what each read must hold.
    pub profile: &'static Profile,
    /// Its file's name, without the extension.
    pub stem: String,
    /// The lines that its opening comment begins with.
    pub about: Vec<String>,
    /// The machine that it is for.
    pub setup: Setup,
    /// Which buffers get guard pages.
    pub guards: Guards,
}

/// Which buffers of an exported program get guard pages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Guards {
    /// Each that is received into gets one behind it.
    BehindReceives,
    /// Only those whose guards a run has changed.
    Hit(Vec<GuardHit>),
}

impl Options {
    /// For a program called `repro` that suits any machine.
    pub fn new(language: Language, profile: &'static Profile) -> Self {
        let (stem, guards) = ("repro".into(), Guards::BehindReceives);
        Self { language, profile, stem, about: Vec::new(), setup: Setup::default(), guards }
    }
}

/// An exported program.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reproducer {
    /// The name to save it under.
    pub file_name: String,
    /// What it is written in.
    pub language: Language,
    /// How many ranks run it.
    pub ranks: u32,
    /// Its text.
    pub source: String,
    /// The commands at its top.
    pub commands: Commands,
    /// Why it may fail on a sound backend. Its opening comment says so too.
    pub warnings: Vec<String>,
}

/// What a program has in either language.
struct Frame {
    header: String,
    timeout: String,
    setup_timeout: String,
}

impl Frame {
    fn values(&self) -> [(&str, &str); 3] {
        [
            ("HEADER", &self.header),
            ("TIMEOUT", &self.timeout),
            ("SETUP_TIMEOUT", &self.setup_timeout),
        ]
    }
}

/// The first of `profiles` on which `plan` is valid, or else the first of all.
///
/// # Panics
///
/// If there are no profiles.
pub fn fitting_profile(plan: &Plan, profiles: &[&'static Profile]) -> &'static Profile {
    let is_valid = |profile: &&Profile| verdict(plan, profile) == Verdict::Ok;
    profiles.iter().copied().find(is_valid).unwrap_or(profiles[0])
}

/// Writes `schedule` as a program.
pub fn reproducer(schedule: &Schedule, options: &Options) -> Result<Reproducer, Invalid> {
    let mut plan = Plan::lower(schedule)?;
    predict(&mut plan, options.profile)?;
    let sleeps = plan.ranks.iter().map(|rank| seconds_asleep(&plan, rank)).max().unwrap_or(0);
    let work = plan.peak_memory() / BYTES_PER_SECOND;
    let mut warnings = profile_warnings(&plan, options);
    if sleeps >= RUN_SECONDS_MAX {
        warnings.push(format!("It sleeps for {sleeps} s, so raise REPRO_TIMEOUT above that."));
    }
    let (language, ranks) = (options.language, plan.world.ranks);
    let commands = options.setup.commands(language, &options.stem, ranks, work > 0);
    let frame = Frame {
        header: header(options, ranks, &commands, &warnings),
        timeout: (RUN_SECONDS + sleeps + work).min(RUN_SECONDS_MAX).to_string(),
        setup_timeout: SETUP_SECONDS.to_string(),
    };
    let program = Program::new(schedule, &plan, options);
    let source = match language {
        Language::Python => python::write(&program, options, &frame),
        Language::Cpp => cpp::write(&program, options, &frame)?,
    };
    let file_name = format!("{}.{}", options.stem, language.extension());
    Ok(Reproducer { file_name, language, ranks, source, commands, warnings })
}

fn verdict(plan: &Plan, profile: &Profile) -> Verdict {
    Checker::new(plan, profile, &Matching::new(plan, profile)).verdict()
}

fn seconds_asleep(plan: &Plan, rank: &RankPlan) -> u64 {
    let micros = rank.steps.iter().map(|step| match plan[step].kind {
        StepKind::Sleep(micros) => u64::from(micros),
        _ => 0,
    });
    micros.sum::<u64>() / 1_000_000
}

/// Names each backend that the program may meet and that doesn't owe it success.
fn profile_warnings(plan: &Plan, options: &Options) -> Vec<String> {
    let chosen = options.profile;
    let others = match options.language {
        Language::Python if !options.is_for_gloo() => options.language.profiles(),
        _ => &[],
    };
    let matching = Matching::new(plan, chosen);
    let (mut faults, mut warnings) = (Vec::new(), Vec::new());
    for profile in
        [chosen].into_iter().chain(others.iter().copied().filter(|other| *other != chosen))
    {
        let other = Matching::new(plan, profile);
        match Checker::new(plan, profile, &other).verdict() {
            Verdict::Ok
                if plan.op_ids().iter().all(|op| other.partner(op) == matching.partner(op)) => {}
            Verdict::Ok => warnings.push(format!(
                "It expects what {chosen} delivers; {profile} pairs its ops differently."
            )),
            verdict => faults.push(format!("{profile} ({verdict})")),
        }
    }
    if !faults.is_empty() {
        let profiles = faults.join(", ");
        warnings.insert(
            0,
            format!("The schedule is not valid on {profiles}: a failure there is its own."),
        );
    }
    warnings
}

impl Options {
    /// Only Gloo selects by tag, and it runs on the CPU.
    fn is_for_gloo(&self) -> bool {
        self.profile.tags_select || matches!(self.setup.device, Some(Device::Cpu | Device::Host))
    }
}

fn header(options: &Options, ranks: u32, commands: &Commands, warnings: &[String]) -> String {
    let (mark, title) = match options.language {
        Language::Python => (python::SYNTAX.comment, "Needs only torch."),
        Language::Cpp => (cpp::SYNTAX.comment, "Needs only oneCCL, installed in $CCL_ROOT."),
    };
    // Python would take `coding:` in either of the first two lines for an instruction.
    let mut lines = vec![format!("{title} Exits non-zero on wrong data or a hang."), String::new()];
    lines.extend(commands.lines().map(|line| format!("  {line}")));
    if options.language == Language::Python {
        let file = shell_word(&format!("{}.py", options.stem));
        lines
            .last_mut()
            .into_iter()
            .for_each(|run| *run += &format!("  # or: mpirun -n {ranks} python {file}"));
    }
    let prose: Vec<_> = options.about.iter().chain(warnings).cloned().collect();
    lines.extend((!prose.is_empty()).then(String::new).into_iter().chain(prose));
    lines.iter().map(|line| source::comment(mark, line)).collect::<Vec<_>>().join("\n")
}
