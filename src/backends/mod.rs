//! What reports and exported programs need to know of each library.
//!
//! To add a library, describe it as `oneccl.rs` does, and list it in [`LIBRARIES`]. Running schedules
//! on it is the job of `p2pfuzz-hw`.

mod oneccl;
mod promise;
mod setup;
pub(crate) mod shell;
mod torch;

use p2pfuzz_schedule::Device;

use crate::fuzz::finding::{Finding, Workaround};
pub(crate) use promise::{Basis, Batching, Promise};
pub(crate) use setup::is_set_at_launch;
pub use setup::{Commands, Language, Setup};

const LIBRARIES: [&Library; 5] =
    [&oneccl::ONECCL, &torch::XCCL, &torch::NCCL, &torch::GLOO, &torch::MPI];

/// A communication library, as one backend calls it.
pub(crate) struct Library {
    /// The name of that backend, if p2pfuzz has one.
    backend: Option<&'static str>,
    /// The profiles under which the simulator stands in for it.
    profiles: &'static [&'static str],
    /// Where its release is told, if it has one apart from torch's.
    pub release: Option<ReleaseSource>,
    /// What its reproducers are written in.
    pub language: Language,
    /// The type of torch device that it runs on, if it is called through torch.
    torch_device: Option<&'static str>,
    /// Where it makes a promise.
    pub basis: fn(Promise, Batching) -> Basis,
    /// What a user must know before relying on a workaround.
    pub advice: fn(&Finding, &Workaround) -> Option<&'static str>,
}

/// Where an environment tells a library's release.
pub(crate) struct ReleaseSource {
    /// The library, as its makers spell it.
    pub name: &'static str,
    /// The fact that holds its release.
    pub fact: &'static str,
    /// Without that: a part of its file's path.
    pub file: &'static str,
}

impl Library {
    /// The library that `finding` is about. `None` for a user's own backend.
    pub fn of(finding: &Finding) -> Option<&'static Self> {
        LIBRARIES.into_iter().find(|library| match finding.target.name.as_str() {
            "sim" => library.profiles.contains(&finding.profile.name),
            name => library.backend == Some(name),
        })
    }
}
