//! Gloo, through torch.

use p2pfuzz_schedule::Environment;

use super::{Device, Language, Library, Setup, oneccl, torch};

pub(super) const GLOO: Library = Library {
    backend: Some("torch:gloo"),
    profiles: &["gloo"],
    language: Language::Python,
    setup,
    basis: torch::basis,
    advice: |_, _| None,
};

fn setup(environment: &Environment) -> Setup {
    // Intel's mpiexec may have started the ranks.
    let setup = Setup::with_settings(environment, oneccl::is_set_at_launch);
    Setup { device: Some(Device::Cpu), ..setup }
}
