//! The options that choose a backend.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum};
use p2pfuzz_hw::oneccl::{Device, OneCcl};
use p2pfuzz_hw::torch::{Torch, TorchBackend};
use p2pfuzz_hw::{Launcher, Options, Supervisor, Transport, emulator};
use p2pfuzz_schedule::{Backend, TorchRelease};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::fault::Fault;
use p2pfuzz_sim::machine::Simulator;

use super::emulate::EmulatorArgs;
use super::exit::Error;
use super::interrupt;
use crate::fuzz::finding::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum BackendName {
    /// The simulator
    Sim,
    /// Intel's oneCCL, called directly
    Oneccl,
    /// torch.distributed on Intel GPUs
    #[value(name = "torch:xccl")]
    TorchXccl,
    /// torch.distributed on NVIDIA GPUs
    #[value(name = "torch:nccl")]
    TorchNccl,
    /// torch.distributed on the CPU
    #[value(name = "torch:gloo")]
    TorchGloo,
}

use BackendName::{Oneccl, Sim, TorchGloo, TorchNccl, TorchXccl};

const TORCH: &[BackendName] = &[TorchXccl, TorchNccl, TorchGloo];
const REAL: &[BackendName] = &[Oneccl, TorchXccl, TorchNccl, TorchGloo];
const HEADING: &str = "Backend";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct BackendArgs {
    /// What runs the schedules
    #[arg(long, value_name = "B", ignore_case = true, help_heading = HEADING)]
    pub backend: Option<BackendName>,

    /// sim: the rules that it follows [default: xccl]
    #[arg(long, value_name = "P", value_parser = Profile::named, help_heading = HEADING)]
    pub profile: Option<&'static Profile>,

    /// sim: a bug to inject, by its name in `p2pfuzz faults` or as 'zeros if batched'; repeatable
    #[arg(long = "fault", value_name = "FAULT", value_parser = NamedFault::parse, help_heading = HEADING)]
    pub faults: Vec<NamedFault>,

    /// oneccl: the prefix of the install [default: CCL_ROOT, .hw/oneccl, Python's, oneAPI's]
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    pub ccl_root: Option<PathBuf>,

    /// oneccl, torch:xccl: how ranks reach each other [default: ofi, but mpi under mpiexec]
    #[arg(long, value_name = "T", value_parser = one_of(&Transport::ALL, Transport::name), help_heading = HEADING)]
    pub transport: Option<Transport>,

    /// oneccl: where buffers live: on Level Zero GPUs, on emulated Arc Pro B60s, on the SYCL CPU
    /// device, or in plain memory [default: gpu]
    #[arg(long, value_name = "D", value_parser = one_of(&Device::ALL, Device::name), help_heading = HEADING)]
    pub device: Option<Device>,

    /// oneccl: call it as torch's XCCL does, that of 2.9 unless another version is given
    #[arg(long, value_name = "VERSION", num_args = 0..=1, require_equals = true, default_missing_value = "2.9", help_heading = HEADING)]
    pub as_torch: Option<TorchRelease>,

    /// torch: the Python that has torch
    #[arg(long, value_name = "PATH", help_heading = HEADING)]
    pub python: Option<PathBuf>,

    /// torch:nccl: make communicators at the start (`device_id`), not at their first use
    #[arg(long, help_heading = HEADING)]
    pub eager: bool,

    /// torch:nccl: let several ranks use one GPU, over NCCL's socket transport
    #[arg(long, help_heading = HEADING)]
    pub share_gpu: bool,

    /// Start the ranks with this, such as 'mpiexec -n {ranks}' or 'torchrun --nproc-per-node 4'
    #[arg(long, value_name = "COMMAND", help_heading = HEADING)]
    pub launcher: Option<Launcher>,

    /// An address of this machine for the launcher's ranks on other machines to connect to
    /// [default: a private local socket]
    #[arg(long, value_name = "HOST[:PORT]", requires = "launcher", help_heading = HEADING)]
    pub listen: Option<String>,

    #[command(flatten)]
    pub emulator: EmulatorArgs,
}

/// A fault with the words that it was given in, which may be its name in the catalogue.
#[derive(Clone, Debug)]
pub struct NamedFault {
    pub text: String,
    pub fault: Fault,
}

impl NamedFault {
    fn parse(text: &str) -> Result<Self, p2pfuzz_schedule::Invalid> {
        Ok(Self { text: text.into(), fault: text.parse()? })
    }
}

impl BackendName {
    pub fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }
}

impl BackendArgs {
    /// The options in `words`, such as those of a [`Target`].
    pub fn parse_words(words: &[impl AsRef<str>]) -> Result<Self, Error> {
        #[derive(Parser)]
        #[command(no_binary_name = true)]
        struct Words {
            #[command(flatten)]
            args: BackendArgs,
        }
        let parsed = Words::try_parse_from(words.iter().map(AsRef::as_ref));
        parsed.map(|words| words.args).map_err(|error| Error::Usage(error.to_string()))
    }

    /// The backend. It starts nothing until it is used.
    pub fn open(&self) -> Result<Box<dyn Backend + Send>, Error> {
        self.check()?;
        let torch_backend = match self.backend {
            None => {
                return Err(Error::Usage(format!(
                    "choose a backend: --backend {}",
                    list(BackendName::value_variants())
                )));
            }
            Some(Sim) => {
                let faults = self.faults.iter().map(|named| named.fault.clone()).collect();
                return Ok(Box::new(Simulator::new(self.profile.unwrap_or(Profile::XCCL), faults)));
            }
            Some(Oneccl) => return Ok(Box::new(Supervisor::new(self.oneccl(), self.options()?))),
            Some(TorchXccl) => TorchBackend::Xccl,
            Some(TorchNccl) => TorchBackend::Nccl,
            Some(TorchGloo) => TorchBackend::Gloo,
        };
        let mut torch = Torch::new(torch_backend);
        (torch.python, torch.transport) = (self.python.clone(), self.transport);
        (torch.eager, torch.share_gpu) = (self.eager, self.share_gpu);
        Ok(Box::new(Supervisor::new(torch, self.options()?)))
    }

    /// Refuses an option that the backend doesn't take. Only `--profile` needs no backend.
    pub fn check(&self) -> Result<(), Error> {
        let asks_for_emulator = self.device == Some(Device::Emulated);
        if let Some(flag) = self.emulator.given().filter(|_| !asks_for_emulator) {
            return Err(Error::Usage(format!("{flag} is for --backend oneccl --device emulated")));
        }
        if asks_for_emulator && self.listen.is_some() {
            return Err(Error::Usage("--device emulated is for one machine, not --listen".into()));
        }
        let is_for_another = |given: &Given| match self.backend {
            Some(backend) => !given.backends.contains(&backend),
            None => given.flag != "--profile",
        };
        let Some(Given { flag, backends, .. }) = self.given().into_iter().find(is_for_another)
        else {
            return Ok(());
        };
        let not =
            self.backend.map(|backend| format!(", not {}", backend.name())).unwrap_or_default();
        Err(Error::Usage(format!("{flag} is for --backend {}{not}", list(backends))))
    }

    /// The oneCCL that these options choose.
    pub fn oneccl(&self) -> OneCcl {
        OneCcl {
            root: self.ccl_root.clone(),
            transport: self.transport,
            device: self.device.unwrap_or(Device::Gpu),
            as_torch: self.as_torch,
            emulator: self.emulator.options(),
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.emulator().is_some()
    }

    /// The emulated GPUs that these options choose, or that `p2pfuzz emulate` has put in place of real ones.
    pub fn emulator(&self) -> Option<emulator::Options> {
        match (self.backend, self.device.unwrap_or(Device::Gpu)) {
            (_, Device::Emulated) => Some(self.emulator.options()),
            (None | Some(Oneccl | TorchXccl), Device::Gpu) => emulator::Options::in_force(),
            _ => None,
        }
    }

    /// How a real backend starts its ranks.
    pub fn options(&self) -> Result<Options, Error> {
        let worker = std::env::current_exe()
            .map_err(|cause| Error::Tester(format!("cannot find this program's file: {cause}")))?;
        let mut options = Options::new(worker);
        (options.launcher, options.listen) = (self.launcher.clone(), self.listen.clone());
        options.interrupt = interrupt::flag();
        Ok(options)
    }

    /// The backend as reports name it, with words that choose it again from any folder.
    pub fn target(&self) -> Target {
        let name = self.backend.unwrap_or(Sim).name();
        let given = self.given().into_iter().flat_map(|given| given.words);
        let arguments = ["--backend".into(), name.clone()].into_iter().chain(given).collect();
        Target { name, arguments, simulated: self.backend.is_none_or(|backend| backend == Sim) }
    }

    /// The options that were given, but for `--backend`.
    pub fn given(&self) -> Vec<Given> {
        let python = |path: &PathBuf| match path.components().count() {
            1 => path.display().to_string(),
            _ => absolute(path),
        };
        let torch_version = |release| format!("--as-torch={release}");
        let options = [
            Given::values("--profile", &[Sim], self.profile),
            Given::values("--fault", &[Sim], self.faults.iter().map(|named| &named.text)),
            Given::values("--ccl-root", &[Oneccl], self.ccl_root.as_deref().map(absolute)),
            Given::values("--device", &[Oneccl], self.device.map(Device::name)),
            Given { flag: "--device emulated", backends: &[Oneccl], words: self.emulator.words() },
            Given::values("--transport", &[Oneccl, TorchXccl], self.transport.map(Transport::name)),
            Given {
                flag: "--as-torch",
                backends: &[Oneccl],
                words: self.as_torch.map(torch_version).into_iter().collect(),
            },
            Given::values("--python", TORCH, self.python.as_ref().map(python)),
            Given::flag("--eager", &[TorchNccl], self.eager),
            Given::flag("--share-gpu", &[TorchNccl], self.share_gpu),
            Given::values("--launcher", REAL, self.launcher.as_ref()),
            Given::values("--listen", REAL, self.listen.as_ref()),
        ];
        options.into_iter().filter(|given| !given.words.is_empty()).collect()
    }
}

/// One option, the backends that take it, and its words on the command line.
pub struct Given {
    pub flag: &'static str,
    pub backends: &'static [BackendName],
    pub words: Vec<String>,
}

impl Given {
    fn values(
        flag: &'static str,
        backends: &'static [BackendName],
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        let words = values.into_iter().flat_map(|value| [flag.into(), value.to_string()]).collect();
        Self { flag, backends, words }
    }

    fn flag(flag: &'static str, backends: &'static [BackendName], is_set: bool) -> Self {
        Self { flag, backends, words: is_set.then(|| flag.into()).into_iter().collect() }
    }
}

fn list(backends: &[BackendName]) -> String {
    backends.iter().map(|backend| backend.name()).collect::<Vec<_>>().join("|")
}

fn absolute(path: &Path) -> String {
    std::path::absolute(path).as_deref().unwrap_or(path).display().to_string()
}

pub fn one_of<T: Copy + Send + Sync>(
    values: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(values.iter().map(|&value| name(value))).map(move |chosen| {
        *values
            .iter()
            .find(|&&value| name(value).eq_ignore_ascii_case(&chosen))
            .expect("clap has checked it")
    })
}
