//! The torch worker on Gloo, with a torch that sitecustomize.py makes misbehave.

#[path = "../common/mod.rs"]
mod common;
mod outside;
mod settings;
mod soak;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use p2pfuzz_hw::torch::{Torch, TorchBackend};
use p2pfuzz_hw::{Options, Supervisor};
use p2pfuzz_schedule::plan::{ReadId, SlotId, StepKind};
use p2pfuzz_schedule::{
    Backend, BackendError, Diff, GuardHit, Launch, Observation, Patience, Plan, StopKind, payload,
};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::predict::predict;
use tempfile::TempDir;

fn options() -> Options {
    Options::new(env!("CARGO_BIN_EXE_p2pfuzz"))
}

fn torch(backend: TorchBackend, python: impl AsRef<Path>, options: Options) -> Supervisor {
    let mut torch = Torch::new(backend);
    torch.python = Some(python.as_ref().to_owned());
    Supervisor::new(torch, options)
}

/// A backend whose Python runs the function `sabotage` first, and may leave records in the folder.
fn sabotaged(backend: TorchBackend, sabotage: &str) -> (Supervisor, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let (site, records) = (common::root().join("tests/torch"), dir.path().join("records"));
    std::fs::create_dir(&records).unwrap();
    let script = format!(
        "#!/bin/sh\nPYTHONPATH={site:?} SABOTAGE={sabotage} RECORD={records:?} exec {:?} \"$@\"\n",
        common::python()
    );
    let python = common::write_file(&dir, "python", script);
    std::fs::set_permissions(&python, PermissionsExt::from_mode(0o755)).unwrap();
    (torch(backend, python, options()), dir)
}

fn plan(text: &str) -> Plan {
    let mut plan = Plan::lower(&text.parse().unwrap()).unwrap();
    predict(&mut plan, Profile::named("gloo").unwrap()).unwrap();
    plan
}

/// Rank 1 receives 64 bytes with this tag, reads them, and then does `rest`.
fn message(tag: u32, rest: &str) -> Plan {
    plan(&format!(
        "ranks 2; rank 0: buf a f32[16]; send a to 1 tag {tag}
         rank 1: buf x f32[16]; recv x from 0 tag {tag}; read x; {rest}"
    ))
}

fn run(backend: &mut Supervisor, plan: &Plan) -> Result<Observation, BackendError> {
    backend.launch(&Launch::new(plan.world.clone(), 0))?;
    backend.run(plan, Patience::Long)
}

fn missing(backend: &mut Supervisor) -> String {
    match run(backend, &message(0, "")) {
        Err(BackendError::Missing(text)) => text,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_missing_python_comes_with_its_remedy() {
    for backend in [TorchBackend::Gloo, TorchBackend::Xccl] {
        let text = missing(&mut torch(backend, "/no/such/python", options()));
        assert!(text.contains("/no/such/python") && text.contains("--python"), "{text}");
    }
}

#[test]
#[ignore = "needs torch"]
fn an_old_torch_or_one_without_the_backend_comes_with_its_remedy() {
    let text = missing(&mut sabotaged(TorchBackend::Gloo, "old").0);
    assert!(text.contains("has torch 2.8.1+cpu, and 2.9 or later is needed"), "{text}");
    let text = missing(&mut torch(TorchBackend::Xccl, common::python(), options()));
    assert!(text.contains("built without xccl") && text.contains("/whl/xpu"), "{text}");
}

#[test]
#[ignore = "needs torch"]
fn one_nvidia_gpu_is_not_shared_unasked() {
    let text = missing(&mut sabotaged(TorchBackend::Nccl, "one_nvidia_gpu").0);
    assert!(text.contains("--share-gpu"), "{text}");
}

#[test]
#[ignore = "needs torch"]
fn each_mishap_is_observed_as_what_it_is() {
    let (mut gloo, _dir) = sabotaged(TorchBackend::Gloo, "receives");
    let mut observe = |tag, rest| run(&mut gloo, &message(tag, rest)).unwrap();
    assert_eq!(observe(0, ""), Observation::default());

    let flipped = observe(1, "free x").diffs;
    assert!(matches!(flipped[..], [Diff { first: 63, wrong_bytes: 1, healed: false, .. }]));
    for rest in ["", "free x"] {
        let hit = GuardHit { slot: SlotId(1), offset: 64, wrong_bytes: 4 };
        assert_eq!(observe(2, rest), Observation { guard_hits: vec![hit], ..Default::default() });
    }
    let late = observe(3, "").diffs;
    assert!(matches!(late[..], [Diff { wrong_bytes: 64, healed: true, .. }]), "{late:?}");

    let error = observe(4, "").stops.remove(0);
    assert_eq!(error.kind, StopKind::Error("RuntimeError: the library says no".into()));
    let crash = observe(5, "").stops.remove(0);
    assert!(matches!(&crash.kind, StopKind::Crash(how) if how.contains("SIGSEGV")), "{crash:?}");
    let hang = observe(6, "").stops.remove(0);
    assert_eq!((error.rank, crash.rank, hang.rank, hang.kind), (1, 1, 1, StopKind::Stuck));
    assert!(matches!(message(6, "")[hang.step.unwrap()].kind, StepKind::Wait(_)));

    assert!(!gloo.last_output().concat().contains("a warning"), "it is an earlier launch's");
    run(&mut gloo, &message(4, "")).unwrap();
    assert_eq!(gloo.last_output(), ["", "a warning from the library"]);

    let too_high = run(&mut gloo, &message(1 << 31, ""));
    assert!(matches!(too_high, Err(BackendError::Refused(_))), "{too_high:?}");
}

#[test]
#[ignore = "needs torch"]
fn fills_and_diffs_are_those_of_the_reference_at_any_length_and_offset() {
    let mut gloo = torch(TorchBackend::Gloo, common::python(), options());
    let buffers = ["u8[5]", "u8[65537]", "f16[77] specials", "f64[140001] specials", "u8[2500003]"];
    for buffer in buffers {
        let sound = plan(&format!("ranks 1; rank 0: buf a {buffer}; write a[1..4]; read a[3..5]"));
        assert_eq!(run(&mut gloo, &sound).unwrap(), Observation::default(), "{buffer}");

        // Expecting the long tail of the last read from another write makes the worker show it.
        let mut misled = sound.clone();
        misled.runs.last_mut().unwrap().write.id = 99;
        let read = ReadId(1);
        let held = payload::bytes_of(sound.expected(read), 0..sound[read].extent.len);
        let reference = Diff::between(read, misled.expected(read), &held).unwrap();
        assert_eq!(gloo.run(&misled, Patience::Long).unwrap().diffs, [reference], "{buffer}");
    }
    let environment = gloo.environment();
    assert!(environment.facts.other["torch"].starts_with("2."), "{environment:?}");
    assert!(environment.libraries.iter().any(|library| library.path.contains("libtorch_cpu")));
    assert_eq!(environment.setting("GLOO_SOCKET_IFNAME"), Some("lo"));
}

#[test]
#[ignore = "needs torch"]
fn a_device_that_miscomputes_the_payload_is_no_finding() {
    let error = run(&mut sabotaged(TorchBackend::Gloo, "bad_arithmetic").0, &message(0, ""));
    assert!(matches!(&error, Err(BackendError::Failed(text)) if text.contains("wrong test data")));
}

#[test]
#[ignore = "needs torch"]
fn ranks_are_spawned_where_a_fork_spoils_them() {
    let (mut gloo, _dir) = sabotaged(TorchBackend::Gloo, "no_forks");
    assert_eq!(run(&mut gloo, &message(0, "")).unwrap(), Observation::default());
}

#[test]
#[ignore = "needs torch"]
fn each_xpu_rank_takes_its_own_device_in_a_process_that_has_touched_none() {
    let (mut xccl, dir) = sabotaged(TorchBackend::Xccl, "two_xpus");
    let too_many = run(&mut xccl, &plan("ranks 3"));
    assert!(matches!(too_many, Err(BackendError::Refused(_))), "{too_many:?}");

    assert!(run(&mut xccl, &message(0, "")).unwrap_err().to_string().contains("no real XPU"));
    for rank in 0..2 {
        let record = std::fs::read_to_string(dir.path().join(format!("records/xpu:{rank}")));
        let forked = record.as_ref().unwrap().lines().next();
        assert_eq!(forked.unwrap(), format!("none {rank} 2 lo - fresh"));
    }
}

#[test]
#[ignore = "needs torch and oneCCL's mpiexec"]
fn launchers_start_the_worker_and_may_start_too_many() {
    let mpiexec = format!("{}/bin/mpiexec.hydra", common::ccl_root());
    let mut options = options();
    let launcher = format!("{mpiexec:?} -launcher fork -localhost 127.0.0.1 -n 3");
    options.launcher = Some(launcher.parse().unwrap());
    options.listen = Some("127.0.0.1".into());
    let mut gloo = torch(TorchBackend::Gloo, common::python(), options);
    assert_eq!(run(&mut gloo, &message(0, "")).unwrap(), Observation::default());
}
