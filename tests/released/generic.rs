//! The released traits, and the functions with type parameters, which take a call to name.

#![expect(dead_code, reason = "it passes by compiling")]

use std::path::Path;

use p2pfuzz::diagnose::Diagnosis;
use p2pfuzz::finding::Workaround;
use p2pfuzz::hw::protocol::Reply;
use p2pfuzz::hw::protocol::frame::Decoder;
use p2pfuzz::hw::{Driver, Launcher, Options, Recipe, Session, Supervisor};
use p2pfuzz::qualify::{Check, Stage, Status};
use p2pfuzz::record::Recording;
use p2pfuzz::schedule::plan::{Ids, OpId};
use p2pfuzz::schedule::{
    Action, Backend, BackendError, Capabilities, Direction, Environment, Invalid, Launch, Name,
    Observation, Patience, Plan, Schedule, Transfer,
};
use p2pfuzz::sim::Profile;
use p2pfuzz::sim::check::Report;
use p2pfuzz::sim::fault::{Condition, Effect, Fault};
use p2pfuzz::{Campaign, Document};

/// Implements only what the release requires.
struct Own;

impl Backend for Own {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new("own", "gloo")
    }

    fn launch(&mut self, _: &Launch) -> Result<(), BackendError> {
        Ok(())
    }

    fn run(&mut self, _: &Plan, _: Patience) -> Result<Observation, BackendError> {
        Ok(Observation::default())
    }
}

impl Driver for Own {
    fn name(&self) -> String {
        "own".to_owned()
    }

    fn profile(&self) -> String {
        "gloo".to_owned()
    }

    fn prepare(&self, _: &Session, _: &Options) -> Result<Recipe, BackendError> {
        let mut recipe = Recipe::new(["worker"]);
        recipe.set_default("NAME", "value");
        Ok(recipe)
    }
}

fn schedule(mut schedule: Schedule, name: Name, ids: Ids<OpId>) {
    let _: Environment = Own.environment();
    let _ = Invalid::new("message").help("help");
    let _ = (ids.start(), ids.end(), ids.len(), ids.is_empty(), ids.indices(), ids.iter());
    schedule.group("pair", [0, 1]);
    let mut rank = schedule.rank(0);
    rank.push(Action::Sync).read(name).write(name);
    rank.batch([Transfer::send(name, 1), Transfer::recv(name, 1)]);
    rank.start_batch("h", [Transfer::new(Direction::Send, name, 1)]);
}

fn sim() -> Fault {
    Fault::new(Effect::Hang, [Condition::Chance(0.5)])
}

fn hw(mut decoder: Decoder) {
    let _ = Launcher::hydra("mpiexec");
    let _ = Supervisor::new(Own, Options::new("worker"));
    let _ = decoder.read_from(&b""[..]);
    let _ = decoder.next::<Reply>(0);
}

fn oneccl(
    communicator: oneccl_sys::Communicator,
    mut stream: oneccl_sys::Stream,
    transfer: oneccl_sys::Transfer,
    memory: oneccl_sys::Memory,
) {
    let _ = communicator.transfer(&stream, [transfer], true);
    let _ = stream.upload(&memory, 0..1, |bytes| bytes.fill(0));
}

fn root(campaign: Campaign, document: Document, schedule: Schedule, status: Status) {
    let _ = campaign.run(&mut Own, |_| {});
    let _ = campaign.run_jobs(&mut [Box::new(Own)], |_| {});
    let _ = (Document::parse("name", "text"), Document::of("name", &schedule));
    let _ = Diagnosis::of_reports(&document, [(Profile::GLOO, Report::default())]);
    let _ = Workaround::new("description", schedule, 1);
    let _ = (Check::new("name", status, "detail"), Stage::new("name"));
    let _ = Recording::from_traces([&b""[..]], Path::new("."));
}
