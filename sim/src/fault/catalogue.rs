//! The known defects of released backends.

use std::fmt;

use super::Fault;
use crate::Profile;

/// How well a defect is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    /// It was seen with the real library.
    Measured,
    /// It was read in the library's source.
    Read,
    /// Someone reported it. The model gives the symptom, and says nothing of the cause.
    Reported,
}

impl fmt::Display for Known {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Measured => "measured",
            Self::Read => "read",
            Self::Reported => "reported",
        })
    }
}

/// A known defect of a released backend.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Defect {
    /// Its name, which `--fault` takes.
    pub name: &'static str,
    /// What it does, in one sentence.
    pub behaviour: &'static str,
    /// The fault that models it, as text.
    pub model: &'static str,
    /// Where it is known from.
    pub source: &'static str,
    /// The library and the releases that have it.
    pub releases: &'static str,
    /// How well it is known.
    pub known: Known,
    /// The names of the profiles whose backend has it.
    pub profiles: &'static [&'static str],
    /// How to avoid it, as advice that starts in lower case.
    pub way_around: &'static str,
}

impl Defect {
    /// The entry with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        CATALOGUE.iter().find(|defect| defect.name.eq_ignore_ascii_case(name))
    }

    /// The fault that models it.
    pub fn fault(&self) -> Fault {
        self.model.parse().expect("the catalogue's models are well formed")
    }

    /// Whether the backend of `profile` has it.
    pub fn affects(&self, profile: &Profile) -> bool {
        self.profiles.contains(&profile.name)
    }
}

/// Every known defect.
pub fn catalogue() -> &'static [Defect] {
    CATALOGUE
}

const NCCL: &[&str] = &["nccl", "nccl-eager"];
const ONECCL_AND_XCCL: &[&str] = &["xccl", "oneccl"];

const CATALOGUE: &[Defect] = &[
    Defect {
        name: "b60-batch-corruption",
        behaviour: "Batched receives hold zeros or garbage; unbatched ones are right",
        model: "zeros if recv.batched",
        source: "intel/torch-xpu-ops#3022",
        releases: "XCCL with oneCCL 2021.15.6 or 2021.16.1, on Arc Pro B60",
        known: Known::Reported,
        profiles: &["xccl"],
        way_around: "post each op unbatched, with `isend` and `irecv`",
    },
    Defect {
        name: "oneccl-serial-group",
        behaviour: "A group runs in list order and a receive blocks",
        model: "serial-recv if recv.not-last",
        source: "runs on a CPU; meta-pytorch/torchcomms#2885",
        releases: "oneCCL 2021.15.2 to 2021.17.2, OFI transport",
        known: Known::Measured,
        profiles: ONECCL_AND_XCCL,
        way_around: "list a batch's sends before its receives",
    },
    Defect {
        name: "oneccl-group-waits-last",
        behaviour: "Only a group's last op is waited for; earlier receives land late",
        model: "late if recv.not-last",
        source: "runs on a CPU",
        releases: "oneCCL 2021.15.2 to 2021.17.2, MPI transport",
        known: Known::Measured,
        profiles: &["oneccl"],
        way_around: "post receives unbatched, or one to a batch and listed last",
    },
    Defect {
        name: "oneccl-reorder",
        behaviour: "With three ops in flight on a rank, two on one channel trade places",
        model: "swap if in-flight>=3",
        source: "runs on a CPU",
        releases: "oneCCL 2021.15.2 to 2021.17.2, MPI transport",
        known: Known::Measured,
        profiles: &["oneccl"],
        way_around: "set CCL_STRICT_ORDER=1",
    },
    Defect {
        name: "oneccl-group-skips-queue",
        behaviour: "A group starts before earlier work on its in-order queue, such as a large fill, ends",
        model: "garbage if batched, bytes>=16MiB",
        source: "runs on a CPU",
        releases: "oneCCL 2021.16.1, on the SYCL CPU device",
        known: Known::Measured,
        profiles: &["oneccl"],
        way_around: "wait for the queue before the group, or post unbatched",
    },
    Defect {
        name: "oneccl-lost-ack",
        behaviour: "A grouped send is done before the peer has read it",
        model: "early-send if send.batched",
        source: "oneCCL's source",
        releases: "oneCCL 2021.16, GPU path",
        known: Known::Read,
        profiles: ONECCL_AND_XCCL,
        way_around: "send unbatched, or leave the buffer alone until the peer has answered",
    },
    Defect {
        name: "oneccl-flag-wrap",
        behaviour: "After 4,096 steps to a peer, an old message passes for new",
        model: "stale if nth>4096",
        source: "oneCCL's source",
        releases: "oneCCL 2021.15.4, Arc low-latency path",
        known: Known::Read,
        profiles: ONECCL_AND_XCCL,
        way_around: "use another release of oneCCL",
    },
    Defect {
        name: "oneccl-stale-mapping",
        behaviour: "A cached mapping outlives a freed buffer",
        model: "hang if reused",
        source: "uxlfoundation/oneCCL#212",
        releases: "oneCCL 2021.17.2, on Battlemage",
        known: Known::Reported,
        profiles: ONECCL_AND_XCCL,
        way_around: "keep buffers allocated, or set CCL_ZE_CACHE_OPEN_IPC_HANDLES=0",
    },
    Defect {
        name: "xccl-large-batch-stall",
        behaviour: "Batches stall above 1,024 floats",
        model: "hang if batched, bytes>4KiB",
        source: "intel/torch-xpu-ops#1473",
        releases: "XCCL with oneCCL builds of March 2025",
        known: Known::Reported,
        profiles: &["xccl"],
        way_around: "post large messages unbatched",
    },
    Defect {
        name: "gloo-second-wait",
        behaviour: "Waiting twice on a handle hangs",
        model: "hang if second-wait",
        source: "runs on a CPU",
        releases: "Gloo in torch 2.13",
        known: Known::Measured,
        profiles: &["gloo"],
        way_around: "wait on each handle once",
    },
    Defect {
        name: "nccl-early-event",
        behaviour: "Waiting on a batch waits for nothing",
        model: "late if recv.batched",
        source: "pytorch/pytorch#82450",
        releases: "torch without that pull request",
        known: Known::Reported,
        profiles: NCCL,
        way_around: "upgrade torch, or synchronize the device after the wait",
    },
    Defect {
        name: "nccl-huge-batch",
        behaviour: "Batches of about 1,000 ops hang, where 256 pass",
        model: "hang if batch-ops>=1000",
        source: "pytorch/pytorch#174288",
        releases: "NCCL under torch 2.9.1, on H100",
        known: Known::Reported,
        profiles: NCCL,
        way_around: "split it into batches of at most 256 ops",
    },
    Defect {
        name: "nccl-self-in-batch",
        behaviour: "Several chunks to self in a batch crash",
        model: "crash if self, chunks>=2",
        source: "NVIDIA/nccl#1021",
        releases: "NCCL of October 2023, on several nodes",
        known: Known::Reported,
        profiles: NCCL,
        way_around: "copy a rank's own chunks instead of sending them",
    },
    Defect {
        name: "nccl-empty-message",
        behaviour: "A zero-length message hangs the batch",
        model: "hang if batched, bytes=0",
        source: "NVIDIA/nccl#696",
        releases: "NCCL 2.11.4 and 2.12.7; fixed in 2.12.10",
        known: Known::Reported,
        profiles: NCCL,
        way_around: "leave empty messages out, at both ends",
    },
    Defect {
        name: "rccl-gigabyte-corruption",
        behaviour: "Scattered wrong elements at 1 GiB",
        model: "scatter if bytes>=1GiB",
        source: "ROCm/rocm-systems#6497",
        releases: "RCCL of May 2026, on gfx950 between nodes without GPUDirect",
        known: Known::Reported,
        profiles: NCCL,
        way_around: "split it into messages under 1 GiB",
    },
    Defect {
        name: "subgroup-wrong-rank",
        behaviour: "A global rank is used as a group rank",
        model: "error if renumbered",
        source: "pytorch/pytorch#187924",
        releases: "torch of June 2026, in the traceable `isend` and `irecv`",
        known: Known::Reported,
        profiles: &["gloo", "nccl", "nccl-eager", "xccl"],
        way_around: "call `isend` and `irecv` outside `torch.compile`, or in `world`",
    },
];
