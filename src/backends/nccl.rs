//! NVIDIA's NCCL, through torch.

use p2pfuzz_schedule::Environment;

use super::{Basis, Batching, Language, Library, Promise, Setup, oneccl, torch};

pub(super) const NCCL: Library = Library {
    backend: Some("torch:nccl"),
    profiles: &["nccl", "nccl-eager"],
    language: Language::Python,
    setup,
    basis,
    advice: |_, _| None,
};

/// Ranks that share a GPU each have their own value of this.
const HOST_ID: &str = "NCCL_HOSTID";

fn setup(environment: &Environment) -> Setup {
    let is_left_out = |name: &str| name == HOST_ID || oneccl::is_set_at_launch(name);
    let setup = Setup::with_settings(environment, is_left_out);
    Setup { shares_gpu: environment.settings.contains_key(HOST_ID), ..setup }
}

fn basis(promise: Promise, batching: Batching) -> Basis {
    match promise {
        Promise::Delivery | Promise::Bounds | Promise::Completion => Basis::Documented(
            "the documentation of `torch.distributed.isend` and `irecv`, and NCCL's User Guide, Point-to-point communication.",
        ),
        _ => torch::basis(promise, batching),
    }
}
