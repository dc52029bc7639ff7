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
mod frame;
mod node;
mod program;
mod python;
mod roll;
mod setup;
mod source;
mod variables;

use p2pfuzz_schedule::{GuardHit, Invalid, Plan, Schedule};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::predict::predict;
use p2pfuzz_sim::{Matching, Profile};

use frame::{Cost, Frame};
use program::Program;
pub use setup::{Commands, Device, Setup};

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
    /// How often to run the schedule, as far as time and memory allow.
    pub attempts: u64,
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
        Self {
            language,
            profile,
            stem,
            about: Vec::new(),
            setup: Setup::default(),
            guards,
            attempts: 1,
        }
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
    /// The seconds of its timeout that are there for its sleeps and its bytes.
    pub busy_seconds: u64,
    /// Why it may fail on a sound backend. Its opening comment says so too.
    pub warnings: Vec<String>,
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
    if let Some(feature) = plan.features().first() {
        return Err(Invalid::new(format!("an exported program can't have {feature}")));
    }
    predict(&mut plan, options.profile)?;
    let mut warnings = profile_warnings(&plan, options);
    let cost = Cost::of(&plan);
    warnings.extend(cost.warning());
    let (language, ranks) = (options.language, plan.world.ranks);
    let commands = options.setup.commands(language, &options.stem, ranks, cost.is_heavy());
    let frame = Frame::new(options, &cost, &commands, &warnings);
    let program = Program::new(schedule, &plan, options);
    let source = match language {
        Language::Python => python::write(&program, options, &frame),
        Language::Cpp => cpp::write(&program, options, &frame)?,
    };
    let file_name = format!("{}.{}", options.stem, language.extension());
    Ok(Reproducer {
        file_name,
        language,
        ranks,
        source,
        commands,
        busy_seconds: frame.busy_seconds,
        warnings,
    })
}

fn verdict(plan: &Plan, profile: &Profile) -> Verdict {
    Checker::new(plan, profile, &Matching::new(plan, profile)).verdict()
}

/// Names each backend that the program may meet and that doesn't owe it success.
fn profile_warnings(plan: &Plan, options: &Options) -> Vec<String> {
    let chosen = options.profile;
    let others = match options.language {
        Language::Python if options.is_for_gloo() => &[Profile::GLOO],
        Language::Cpp if chosen == Profile::XCCL => &[][..],
        language => language.profiles(),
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
