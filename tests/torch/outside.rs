//! Real ranks that are killed from outside, under each kind of parent.

use p2pfuzz_hw::torch::TorchBackend;
use p2pfuzz_schedule::{Backend, BackendError, Patience, StopKind};

use crate::common::{ccl_root, python};
use crate::{message, options, run, sabotaged, torch};

#[test]
#[ignore = "needs torch and oneCCL's mpiexec"]
fn a_kill_is_told_from_a_crash_whoever_started_the_rank() {
    let mpiexec = format!(
        "{}/bin/mpiexec.hydra -launcher fork -localhost 127.0.0.1 -n {{ranks}}",
        ccl_root()
    );
    let torchrun = format!(
        "{} -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 \
         --local-addr 127.0.0.1 --nproc-per-node {{ranks}}",
        python()
    );
    for launcher in [None, Some(mpiexec), Some(torchrun)] {
        let (_, dir) = sabotaged(TorchBackend::Gloo, "receives");
        let mut options = options();
        options.launcher = launcher.as_ref().map(|command| command.parse().unwrap());
        let mut gloo = torch(TorchBackend::Gloo, dir.path().join("python"), options);

        let crash = run(&mut gloo, &message(5, "")).unwrap().stops.remove(0);
        let is_segfault = matches!(&crash.kind, StopKind::Crash(how) if how.contains("by SIGSEGV"));
        assert!(is_segfault && crash.rank == 1, "{launcher:?}: {crash:?}");

        let killed = run(&mut gloo, &message(7, ""));
        let expected = "rank 1 was killed by SIGKILL from outside";
        let is_kill = matches!(&killed, Err(BackendError::Disturbed(what)) if what == expected);
        assert!(is_kill, "{launcher:?}: {killed:?}");
    }
}

#[test]
#[ignore = "needs torch"]
fn a_hang_after_a_stop_is_no_observation() {
    let (mut gloo, _dir) = sabotaged(TorchBackend::Gloo, "receives");
    assert!(run(&mut gloo, &message(8, "")).unwrap().is_clean());
    let hang = gloo.run(&message(6, ""), Patience::Normal);
    assert!(
        matches!(&hang, Err(BackendError::Disturbed(what)) if what.ends_with("continued")),
        "{hang:?}"
    );
}
