//! The libraries that are called through `torch.distributed`.

use super::Basis::{Convention, Documented};
use super::shell::{assignments, path_word};
use super::{Basis, Batching, Commands, Language, Library, Promise, ReleaseSource, Setup, oneccl};

pub(super) const GLOO: Library = Library {
    backend: Some("torch:gloo"),
    profiles: &["gloo"],
    release: None,
    language: Language::Python,
    torch_device: Some("cpu"),
    basis,
    advice: |_, _| None,
};

pub(super) const XCCL: Library = Library {
    backend: Some("torch:xccl"),
    profiles: &["xccl"],
    release: oneccl::ONECCL.release,
    torch_device: Some("xpu"),
    advice: oneccl::ONECCL.advice,
    ..GLOO
};

pub(super) const NCCL: Library = Library {
    backend: Some("torch:nccl"),
    profiles: &["nccl", "nccl-eager"],
    release: Some(ReleaseSource { name: "NCCL", fact: "nccl", file: "/libnccl.so" }),
    torch_device: Some("cuda"),
    basis: |promise, batching| match promise {
        Promise::Delivery | Promise::Bounds | Promise::Completion => Documented(
            "the documentation of `torch.distributed.isend` and `irecv`, and NCCL's User Guide, Point-to-point communication.",
        ),
        _ => basis(promise, batching),
    },
    ..GLOO
};

/// Only the simulator stands in for MPI. torch can call it, so its reproducers are torch's.
pub(super) const MPI: Library = Library {
    backend: None,
    profiles: &["mpi"],
    basis: |promise, _| match promise {
        Promise::Collective => Documented("the MPI standard, Collective Communication."),
        _ => Documented("the MPI standard, chapter 3, Point-to-Point Communication."),
    },
    ..GLOO
};

pub(super) fn commands(setup: &Setup, stem: &str, ranks: u32) -> Commands {
    let file = path_word(&format!("{stem}.py"));
    let emulate = setup.emulate();
    let mpirun = format!("{emulate}mpirun -n {ranks} python {file}");
    let run = match setup.setting(oneccl::TRANSPORT) {
        Some("mpi") => mpirun,
        _ => format!("{emulate}torchrun --nproc-per-node {ranks} {file}  # or: {mpirun}"),
    };
    let mut prepare = Vec::new();
    if !setup.settings.is_empty() {
        prepare.push(format!("export {}", assignments(&setup.settings)));
    }
    Commands { prepare, build: None, run }
}

fn basis(promise: Promise, batching: Batching) -> Basis {
    match promise {
        Promise::SecondWait => Convention(
            "torch doesn't say what a second `Work.wait()` does. It is harmless on NCCL, and code that is written for NCCL relies on that.",
        ),
        Promise::BatchProgress => Documented(
            "the documentation of `torch.distributed.batch_isend_irecv` in torch 2.13, by which the order of sends and receives in the list doesn't matter and causes no deadlock.",
        ),
        Promise::Order if batching == Batching::All => Documented(
            "the documentation of `torch.distributed.batch_isend_irecv` in torch 2.13, by which ops between two ranks in one direction are matched in list order.",
        ),
        Promise::Order => Convention(
            "torch states an order only within a batch. NCCL and MPI keep it for unbatched ops too, and pipeline schedules rely on that.",
        ),
        Promise::QueueOrder => Convention(
            "torch's GPU backends make a communicator's stream wait for the current one before each op, so programs send a tensor without synchronizing first.",
        ),
        Promise::ReceiveIsDone | Promise::SendIsDone => Documented(
            "the documentation of `torch.distributed.Work.wait()`, after which the host, or the current stream on a GPU, is ordered behind the op.",
        ),
        Promise::Collective => Documented("the collective's documentation in `torch.distributed`."),
        Promise::Delivery | Promise::Bounds | Promise::Completion => {
            Documented("the documentation of `torch.distributed.isend` and `irecv`.")
        }
    }
}
