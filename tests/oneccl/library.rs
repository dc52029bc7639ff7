//! Plans on real oneCCL, through the library's API.

use p2pfuzz::compare::{Symptom, classify};
use p2pfuzz::hw::oneccl::{Device, OneCcl};
use p2pfuzz::hw::{Options, Supervisor, Transport};
use p2pfuzz::schedule::{
    Backend, Launch, Observation, Patience, Plan, Schedule, SettingValue, StopKind, Switch,
    TorchRelease,
};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::check;
use p2pfuzz::sim::predict::predict;

use crate::common::{BINARY, case, ccl_root, installed, root};

/// Every statement, on ranks and in orders that no known defect touches.
const EVERY_STATEMENT: &str = "
    ranks 3
    group pair = 0 2
    rank 0:
      buf a f32[70000]; buf b bf16[9]
      send a to 1
      write a[3..50]
      h = send a[1..60] to 2 in pair
      read a; wait h h
      free a
      buf c f32[70000]
      recv c from 1
      read c[5..9]
      g = collective in pair; wait g
      barrier
      sync; batch { send b to 1 }
      free c; buf d u8[3]; free d; buf e i64[300000]
    rank 1:
      buf a f32[70000]; buf b bf16[9]; buf none i8[0]
      sleep 1ms
      recv a from 0
      send a to 0
      barrier
      sync; h = batch { recv b from 0 }
      drop h; sync; read b
    rank 2:
      buf a f32[64]
      recv a[5..64] from 0 in pair
      collective in pair
      barrier
";

fn oneccl(device: Device, transport: Transport) -> OneCcl {
    let mut oneccl = OneCcl::new(device);
    (oneccl.root, oneccl.transport) = (Some(ccl_root().into()), Some(transport));
    oneccl
}

fn stored(name: &str) -> String {
    std::fs::read_to_string(root().join(case(name))).unwrap()
}

pub struct Launched {
    pub backend: Supervisor,
    schedule: Schedule,
    profile: &'static Profile,
    pub plan: Plan,
}

impl Launched {
    pub fn new(oneccl: OneCcl, text: &str, switch: Switch) -> Self {
        let mut backend = Supervisor::new(oneccl, Options::new(BINARY));
        let profile = Profile::named(&backend.capabilities().profile).unwrap();
        let schedule = text.parse().unwrap();
        let mut plan = Plan::lower(&schedule).unwrap();
        assert!(check(&plan, profile).is_ok());
        predict(&mut plan, profile).unwrap();
        let mut launch = Launch::new(plan.world.clone(), 0);
        launch.switch = switch;
        backend.launch(&launch).unwrap();
        Self { backend, schedule, profile, plan }
    }

    pub fn run(&mut self, patience: Patience) -> Observation {
        self.plan.renumber_writes(self.plan.writes.end);
        self.backend.run(&self.plan, patience).unwrap()
    }

    fn symptom(&mut self) -> Option<Symptom> {
        let seen = self.run(Patience::Long);
        Some(classify(&self.schedule, &self.plan, self.profile, seen)?.symptom)
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn every_statement_runs_on_every_path() {
    use {Device::*, Transport::*};
    let direct = [(Cpu, Ofi, None), (Cpu, Mpi, None), (Host, Ofi, None), (Host, Mpi, None)];
    for (device, transport, as_torch) in direct
        .into_iter()
        .chain([(Cpu, Ofi, Some(TorchRelease(2, 9))), (Host, Mpi, Some(TorchRelease(2, 12)))])
    {
        let mut oneccl = oneccl(device, transport);
        oneccl.as_torch = as_torch;
        let mut ranks = Launched::new(oneccl.clone(), EVERY_STATEMENT, Switch::default());
        for _ in 0..10 {
            assert_eq!(ranks.run(Patience::Long), Observation::default(), "{oneccl:?}");
        }
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn every_statement_runs_on_emulated_gpus() {
    for (transport, as_torch) in
        [(Transport::Ofi, Some(TorchRelease(2, 9))), (Transport::Mpi, None)]
    {
        let mut oneccl = oneccl(Device::Emulated, transport);
        oneccl.as_torch = as_torch;
        // On Arc, 2021.16.1 has no all-reduce for three ranks, and so no barrier as torch makes it.
        oneccl.root = Some(installed(".hw/oneccl-2021.15.2").into());
        let mut ranks = Launched::new(oneccl, EVERY_STATEMENT, Switch::default());
        assert_eq!(ranks.run(Patience::Long), Observation::default(), "{transport:?}");
        assert!(ranks.backend.environment().is_emulated());
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn the_c_api_is_missed_by_name_in_a_release_without_it() {
    let mut oneccl = oneccl(Device::Emulated, Transport::Ofi);
    oneccl.as_torch = Some(TorchRelease(2, 14));
    let world = Plan::lower(&"ranks 2".parse().unwrap()).unwrap().world;
    let launched = Supervisor::new(oneccl, Options::new(BINARY)).launch(&Launch::new(world, 0));
    assert!(launched.unwrap_err().to_string().contains("2021.16.1 has no C API"));
}

#[test]
#[ignore = "needs oneCCL"]
fn a_batch_waits_for_earlier_fills_only_after_a_sync() {
    // A small message behind a large fill overtakes it nearly always. A large one may only trail it.
    let fails_after = |statement: &str| {
        let text = format!(
            "ranks 2; rank 0: buf a u8[64]; {statement}; batch {{ send a to 1 }}
             rank 1: buf busy u8[67108864]; buf x u8[64]; {statement}; batch {{ recv x from 0 }}; free busy"
        );
        let oneccl = oneccl(Device::Cpu, Transport::Ofi);
        let mut ranks = Launched::new(oneccl, &text, Switch::default());
        (0..30).any(|_| ranks.symptom().is_some())
    };
    assert!(fails_after(""));
    assert!(!fails_after("sync"));
}

#[test]
#[ignore = "needs oneCCL"]
fn without_p2pfuzz_a_grouped_send_overtakes_its_queue() {
    let oneccl = oneccl(Device::Cpu, Transport::Ofi);
    let scratch = tempfile::tempdir().unwrap();
    let (source, program) =
        (root().join("examples/oneccl-group-skips-queue.cpp"), scratch.path().join("repro"));
    assert!(oneccl.compile(&source, &program).unwrap().status().unwrap().success());
    for (way, verdict) in [("grouped", "FAIL: expected 2, got 1"), ("ungrouped", "ok: expected 2")]
    {
        let mut ranks = oneccl.mpiexec(2, &program).unwrap();
        let output = ranks.arg(way).current_dir(&scratch).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(verdict), "{way}: {output:?}");
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn a_wrong_expectation_is_a_diff_that_never_heals() {
    let mut ranks =
        Launched::new(oneccl(Device::Cpu, Transport::Ofi), EVERY_STATEMENT, Switch::default());
    ranks.plan.runs.iter_mut().for_each(|run| run.offset += 8);
    let diffs = ranks.run(Patience::Long).diffs;
    assert_eq!(diffs.len(), ranks.plan.reads.iter().filter(|read| read.extent.len > 0).count());
    assert!(diffs.iter().all(|diff| !diff.healed));
}

#[test]
#[ignore = "needs oneCCL"]
fn a_message_that_overruns_its_buffer_hits_the_guard() {
    let text = "ranks 2; rank 0: buf a u8[16]; send a to 1
                rank 1: buf a u8[16]; recv a from 0; free a";
    let mut ranks = Launched::new(oneccl(Device::Cpu, Transport::Ofi), text, Switch::default());
    ranks.plan.slots[1].bytes = 12;
    let hits = ranks.run(Patience::Long).guard_hits;
    assert_eq!(hits.iter().map(|hit| (hit.slot.0, hit.offset)).collect::<Vec<_>>(), [(1, 12)]);
}

#[test]
#[ignore = "needs oneCCL"]
fn a_group_that_receives_first_hangs_in_its_post() {
    let text = stored("batch-recv-first");
    let mut ranks = Launched::new(oneccl(Device::Cpu, Transport::Ofi), &text, Switch::default());
    let stops = ranks.run(Patience::Long).stops;
    let stuck_in = |post: usize| (StopKind::Stuck, Some(ranks.plan.posts[post].step));
    let seen: Vec<_> = stops.into_iter().map(|stop| (stop.kind, stop.step)).collect();
    assert_eq!(seen, [stuck_in(0), stuck_in(1)]);
}

#[test]
#[ignore = "needs oneCCL"]
fn a_late_sender_is_late_over_mpi() {
    // Longer than in the stored case, so that no load can make the receiver the later one.
    let text = stored("late-sender-in-a-batch").replace("100ms", "1s");
    // So that no fill is still queued, which is another defect.
    let text = text.replace("  batch {", "  sync; batch {");
    for device in [Device::Cpu, Device::Host] {
        let mut ranks = Launched::new(oneccl(device, Transport::Mpi), &text, Switch::default());
        assert_eq!(ranks.symptom(), Some(Symptom::Late), "{device:?}");
    }
}

#[test]
#[ignore = "needs oneCCL"]
fn the_environment_holds_what_the_ranks_mapped_and_were_given() {
    let switch = [("CCL_STRICT_ORDER", "1"), ("CCL_UPLOAD_TOKEN", "hunter2")];
    let switch = Switch(switch.map(|(name, value)| (name.into(), value.into())).into());
    let ranks = Launched::new(oneccl(Device::Cpu, Transport::Mpi), "ranks 2", switch);
    let environment = ranks.backend.environment();
    for (file, version) in
        [("/libccl.so", "2021.16.1"), ("/libmpi.so", "2021.16.1"), ("/libsycl.so", "2025.2.1")]
    {
        let library = environment.libraries.iter().find(|library| library.path.contains(file));
        let library = library.unwrap_or_else(|| panic!("no {file} in {environment:#?}"));
        assert_eq!((library.version.as_deref(), &*library.ranks), (Some(version), &[0, 1][..]));
    }
    assert_eq!(environment.devices.len(), 2);
    assert!(environment.facts.launcher.as_ref().unwrap().contains("mpiexec"));
    assert_eq!(environment.setting("CCL_STRICT_ORDER"), Some("1"));
    assert_eq!(environment.settings["CCL_UPLOAD_TOKEN"], SettingValue::Withheld);
}
