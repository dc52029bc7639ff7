//! Real launchers, on one machine and across network namespaces.

use crate::common::{BINARY, Program, case, ccl_root, python, root};
use crate::leftovers::Leftovers;
use crate::run;

fn two_machines() -> String {
    root().join("tests/oneccl/two-machines.sh").display().to_string()
}

/// Runs the halo exchange of four ranks, two on each machine.
fn halo_across_machines(backend: &[&str], launcher: &[&str]) {
    let namespaces =
        ["--user", "--map-root-user", "--mount", "--net", "--uts", &two_machines(), "network"];
    let launcher = shlex::try_join(launcher.iter().copied()).unwrap();
    let run = (Program::new("unshare").args(namespaces))
        .args([BINARY, "run", &case("b60-3-halo-single"), "--repeat", "1", "--backend"])
        .args(backend)
        .args(["--listen", "10.9.0.1", "--launcher", &launcher])
        .env("GLOO_SOCKET_IFNAME", "eth0");
    let leftovers = Leftovers::new();
    leftovers.track(run).run().exits(0);
    leftovers.assert_none_soon();
}

#[test]
#[ignore = "needs oneCCL and iproute2"]
fn mpiexec_starts_oneccl_on_two_machines() {
    let (root, ssh) = (ccl_root(), two_machines());
    let mpiexec = format!("{root}/bin/mpiexec.hydra");
    halo_across_machines(
        &["oneccl", "--device", "cpu", "--ccl-root", &root],
        &[
            &mpiexec,
            "-launcher",
            "ssh",
            "-launcher-exec",
            &ssh,
            "-localhost",
            "10.9.0.1",
            "-hosts",
            "10.9.0.2,10.9.0.3",
            "-ppn",
            "2",
            "-n",
            "{ranks}",
        ],
    );
}

#[test]
#[ignore = "needs torch and iproute2"]
fn torchrun_starts_gloo_on_two_machines() {
    let python = python();
    let torchrun = python.replace("bin/python", "bin/torchrun");
    halo_across_machines(
        &["torch:gloo", "--python", &python],
        &[&two_machines(), "torchruns", &torchrun, "--nproc-per-node", "2"],
    );
}

#[test]
#[ignore = "needs oneCCL"]
fn mpiexec_may_start_more_ranks_than_a_schedule_has() {
    let launcher =
        format!("{}/bin/mpiexec.hydra -launcher fork -localhost 127.0.0.1 -n 5", ccl_root());
    for transport in ["ofi", "mpi"] {
        let halo = run(case("b60-3-halo-single"), transport).args(["--repeat", "1"]);
        halo.args(["--launcher", &launcher]).run().exits(0);
    }
}
