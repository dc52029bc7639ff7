//! Emulated Arc Pro B60s, on which SYCL and oneCCL take their GPU path with no GPU.
//!
//! ```no_run
//! let mut options = p2pfuzz_hw::emulator::Options::default();
//! options.gpus = 2;
//! std::process::Command::new("sycl-ls").envs(options.environment()?).status()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use p2pfuzz_emulator::{FILE_NAMES, LIBRARY, Machine};
pub use p2pfuzz_emulator::{Fault, PROGRESS_VARIABLE, REFUSAL_PREFIX, SEED_VARIABLE, VARIABLE};
use p2pfuzz_schedule::BackendError;

use crate::peer::LOADER_VARIABLE;

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

/// The emulated machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// How many GPUs it has, at most [`Self::MAX_GPUS`].
    pub gpus: u32,
    /// The longest that a copy, a fill or a kernel is held back.
    pub delay: Duration,
    /// Whether the GPUs can reach each other's memory.
    pub peer_access: bool,
    /// What is wrong with every GPU.
    pub faults: Vec<Fault>,
    /// The seed of the delays.
    pub seed: u64,
}

impl Default for Options {
    /// Four sound GPUs with peer access, and delays of up to 2 ms.
    fn default() -> Self {
        let delay = Duration::from_millis(2);
        Self { gpus: 4, delay, peer_access: true, faults: Vec::new(), seed: 0 }
    }
}

impl Options {
    /// The most GPUs that can be emulated.
    pub const MAX_GPUS: u32 = Machine::MAX_GPUS;

    /// The GPUs of a process that has this value for [`VARIABLE`].
    pub fn of_variable(value: &str) -> Option<Self> {
        let Machine { gpus, delay, peer_access, faults, seed } = value.parse().ok()?;
        Some(Self { gpus, delay, peer_access, faults, seed })
    }

    /// The GPUs that this process is on, if it was started under `p2pfuzz emulate`.
    pub fn in_force() -> Option<Self> {
        Self::of_variable(&env::var(VARIABLE).ok()?)
    }

    /// The variables that put a process on these GPUs, on top of the user's.
    pub fn environment(&self) -> Result<BTreeMap<String, OsString>, BackendError> {
        let mut environment = BTreeMap::new();
        self.add_to(&mut environment)?;
        Ok(environment)
    }

    /// Adds those variables to `environment`, ahead of the library path that it may have.
    pub fn add_to(&self, environment: &mut BTreeMap<String, OsString>) -> Result<(), BackendError> {
        let failed = |cause| BackendError::Failed(format!("cannot set up the emulator: {cause}"));
        let folder = install().map_err(failed)?;

        let rest = environment.get(LIBRARY_PATH).cloned().or_else(|| env::var_os(LIBRARY_PATH));
        let rest = rest.iter().filter(|path| !path.is_empty()).flat_map(env::split_paths);
        let path = env::join_paths([folder.clone()].into_iter().chain(rest));
        let path = path.map_err(|cause| failed(io::Error::other(cause)))?;

        environment.insert(LIBRARY_PATH.into(), path);
        environment.insert(VARIABLE.into(), self.machine().to_string().into());
        // The user's values of these two would name a real loader.
        environment.insert("CCL_ZE_LIBRARY_PATH".into(), FILE_NAMES[0].into());
        environment.insert(LOADER_VARIABLE.into(), folder.join(FILE_NAMES[0]).into());
        Ok(())
    }

    /// The options of the command line that differ from the defaults. The seed isn't among them.
    pub fn words(&self) -> Vec<String> {
        let default = Self::default();
        let mut words = Vec::new();
        if self.gpus != default.gpus {
            words.extend(["--gpus".into(), self.gpus.to_string()]);
        }
        if self.delay != default.delay {
            // One word, where humantime would write `1ms 500us`.
            let delay = humantime::format_duration(self.delay).to_string().replace(' ', "");
            words.extend(["--delay".into(), delay]);
        }
        if !self.peer_access {
            words.push("--no-peer-access".into());
        }
        for fault in &self.faults {
            words.extend(["--device-fault".into(), fault.name().into()]);
        }
        words
    }

    pub(crate) fn machine(&self) -> Machine {
        let Self { gpus, delay, peer_access, faults, seed } = self.clone();
        Machine { gpus, delay, peer_access, faults, seed }
    }
}

/// Puts the emulator's library into this user's cache, unless it is there. Returns its folder.
fn install() -> io::Result<PathBuf> {
    let cache = oneccl_sys::cache_dir().map_err(io::Error::other)?;
    let mut key = DefaultHasher::new();
    LIBRARY.hash(&mut key);
    let folder = cache.join(format!("emulator-{:016x}", key.finish()));
    let is_whole = |folder: &Path| FILE_NAMES.iter().all(|name| folder.join(name).exists());
    if is_whole(&folder) {
        return Ok(folder);
    }

    // Many processes may get here at once, so each file appears whole or not at all.
    fs::create_dir_all(&folder)?;
    let scratch = tempfile::tempdir_in(&cache)?;
    let [file, link] = FILE_NAMES.map(|name| scratch.path().join(name));
    fs::write(&file, LIBRARY)?;
    symlink(FILE_NAMES[0], &link)?;
    for (made, name) in [file, link].iter().zip(FILE_NAMES) {
        // A rename would replace the file under a process that has opened it by one name only.
        match fs::hard_link(made, folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(folder)
}
