//! Turning the ranks' descriptions into what a report shows.

use std::collections::BTreeMap;
use std::path::Path;

use p2pfuzz_schedule::{Environment, Library, Rank};

use crate::process::printable;
use crate::protocol::Description;
use crate::{Launcher, packages, secrets};

/// The variables that steer the libraries under test.
pub(super) const SETTING_PREFIXES: [&str; 13] = [
    "CCL_",
    "NCCL_",
    "FI_",
    "I_MPI_",
    "ZE_",
    "TORCH_",
    "GLOO_",
    "SYCL_",
    "UR_",
    "ONEAPI_DEVICE_",
    "OCL_ICD_",
    "CUDA_VISIBLE_",
    "PYTORCH_",
];

/// How the file names of communication libraries, device runtimes and drivers begin.
const LIBRARY_PREFIXES: [&str; 18] = [
    "libccl",
    "libnccl",
    "librccl",
    "libgloo",
    "libmpi.",
    "libfabric",
    "libsycl.",
    "libur_",
    "libze_",
    "libintelocl",
    "libOpenCL",
    "libigdrcl",
    "libigdgmm",
    "libcuda.",
    "libcudart",
    "libtorch_cpu",
    "libtorch_cuda",
    "libtorch_xpu",
];

/// `descriptions` and `hosts` are by rank.
pub(super) fn assemble(
    descriptions: &[Description],
    hosts: &[String],
    launcher: Option<&Launcher>,
) -> Environment {
    let mut facts = merge(descriptions, |description| &description.facts);
    facts.insert("launcher".into(), launcher.map_or("none".into(), Launcher::to_string));
    let mut machines = hosts.to_vec();
    machines.sort();
    machines.dedup();
    facts.insert("machines".into(), machines.len().to_string());

    let device = |(description, rank): (&Description, Rank)| {
        Some(format!("rank {rank}: {}", printable(description.device.as_ref()?)))
    };
    let mut settings = merge(descriptions, |description| &description.settings);
    settings.retain(|name, _| SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    Environment {
        facts,
        devices: descriptions.iter().zip(0..).filter_map(device).collect(),
        libraries: libraries(descriptions),
        settings,
    }
}

/// One value for each name: the ranks' common one, or else all of theirs.
fn merge(
    descriptions: &[Description],
    table: impl Fn(&Description) -> &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (rank, description) in descriptions.iter().enumerate() {
        for (name, value) in table(description) {
            let shown = printable(&secrets::redact(name, value));
            by_name.entry(printable(name)).or_default().push((rank, shown));
        }
    }
    let one_value = |values: Vec<(usize, String)>| {
        if values.iter().all(|(_, value)| *value == values[0].1) {
            return values[0].1.clone();
        }
        let each: Vec<_> = values.iter().map(|(rank, v)| format!("{v} (rank {rank})")).collect();
        each.join(", ")
    };
    by_name.into_iter().map(|(name, values)| (name, one_value(values))).collect()
}

fn libraries(descriptions: &[Description]) -> Vec<Library> {
    let mut ranks_of = BTreeMap::<_, Vec<Rank>>::new();
    for (description, rank) in descriptions.iter().zip(0..) {
        for path in &description.libraries {
            let file = path.rsplit('/').next().unwrap_or(path);
            if LIBRARY_PREFIXES.iter().any(|p| file.starts_with(p)) || file.ends_with("-fi.so") {
                let reported = file.split(".so").next().and_then(|s| description.versions.get(s));
                let ranks = ranks_of.entry((path, reported)).or_default();
                ranks.extend((ranks.last() != Some(&rank)).then_some(rank));
            }
        }
    }
    let mut packages = packages::Index::default();
    let library = |((path, reported), ranks): ((&String, Option<&String>), _)| {
        let version = reported.cloned().or_else(|| packages.version_of(Path::new(path)));
        Library { path: printable(path), version: version.as_deref().map(printable), ranks }
    };
    ranks_of.into_iter().map(library).collect()
}
