//! Which backends make up a box, and what lies beneath each.

use std::path::{Path, PathBuf};

use p2pfuzz_hw::Transport;
use p2pfuzz_schedule::{Backend, Device, TorchRelease};

use crate::Campaign;
use crate::cli::backend::BackendName::{Oneccl, TorchGloo, TorchXccl};
use crate::cli::backend::{BackendArgs, BackendName};
use crate::cli::campaign::{CampaignArgs, Conducted, conduct};
use crate::cli::exit::Error;
use crate::cli::replay::stack;
use crate::fuzz::finding::{Finding, Known};
use crate::qualify::{Layer, LayerError, Qualification, Searched};

/// A layer, as options choose it.
pub struct ChosenLayer<'a> {
    backend: BackendArgs,
    is_optional: bool,
    /// The options as the user gave them.
    given: &'a BackendArgs,
    campaign: &'a CampaignArgs,
}

/// The layers that the options ask for, in the order in which they are tried.
pub fn choose<'a>(
    given: &'a BackendArgs,
    campaign: &'a CampaignArgs,
) -> Result<Vec<ChosenLayer<'a>>, Error> {
    let backends = match (given.backend, given.device) {
        (None | Some(TorchXccl), None | Some(Device::Gpu)) => vec![torch(TorchXccl, given)],
        (None | Some(Oneccl), Some(Device::Emulated)) => vec![in_place_of_torch(given)],
        (Some(_), _) => vec![given.clone()],
        (None, Some(_)) => {
            vec![BackendArgs { transport: None, ..torch(TorchGloo, given) }, oneccl(given)]
        }
    };
    backends.iter().try_for_each(BackendArgs::check)?;
    let layer = |(backend, is_optional)| ChosenLayer { backend, is_optional, given, campaign };
    Ok(backends.into_iter().flat_map(under_each_transport).map(layer).collect())
}

fn torch(name: BackendName, given: &BackendArgs) -> BackendArgs {
    BackendArgs {
        backend: Some(name),
        ccl_root: None,
        device: None,
        as_torch: None,
        ..given.clone()
    }
}

fn oneccl(given: &BackendArgs) -> BackendArgs {
    BackendArgs { backend: Some(Oneccl), python: None, eager: false, ..given.clone() }
}

/// torch can't run on the emulator, so oneCCL is called as a torch that goes with it would.
fn in_place_of_torch(given: &BackendArgs) -> BackendArgs {
    let of_install =
        || given.oneccl().install().ok().map(|it| TorchRelease::for_oneccl(it.release().0[0]));
    let as_torch = given.as_torch.or_else(of_install).or(Some(TorchRelease::OLDEST));
    BackendArgs { as_torch, ..oneccl(given) }
}

/// Each with whether it is optional. A launcher of the user's decides the transport, as it does
/// for their own programs.
fn under_each_transport(backend: BackendArgs) -> Vec<(BackendArgs, bool)> {
    let has_transports = matches!(backend.backend, Some(Oneccl | TorchXccl));
    if !has_transports || backend.transport.is_some() || backend.launcher.is_some() {
        return vec![(backend, false)];
    }
    let under = |transport| BackendArgs { transport: Some(transport), ..backend.clone() };
    vec![(under(Transport::Ofi), false), (under(Transport::Mpi), true)]
}

impl ChosenLayer<'_> {
    /// Whether its ranks take Intel GPUs of this machine, real or emulated.
    pub fn needs_xpus(&self) -> bool {
        self.backend.is_emulated() || (self.is_on_real_xpus() && self.backend.listen.is_none())
    }

    /// The command that records which of the earlier findings this layer shows to be fixed.
    pub fn update_advice(&self, known: &[Known], qualification: &Qualification) -> String {
        let is_fixed = |known: &&Known| {
            stack::is_own(known, &self.backend) && qualification.seems_fixed(known, &self.name())
        };
        stack::update_advice(&Vec::from_iter(known.iter().filter(is_fixed)), &self.backend)
    }

    fn is_on_real_xpus(&self) -> bool {
        let on_gpu = matches!(self.backend.device, None | Some(Device::Gpu));
        on_gpu && matches!(self.backend.backend, Some(TorchXccl | Oneccl))
    }

    /// With `--backend`, only the backends that use oneCCL are replayed on it.
    fn replay_options(&self, finding: &Finding) -> Option<BackendArgs> {
        let given = self.given;
        let is_the_replay = self.backend.as_torch.is_some();
        if is_the_replay || !matches!(given.backend, None | Some(Oneccl | TorchXccl)) {
            return None;
        }
        let environment = &finding.environment;
        let torch = environment.facts.other.get("torch").and_then(|version| version.parse().ok());
        let mapped = environment.libraries.iter().find_map(|library| ccl_root_of(&library.path));
        Some(BackendArgs {
            ccl_root: given.ccl_root.clone().or(mapped),
            transport: self.backend.transport.or(given.transport),
            as_torch: given.as_torch.or(torch).or(Some(TorchRelease::OLDEST)),
            ..oneccl(given)
        })
    }
}

impl Layer for ChosenLayer<'_> {
    fn name(&self) -> String {
        let name = self.backend.target().name;
        match self.backend.transport {
            Some(transport) => format!("{name} over {}", transport.name()),
            None => name,
        }
    }

    fn is_optional(&self) -> bool {
        self.is_optional
    }

    fn is_above_oneccl(&self) -> bool {
        self.backend.backend == Some(TorchXccl)
    }

    fn may_own(&self, known: &Known) -> bool {
        let theirs = BackendArgs::parse_words(&known.arguments).unwrap_or_default();
        theirs.backend.is_none_or(|name| Some(name) == self.backend.backend)
    }

    fn open(&self) -> Result<Box<dyn Backend + Send>, LayerError> {
        Ok(self.backend.open()?)
    }

    fn open_replay(
        &self,
        finding: &Finding,
    ) -> Option<Result<Box<dyn Backend + Send>, LayerError>> {
        Some(self.replay_options(finding)?.open().map_err(Into::into))
    }

    fn search(&self, campaign: &Campaign) -> Result<Searched, LayerError> {
        let Conducted { summary, saved, error } =
            conduct(campaign, &self.backend, self.campaign.jobs, &self.campaign.out)?;
        Ok(Searched { summary, saved, error: error.map(Into::into) })
    }
}

impl From<Error> for LayerError {
    fn from(error: Error) -> Self {
        match error {
            Error::Backend(cause) => cause.into(),
            Error::Usage(_) | Error::Invalid(_) | Error::Load(_) => {
                Self::BadInput(error.to_string())
            }
            Error::Tester(what) => Self::Failed(what),
        }
    }
}

impl From<LayerError> for Error {
    fn from(error: LayerError) -> Self {
        match error {
            LayerError::BadInput(what) => Self::Usage(what),
            LayerError::Missing(what) | LayerError::Failed(what) => Self::Tester(what),
        }
    }
}

/// The prefix of a oneCCL, given the file `PREFIX/lib/libccl.so.*`.
fn ccl_root_of(library: &str) -> Option<PathBuf> {
    let library = Path::new(library);
    let is_oneccl = library.file_name()?.to_str()?.starts_with("libccl.so");
    let lib = library.ancestors().find(|dir| dir.ends_with("lib")).filter(|_| is_oneccl)?;
    lib.parent().map(Into::into)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        backend: BackendArgs,
        #[command(flatten)]
        campaign: CampaignArgs,
    }

    #[test]
    fn the_options_choose_the_layers() {
        for (words, expected, needs_xpus) in [
            ("", "torch:xccl over ofi; torch:xccl over mpi", true),
            ("--ccl-root /ccl --transport mpi", "torch:xccl over mpi", true),
            ("--launcher 'mpirun -n 4'", "torch:xccl", true),
            ("--launcher srun --listen node0", "torch:xccl", false),
            ("--backend oneccl", "oneccl over ofi; oneccl over mpi", true),
            ("--device emulated --gpus 2", "oneccl over ofi; oneccl over mpi", true),
            ("--device cpu --python py", "torch:gloo; oneccl over ofi; oneccl over mpi", false),
            ("--device host --transport ofi", "torch:gloo; oneccl over ofi", false),
            ("--backend torch:nccl --share-gpu", "torch:nccl", false),
        ] {
            let command = Command::parse_from(shlex::split(&format!("hw-fuzz {words}")).unwrap());
            let layers = choose(&command.backend, &command.campaign).unwrap();
            assert_eq!(layers.iter().map(Layer::name).collect::<Vec<_>>().join("; "), expected);
            assert_eq!(layers.iter().any(ChosenLayer::needs_xpus), needs_xpus, "{words}");
        }
    }

    #[test]
    fn a_mapped_library_gives_its_prefix() {
        assert_eq!(ccl_root_of("/venv/lib/libccl.so.1.0"), Some("/venv".into()));
        assert_eq!(ccl_root_of("/venv/lib/libccl_legacy.so"), None);
    }
}
