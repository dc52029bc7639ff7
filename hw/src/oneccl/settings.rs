//! Settings that send oneCCL down another path: to try on a finding, or to vary in a campaign.

use std::env;

use oneccl_sys::Release;
use p2pfuzz_schedule::{Setting, Switch};

use super::Device;
use crate::Recipe;

/// Tried on each finding, as workarounds.
const ANY_DEVICE_SWITCHES: [(&str, &str); 2] = [("CCL_STRICT_ORDER", "1"), ("CCL_OP_SYNC", "1")];

/// `CCL_SYCL_PT2PT_ENABLE=0` and the `direct` algorithm are no workarounds, though a finding may
/// pass with them: on their path a group doesn't wait for its queue.
const GPU_SWITCHES: [(&str, &str); 2] =
    [("CCL_SYCL_PT2PT_READ", "1"), ("CCL_ZE_CACHE_OPEN_IPC_HANDLES", "0")];

/// A variable, and its valid values other than the default.
type Choices = (&'static str, &'static [&'static str]);

// The sources are those of oneCCL 2021.16.1: "manual" is doc/rst/source/env-variables.rst, and
// the headers and env.cpp are in src/common/env. Nothing here picks an interface or a host, or
// needs hardware that a box may lack. CCL_SEND and CCL_RECV are absent: one is invalid without
// the other. So is CCL_PRIORITY, which stalls an earlier op for long enough to pass for a hang.

const ANY_DEVICE_SETTINGS: &[Choices] = &[
    // The manual.
    ("CCL_ATL_SHM", &["1"]),
    ("CCL_ALLTOALL", &["naive", "scatter"]),
    ("CCL_ALLTOALLV", &["naive", "scatter"]),
    ("CCL_ALLGATHER", &["naive", "ring", "flat", "multi_bcast"]),
    ("CCL_BCAST", &["naive", "ring", "double_tree"]),
    // vars.hpp
    ("CCL_STRICT_ORDER", &["1"]),
    // Never varied, but a stored finding may need it.
    ("I_MPI_OFFLOAD_FAST_MEMCPY", &[]),
];

/// The manual advises against more than one worker for GPU buffers.
const NO_GPU_SETTINGS: &[Choices] = &[("CCL_WORKER_COUNT", &["2"])];

const GPU_SETTINGS: &[Choices] = &[
    // The manual.
    ("CCL_ENABLE_SYCL_KERNELS", &["0"]),
    ("CCL_ZE_CACHE_OPEN_IPC_HANDLES_THRESHOLD", &["100"]),
    ("CCL_ZE_CACHE_GET_IPC_HANDLES_THRESHOLD", &["100"]),
    ("CCL_ZE_IPC_EXCHANGE", &["sockets"]),
    // vars.hpp
    ("CCL_ZE_CACHE_OPEN_IPC_HANDLES", &["0"]),
    ("CCL_ZE_CACHE_GET_IPC_HANDLES", &["0"]),
    ("CCL_TOPO_P2P_ACCESS", &["0"]),
    // vars_experimental.hpp, with the defaults in env.cpp.
    ("CCL_SYCL_PT2PT_ENABLE", &["0"]),
    ("CCL_SYCL_PT2PT_READ", &["1"]),
    ("CCL_ZE_PT2PT_READ", &["0"]),
];

/// Whether `release` reads this variable. One that isn't known is taken to be recent.
fn is_read_by(name: &str, release: Option<Release>) -> bool {
    !name.starts_with("CCL_SYCL_PT2PT_") || release.is_none_or(|it| it >= Release([2021, 16, 0]))
}

/// Gives `recipe` the switches that aren't in force yet, and the settings that a campaign may vary.
pub(super) fn offer(recipe: &mut Recipe, device: Device, release: Option<Release>) {
    let for_gpus = GPU_SWITCHES.into_iter().filter(|_| device.is_gpu());
    recipe.switches = (for_gpus.chain(ANY_DEVICE_SWITCHES))
        .filter(|(name, _)| is_read_by(name, release))
        .filter(|(name, value)| env::var_os(name).is_none_or(|users| users != *value))
        .map(|(name, value)| Switch(vec![(name.into(), value.into())]))
        .collect();
    let own = if device.is_gpu() { GPU_SETTINGS } else { NO_GPU_SETTINGS };
    recipe.settings = (own.iter().chain(ANY_DEVICE_SETTINGS))
        .filter(|(name, _)| is_read_by(name, release))
        .map(|&(name, values)| Setting::new(name, values.iter().copied()))
        .collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_offered_only_the_variables_that_it_reads() {
        for (release, count) in [([2021, 15, 2], 0), ([2021, 16, 1], 3)] {
            let mut recipe = Recipe::default();
            offer(&mut recipe, Device::Gpu, Some(Release(release)));
            let offered = format!("{:?}{:?}", recipe.switches, recipe.settings);
            assert_eq!(offered.matches("CCL_SYCL_PT2PT_").count(), count, "{offered}");
        }
    }
}
