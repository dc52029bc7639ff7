//! Where the ranks' buffers live, and how oneCCL's ranks reach each other.

use serde::{Deserialize, Serialize};

/// Where buffers live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    /// A GPU for each rank.
    Gpu,
    /// An emulated Arc Pro B60 for each rank. Libraries take the same path as on a real one.
    Emulated,
    /// The CPU; for oneCCL, the SYCL CPU device.
    Cpu,
    /// Plain memory, with no SYCL queue.
    Host,
}

impl Device {
    /// Every device.
    pub const ALL: [Self; 4] = [Self::Gpu, Self::Emulated, Self::Cpu, Self::Host];

    /// Its name on the command line and in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "gpu",
            Self::Emulated => "emulated",
            Self::Cpu => "cpu",
            Self::Host => "host",
        }
    }

    /// The device with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|device| device.name() == name)
    }

    /// Whether it is a GPU, real or emulated.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Gpu | Self::Emulated)
    }
}

/// The value of `CCL_ATL_TRANSPORT`. Under mpirun oneCCL takes MPI, and under torchrun OFI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// libfabric, which needs no launcher.
    Ofi,
    /// Intel MPI, whose ranks must be started by its `mpiexec`.
    Mpi,
}

impl Transport {
    /// Both transports.
    pub const ALL: [Self; 2] = [Self::Ofi, Self::Mpi];

    /// Its name, as oneCCL and the command line spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ofi => "ofi",
            Self::Mpi => "mpi",
        }
    }

    /// The transport with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|transport| transport.name() == name)
    }
}
