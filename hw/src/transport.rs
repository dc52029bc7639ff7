//! How oneCCL's ranks reach each other.

use serde::{Deserialize, Serialize};

/// The value of `CCL_ATL_TRANSPORT`. Under mpirun oneCCL takes MPI, and under torchrun OFI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// libfabric, which needs no launcher.
    Ofi,
    /// Intel MPI, whose ranks must be started by its `mpiexec`.
    Mpi,
}

impl Transport {
    /// Its name, as oneCCL and the command line spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ofi => "ofi",
            Self::Mpi => "mpi",
        }
    }
}
