//! Which backends make up a box, and what lies beneath each.

use std::path::{Path, PathBuf};

use p2pfuzz::finding::{Finding, Known};
use p2pfuzz::hw::Transport;
use p2pfuzz::hw::oneccl::Device;

use crate::cli::backend::BackendName::{Oneccl, TorchGloo, TorchXccl};
use crate::cli::backend::{BackendArgs, BackendName};
use crate::cli::exit::Error;

/// The oldest torch with XCCL that is supported, for a replay that knows no other.
const DEFAULT_TORCH_MINOR: u32 = 9;

/// One backend under one transport.
pub struct Layer {
    pub backend: BackendArgs,
    /// Whether a box may lack it, as it may lack MPI.
    pub is_optional: bool,
}

/// The layers that the options ask for, in the order in which they are tried.
pub fn choose(given: &BackendArgs) -> Result<Vec<Layer>, Error> {
    let backends = match (given.backend, given.device) {
        (None | Some(TorchXccl), None | Some(Device::Gpu)) => vec![torch(TorchXccl, given)],
        (Some(_), _) => vec![given.clone()],
        (None, Some(_)) => {
            vec![BackendArgs { transport: None, ..torch(TorchGloo, given) }, oneccl(given)]
        }
    };
    backends.iter().try_for_each(BackendArgs::check)?;
    Ok(backends.into_iter().flat_map(under_each_transport).collect())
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

/// A launcher of the user's decides the transport, as it does for their own programs.
fn under_each_transport(backend: BackendArgs) -> Vec<Layer> {
    let has_transports = matches!(backend.backend, Some(Oneccl | TorchXccl));
    if !has_transports || backend.transport.is_some() || backend.launcher.is_some() {
        return vec![Layer { backend, is_optional: false }];
    }
    let under = |transport| Layer {
        backend: BackendArgs { transport: Some(transport), ..backend.clone() },
        is_optional: transport == Transport::Mpi,
    };
    vec![under(Transport::Ofi), under(Transport::Mpi)]
}

impl Layer {
    pub fn name(&self) -> String {
        let name = self.backend.target().name;
        match self.backend.transport {
            Some(transport) => format!("{name} over {}", transport.name()),
            None => name,
        }
    }

    /// Whether its ranks take Intel GPUs of this machine.
    pub fn needs_xpus(&self) -> bool {
        let BackendArgs { backend, device, listen, .. } = &self.backend;
        let on_gpu = device.is_none_or(|device| device == Device::Gpu);
        matches!(backend, Some(TorchXccl | Oneccl)) && on_gpu && listen.is_none()
    }

    /// Whether its messages travel through oneCCL without this tool calling that itself.
    pub fn is_above_oneccl(&self) -> bool {
        self.backend.backend == Some(TorchXccl)
    }

    /// Whether an earlier finding may have been made on this layer.
    pub fn may_own(&self, known: &Known) -> bool {
        let theirs = BackendArgs::parse_words(&known.arguments).unwrap_or_default();
        let transports = theirs.transport.zip(self.backend.transport);
        theirs.backend.is_none_or(|name| Some(name) == self.backend.backend)
            && transports.is_none_or(|(theirs, ours)| theirs == ours)
    }

    /// The oneCCL on which to replay `finding`, called as torch calls it. With `--backend`, only
    /// the backends that use oneCCL have one.
    pub fn direct(&self, given: &BackendArgs, finding: &Finding) -> Option<BackendArgs> {
        if !matches!(given.backend, None | Some(Oneccl | TorchXccl)) {
            return None;
        }
        let environment = &finding.environment;
        let torch = environment.facts.get("torch").and_then(|version| {
            BackendArgs::parse_words(&[format!("--as-torch={version}")]).ok()?.as_torch
        });
        let mapped = environment.libraries.iter().find_map(|library| ccl_root_of(&library.path));
        Some(BackendArgs {
            ccl_root: given.ccl_root.clone().or(mapped),
            transport: self.backend.transport.or(given.transport),
            as_torch: given.as_torch.or(torch).or(Some(DEFAULT_TORCH_MINOR)),
            ..oneccl(given)
        })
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
    use super::*;

    fn layers(words: &str) -> Vec<Layer> {
        let words = shlex::split(words).unwrap();
        choose(&BackendArgs::parse_words(&words).unwrap()).unwrap()
    }

    #[test]
    fn the_options_choose_the_layers() {
        for (words, expected, needs_xpus) in [
            ("", "torch:xccl over ofi; torch:xccl over mpi", true),
            ("--ccl-root /ccl --transport mpi", "torch:xccl over mpi", true),
            ("--launcher 'mpirun -n 4'", "torch:xccl", true),
            ("--launcher srun --listen node0", "torch:xccl", false),
            ("--backend oneccl", "oneccl over ofi; oneccl over mpi", true),
            ("--device cpu --python py", "torch:gloo; oneccl over ofi; oneccl over mpi", false),
            ("--device host --transport ofi", "torch:gloo; oneccl over ofi", false),
            ("--backend torch:nccl --share-gpu", "torch:nccl", false),
        ] {
            let layers = layers(words);
            assert_eq!(layers.iter().map(Layer::name).collect::<Vec<_>>().join("; "), expected);
            assert_eq!(layers.iter().any(Layer::needs_xpus), needs_xpus, "{words}");
        }
    }

    #[test]
    fn a_mapped_library_gives_its_prefix() {
        assert_eq!(ccl_root_of("/venv/lib/libccl.so.1.0"), Some("/venv".into()));
        assert_eq!(ccl_root_of("/venv/lib/libccl_legacy.so"), None);
    }
}
