//! The `oneccl` backend: the library, called directly.

mod buffers;
mod environment;
mod posting;
mod settings;
pub(crate) mod worker;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use oneccl_sys::{DeviceKind, Release, Shim};
pub use oneccl_sys::{Install, find_compiler};
use p2pfuzz_schedule::BackendError;
use serde::{Deserialize, Serialize};

use self::environment::Hardware;
pub(crate) use self::environment::set_up_xccl;
pub use self::environment::{variables_for, variables_for_emulator};
pub use self::settings::gpu_switches;
use crate::protocol::{Trouble, TroubleKind};
use crate::{Driver, Launcher, Options, Recipe, Session, Transport};

/// It includes building the shim.
const PROBE_TIME: Duration = Duration::from_secs(300);
/// On a GPU, a first message also builds kernels and opens the peer's memory.
const LAZY_SETUP: Duration = Duration::from_secs(3);
const FIRST_RELEASE_THAT_NEEDS_A_GPU: Release = Release([2022, 0, 0]);

/// Where buffers live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    /// One Level Zero GPU for each rank.
    Gpu,
    /// The SYCL CPU device, through the same code as a GPU.
    Cpu,
    /// Plain memory.
    Host,
}

/// The choice of a oneCCL, and of how to call it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OneCcl {
    /// The prefix of the install. Without one, [`Install::find`] looks for it.
    pub root: Option<PathBuf>,
    /// Without one: the user's `CCL_ATL_TRANSPORT`, or MPI under an MPI launcher, or OFI.
    pub transport: Option<Transport>,
    /// Where buffers live.
    pub device: Device,
    /// Call it as the XCCL backend of torch 2.x does, for this x: unbatched ops on a communicator
    /// for each pair, made at first use; a queue for each communicator; and, on a GPU, no event
    /// ever waited for.
    pub as_torch: Option<u32>,
}

/// What a rank is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Config {
    root: PathBuf,
    transport: Transport,
    device: Device,
    as_torch: Option<u32>,
}

/// How to build and run a C++ program of one's own as this backend's ranks would run.
#[derive(Clone, Debug)]
pub struct Standalone {
    install: Install,
    recipe: Recipe,
}

impl Device {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Cpu => "cpu",
            Self::Host => "host",
        }
    }

    fn kind(self) -> DeviceKind {
        match self {
            Self::Gpu => DeviceKind::Gpu,
            Self::Cpu => DeviceKind::Cpu,
            Self::Host => DeviceKind::Host,
        }
    }
}

impl OneCcl {
    /// The oneCCL that can be found, called directly.
    pub fn new(device: Device) -> Self {
        Self { root: None, transport: None, device, as_torch: None }
    }

    /// Finds the install.
    pub fn install(&self) -> Result<Install, BackendError> {
        Install::find(self.root.as_deref()).map_err(backend_error)
    }

    /// The way to run another program on this machine with this install, device and transport.
    pub fn standalone(&self) -> Result<Standalone, BackendError> {
        let (install, mut recipe) = (self.install()?, Recipe::default());
        environment::apply(
            &mut recipe,
            &install,
            self.hardware(),
            self.transport_under(None),
            true,
        );
        Ok(Standalone { install, recipe })
    }

    fn hardware(&self) -> Hardware {
        Hardware::of(self.device, false)
    }

    fn transport_under(&self, launcher: Option<&Launcher>) -> Transport {
        let users = std::env::var("CCL_ATL_TRANSPORT").ok();
        let users = [Transport::Ofi, Transport::Mpi]
            .into_iter()
            .find(|t| users.as_deref() == Some(t.name()));
        let launchers = launcher.filter(|launcher| launcher.is_mpi()).map(|_| Transport::Mpi);
        self.transport.or(users).or(launchers).unwrap_or(Transport::Ofi)
    }
}

impl Driver for OneCcl {
    fn name(&self) -> String {
        "oneccl".into()
    }

    fn profile(&self) -> String {
        if self.as_torch.is_some() { "xccl" } else { "oneccl" }.into()
    }

    fn prepare(&self, session: &Session, options: &Options) -> Result<Recipe, BackendError> {
        let (install, device) = (self.install()?, self.device);
        let transport = self.transport_under(options.launcher.as_ref());
        let is_local = options.listen.is_none();
        let mut recipe =
            Recipe::new([options.worker.as_path(), "worker".as_ref(), "oneccl".as_ref()]);
        environment::apply(&mut recipe, &install, self.hardware(), transport, is_local);
        if transport == Transport::Mpi && options.launcher.is_none() {
            recipe.launcher = Some(Launcher::hydra(find_mpiexec(&install)?));
        }
        let (root, as_torch) = (install.root().to_owned(), self.as_torch);
        let config = Config { root, transport, device, as_torch };
        recipe.config = serde_json::to_value(config)
            .map_err(|cause| BackendError::Failed(format!("cannot use this oneCCL: {cause}")))?;
        recipe.switches = settings::switches(device);
        recipe.settings = settings::variable_settings(device);
        recipe.queued = device != Device::Host;
        recipe.uses_host_memory = true;
        if device == Device::Gpu || as_torch.is_some() {
            recipe.lazy_setup = LAZY_SETUP;
        }
        if device != Device::Gpu && install.release() >= FIRST_RELEASE_THAT_NEEDS_A_GPU {
            recipe.caveat = Some(format!(
                "oneCCL {} is known to fail without a GPU; use 2021.16 or 2021.17",
                install.release()
            ));
        }
        let is_built = Shim::of(&install).map_err(backend_error)?.path().exists();
        if is_local && (device == Device::Gpu || !is_built) {
            let devices = probe(session, options, &recipe)?;
            recipe.max_ranks = (device == Device::Gpu).then_some(devices);
        }
        Ok(recipe)
    }
}

/// Builds the shim and counts the devices, in a process of its own.
fn probe(session: &Session, options: &Options, recipe: &Recipe) -> Result<u32, BackendError> {
    let mut command = Command::new(&options.worker);
    command.args(["worker", "oneccl-probe", &recipe.config.to_string()]);
    command.envs(&recipe.environment).env("TMPDIR", session.dir());
    session.ask("loading oneCCL", &mut command, PROBE_TIME)
}

/// The `mpiexec` of the Intel MPI that goes with `install`.
pub fn find_mpiexec(install: &Install) -> Result<PathBuf, BackendError> {
    let beside = install.mpi_root().unwrap_or(install.root().into()).join("bin/mpiexec.hydra");
    let found = Some(beside.clone()).filter(|mpiexec| mpiexec.exists());
    found.or_else(|| oneccl_sys::find_program("mpiexec.hydra")).ok_or_else(|| {
        BackendError::Missing(format!(
            "the MPI transport needs Intel MPI; install it with `pip install impi-rt`, or give \
             --launcher. Looked for {}, and on PATH",
            beside.display()
        ))
    })
}

impl Standalone {
    /// The install that it uses.
    pub fn install(&self) -> &Install {
        &self.install
    }

    /// The variables that the program needs on top of the user's, other than each rank's own.
    pub fn environment(&self) -> impl Iterator<Item = (&String, &OsString)> {
        self.recipe.environment.iter()
    }

    /// The command that builds `source` as `executable`.
    pub fn compile(&self, source: &Path, executable: &Path) -> Result<Command, BackendError> {
        let mut command = find_compiler().map_err(backend_error)?;
        command.arg("-o").args([executable, source]).args(self.install.compiler_arguments());
        Ok(command)
    }

    /// The command that runs `ranks` copies of `executable` under Intel's `mpiexec`.
    pub fn mpiexec(&self, ranks: u32, executable: &Path) -> Result<Command, BackendError> {
        let words = Launcher::hydra(find_mpiexec(&self.install)?).words(ranks);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(executable).envs(self.environment());
        Ok(command)
    }
}

impl From<oneccl_sys::Error> for Trouble {
    fn from(error: oneccl_sys::Error) -> Self {
        use oneccl_sys::Error;
        let (kind, message) = match error {
            Error::Missing(message) => (TroubleKind::Missing, message),
            Error::OutOfMemory => (TroubleKind::Refused, "a rank ran out of memory".into()),
            Error::Library(message) => (TroubleKind::Failed, format!("oneCCL failed: {message}")),
            other => (TroubleKind::Failed, other.to_string()),
        };
        Self { kind, message }
    }
}

fn backend_error(error: oneccl_sys::Error) -> BackendError {
    Trouble::from(error).into()
}
