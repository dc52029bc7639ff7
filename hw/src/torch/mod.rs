//! The `torch:*` backends.

use std::path::PathBuf;

use p2pfuzz_schedule::BackendError;

use crate::{Driver, Options, Recipe, Session, Transport};

/// A backend of torch.distributed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TorchBackend {
    Xccl,
    Nccl,
    Gloo,
}

/// The choice of a torch, and of how to call it.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Torch {
    pub backend: TorchBackend,
    pub python: Option<PathBuf>,
    pub eager: bool,
    pub share_gpu: bool,
    pub transport: Option<Transport>,
}

impl Torch {
    /// The torch that can be found.
    pub fn new(backend: TorchBackend) -> Self {
        Self { backend, python: None, eager: false, share_gpu: false, transport: None }
    }
}

impl Driver for Torch {
    fn name(&self) -> String {
        format!("torch:{}", self.profile())
    }

    fn profile(&self) -> String {
        format!("{:?}", self.backend).to_lowercase()
    }

    fn prepare(&self, _: &Session, _: &Options) -> Result<Recipe, BackendError> {
        Err(BackendError::Failed("this backend is not built yet".into()))
    }
}
