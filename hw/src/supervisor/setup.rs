//! What a driver needs, found once, and what follows from it for every launch.

use std::ffi::OsString;
use std::fs::File;
use std::process::Command;
use std::time::Instant;

use p2pfuzz_schedule::{BackendError, Plan};

use super::start::LAUNCHED_START_TIME;
use crate::process::safe_to_show;
use crate::protocol::PLACE_VARS;
use crate::{Driver, Launcher, Options, Recipe, Session, available_memory, emulator};

/// More processes than this would bring one machine down rather than test it.
const MOST_LOCAL_RANKS: u32 = 256;
/// Emulated GPUs touch this file in the session's folder whenever they get work done.
const PROGRESS_FILE: &str = "emulator-progress";
const MIB: u64 = 1 << 20;

pub(super) struct Setup {
    pub options: Options,
    pub recipe: Recipe,
    /// The number of workers of a launcher that decides it itself.
    fixed_size: Option<u32>,
    pub session: Session,
}

impl Setup {
    pub fn prepare(driver: &dyn Driver, options: &Options) -> Result<Self, BackendError> {
        let session = Session::new(options)?;
        let mut recipe = driver.prepare(&session, options)?;
        // Any backend's ranks may be on the emulator: under `emulate`, or through their launcher.
        recipe.refusal_prefix.get_or_insert_with(|| emulator::REFUSAL_PREFIX.into());
        let progress = session.dir().join(PROGRESS_FILE);
        File::create(&progress).map_err(|cause| BackendError::Failed(cause.to_string()))?;
        recipe.environment.insert(emulator::PROGRESS_VARIABLE.into(), progress.into());
        let mut setup = Self { options: options.clone(), recipe, fixed_size: None, session };
        if let Some(launcher) = setup.launcher().filter(|launcher| !launcher.takes_ranks()) {
            setup.fixed_size = Some(setup.count_workers(launcher)?);
        }
        Ok(setup)
    }

    /// How many workers a launcher starts that isn't told how many.
    fn count_workers(&self, launcher: &Launcher) -> Result<u32, BackendError> {
        let mut command = self.launcher_command(&launcher.words(1));
        command.arg(&self.options.worker).args(["worker", "size"]);
        let finished = self.session.run(&mut command, LAUNCHED_START_TIME)?;
        let size = finished.stdout.split(crate::worker::SIZE_LABEL).nth(1);
        size.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).ok_or_else(|| {
            BackendError::Failed(format!(
                "the launcher started no worker: it {}",
                finished.ending_and_output()
            ))
        })
    }

    pub fn launcher(&self) -> Option<&Launcher> {
        self.options.launcher.as_ref().or(self.recipe.launcher.as_ref())
    }

    /// Whether every rank is on this machine.
    pub fn is_local(&self) -> bool {
        self.options.listen.is_none()
    }

    /// Whether ranks are started in a way that we chose. A user's launcher may queue for machines,
    /// hold a fixed port, or have to clean up elsewhere.
    pub fn is_self_contained(&self) -> bool {
        self.is_local() && self.options.launcher.is_none()
    }

    /// The command `words`, with the recipe's variables.
    pub fn command(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(words.first().cloned().unwrap_or_default());
        command.args(words.iter().skip(1)).envs(&self.recipe.environment);
        command
    }

    /// The same for `words` that begin with a launcher's.
    pub fn launcher_command(&self, words: &[OsString]) -> Command {
        let mut command = self.command(words);
        // A place that the tool itself was given, by a job script say, isn't that of any rank.
        for (rank, size) in PLACE_VARS.into_iter().filter(|(rank, _)| !rank.starts_with("SLURM")) {
            command.env_remove(rank).env_remove(size);
        }
        if self.is_local() {
            command.env("TMPDIR", self.session.dir());
        }
        command
    }

    /// When an emulated GPU last got work done.
    pub fn emulator_last_worked(&self) -> Option<Instant> {
        let touched = self.session.dir().join(PROGRESS_FILE).metadata().ok()?.modified().ok()?;
        Instant::now().checked_sub(touched.elapsed().ok()?)
    }

    pub fn max_ranks(&self) -> Option<u32> {
        let here = self.recipe.max_ranks.unwrap_or(MOST_LOCAL_RANKS);
        self.is_local().then_some(here).into_iter().chain(self.fixed_size).min()
    }

    pub fn check_ranks(&self, ranks: u32) -> Result<(), BackendError> {
        let Some(most) = self.max_ranks().filter(|&most| ranks > most) else { return Ok(()) };
        let reason = if self.fixed_size == Some(most) {
            format!("the launcher starts {most}; write {{ranks}} where it takes their number")
        } else if self.recipe.max_ranks.is_some() {
            format!("this machine has devices for {most}")
        } else {
            format!("one machine runs {most} at most")
        };
        Err(BackendError::Refused(format!("{ranks} ranks are needed, but {reason}")))
    }

    /// The host memory that a plan's buffers and reads take, on all ranks together.
    pub fn host_bytes(&self, plan: &Plan) -> u64 {
        if !self.recipe.uses_host_memory {
            return 0;
        }
        let slots = plan.slots.iter().map(|slot| slot.guarded_bytes());
        let reads = plan.reads.iter().map(|read| read.extent.len);
        slots.chain(reads).fold(0, u64::saturating_add)
    }

    /// The same, with the copies that wait on a queue to be written into those buffers.
    pub fn most_host_bytes(&self, plan: &Plan) -> u64 {
        let slots = plan.slots.iter().map(|slot| slot.guarded_bytes());
        let writes = slots.chain(plan.fills.iter().map(|fill| fill.extent.len));
        let copies = writes.filter(|_| self.recipe.queued && self.recipe.uses_host_memory);
        copies.fold(self.host_bytes(plan), u64::saturating_add)
    }

    /// The kernel would grant too much memory, and then kill a rank.
    pub fn check_memory(&self, bytes: u64) -> Result<(), BackendError> {
        let needed = bytes / MIB;
        match (self.is_local() && needed > 256).then(available_memory).flatten() {
            Some(available) if needed > available / MIB / 2 => Err(BackendError::Refused(format!(
                "the schedule's buffers and reads take {needed} MiB, \
                 which is over half of the {} MiB available",
                available / MIB
            ))),
            _ => Ok(()),
        }
    }

    /// Fails if a rank printed that it was asked for something unsupported.
    pub fn check_refusal(&self, outputs: &[String]) -> Result<(), BackendError> {
        let Some(prefix) = &self.recipe.refusal_prefix else { return Ok(()) };
        let mut lines = outputs.iter().flat_map(|output| output.lines());
        match lines.find_map(|line| Some(&line[line.find(prefix)?..])) {
            Some(refusal) => Err(BackendError::Refused(safe_to_show(refusal))),
            None => Ok(()),
        }
    }

    /// Adds the recipe's caveat to the first line, which is all that a summary shows.
    pub fn with_caveat(&self, text: &str) -> String {
        let Some(caveat) = &self.recipe.caveat else { return text.into() };
        let (first_line, rest) = text.split_at(text.find('\n').unwrap_or(text.len()));
        format!("{first_line} ({caveat}){rest}")
    }
}
