//! Finding a Python, and asking what its torch can do.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use oneccl_sys::Release;
use p2pfuzz_schedule::{BackendError, TorchRelease};
use serde::{Deserialize, Serialize};

use super::{TorchBackend, worker};
use crate::protocol::ANSWER_LABEL;
use crate::{Options, Session};

/// Where `just hw-setup` puts a CPU torch.
const SET_UP_PYTHON: &str = ".hw/torch/bin/python";
/// A first import of a GPU build from a network disk can take minutes.
const PROBE_TIME: Duration = Duration::from_secs(300);

/// What one Python has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The interpreter as it was named, which may be a script that sets up its environment.
    #[serde(skip_deserializing)]
    pub python: PathBuf,
    /// Its release.
    pub python_version: String,
    /// Its `sys.prefix`, under which pip puts oneCCL and Intel MPI.
    pub prefix: PathBuf,
    /// The release of its torch, if that can be imported.
    pub torch_version: Option<String>,
    /// Whether that torch, if it has NCCL, still has the implementation that releases before 2.15 use.
    pub has_legacy_nccl: bool,
    /// The release of the oneCCL that pip has put beside it.
    pub oneccl_version: Option<String>,
    /// The backends that torch was built with. A torch that is too old has none.
    pub backends: Vec<TorchBackend>,
    /// The names of the GPUs that NCCL can use.
    pub cuda_devices: Vec<String>,
    /// The names of the GPUs that XCCL can use.
    pub xpu_devices: Vec<String>,
    /// For each backend that can't run, what is missing and, on a second line, the remedy.
    pub obstacles: BTreeMap<TorchBackend, String>,
}

impl Probe {
    pub(super) fn torch_release(&self) -> Option<TorchRelease> {
        self.torch_version.as_ref()?.parse().ok()
    }

    pub(super) fn oneccl_release(&self) -> Option<Release> {
        let mut numbers = self.oneccl_version.as_ref()?.split('.').map_while(|it| it.parse().ok());
        Some(Release([numbers.next()?, numbers.next()?, numbers.next().unwrap_or(0)]))
    }

    /// The names of the GPUs that `backend` can use.
    pub fn devices(&self, backend: TorchBackend) -> &[String] {
        match backend {
            TorchBackend::Xccl => &self.xpu_devices,
            TorchBackend::Nccl => &self.cuda_devices,
            TorchBackend::Gloo => &[],
        }
    }
}

/// The interpreters to try, in order: the `chosen` one alone, or else the one that `just hw-setup`
/// left in the working directory or above the worker's executable, and then `python3`.
pub fn pythons(chosen: Option<&Path>, options: &Options) -> Vec<PathBuf> {
    if let Some(chosen) = chosen {
        return vec![chosen.to_owned()];
    }
    let folders = env::current_dir().into_iter().chain(options.worker.ancestors().map(Into::into));
    let set_up =
        folders.map(|folder| folder.join(SET_UP_PYTHON)).find(|path| locate(path).is_some());
    set_up.into_iter().chain(["python3".into()]).collect()
}

/// Asks `python` about its torch and the GPUs, in a process of its own.
pub fn probe(session: &Session, python: &Path) -> Result<Probe, BackendError> {
    let python = require(python)?;
    let words = worker::command(&python, &["probe", ANSWER_LABEL]);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env(worker::SOURCE_VAR, worker::source());
    let who = format!("asked about its torch, {}", python.display());
    match session.ask(&who, &mut command, PROBE_TIME) {
        Ok(probe) => Ok(Probe { python, ..probe }),
        Err(BackendError::Failed(how)) => {
            Err(BackendError::Missing(format!("{how}\nname a Python with torch with --python")))
        }
        Err(error) => Err(error),
    }
}

/// The first of [`pythons`], without starting it.
pub(super) fn first_present(
    chosen: Option<&Path>,
    options: &Options,
) -> Result<PathBuf, BackendError> {
    let python = pythons(chosen, options).swap_remove(0);
    // Other machines may have a Python that this one lacks.
    if options.listen.is_some() { Ok(locate(&python).unwrap_or(python)) } else { require(&python) }
}

fn require(python: &Path) -> Result<PathBuf, BackendError> {
    locate(python).ok_or_else(|| {
        BackendError::Missing(format!(
            "there is no Python at `{}`\n\
             name one that has torch with --python, or run `just hw-setup` for a CPU torch",
            python.display()
        ))
    })
}

/// The absolute path of a program. Links stay, since they are what makes a virtual environment.
fn locate(program: &Path) -> Option<PathBuf> {
    std::path::absolute(oneccl_sys::find_program(program.to_str()?)?).ok()
}
