//! A worker that moves no data and does as it is told. It is this test binary, started again.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};
use std::{env, process, thread};

use p2pfuzz::hw::emulator::PROGRESS_VARIABLE;
use p2pfuzz::hw::protocol::{
    CONNECT_VAR, Description, Hello, Reply, Request, SECRET_VAR, Start, Step, frame,
};
use p2pfuzz::hw::worker::Connection;
use p2pfuzz::hw::{Driver, Options, Recipe, Session, Supervisor};
use p2pfuzz::schedule::{BackendError, Launch, Plan, World};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::common::BINARY;

/// What a rank does with a run, after taking its sleeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    Finish,
    Reply(Reply),
    /// Replies with the first, and with the second when asked to look again.
    ReplyAndHeal(Reply, Reply),
    HangAt(u32),
    /// Waits in its first step while this many pieces of queued work finish, one in [`DRAIN_STEP`].
    /// Then it does that.
    Drain(u32, Box<Act>),
    /// The same on an emulated GPU, which tells of its progress itself.
    DrainEmulated(u32, Box<Act>),
    /// Prints its last words, and aborts.
    Crash,
    CrashWhileStarting,
    /// Prints this line, and then does that.
    Print(String, Box<Act>),
}

const DRAIN_STEP: Duration = Duration::from_millis(50);

pub struct Fake(pub Recipe);

impl Driver for Fake {
    fn name(&self) -> String {
        "fake".into()
    }

    fn profile(&self) -> String {
        "mpi".into()
    }

    fn prepare(&self, _: &Session, _: &Options) -> Result<Recipe, BackendError> {
        Ok(self.0.clone())
    }
}

/// Rank `r` does `acts[r]`.
pub fn recipe(acts: &[Act]) -> Recipe {
    let binary = env::current_exe().unwrap().into_os_string();
    let test = ["--exact", "runs::ranks_stay_until_the_next_launch", "--nocapture"];
    let mut recipe = Recipe::new([binary].into_iter().chain(test.map(OsString::from)));
    recipe.config = serde_json::to_value(acts).unwrap();
    recipe
}

pub fn backend(recipe: Recipe) -> Supervisor {
    Supervisor::new(Fake(recipe), Options::new(BINARY))
}

pub fn plan(text: &str) -> Plan {
    Plan::lower(&text.parse().unwrap()).unwrap()
}

/// In a process that the supervisor started, this never returns.
pub fn serve_if_worker() {
    if env::var_os(CONNECT_VAR).is_none() {
        return;
    }
    if let Ok(version) = env::var("FAKE_VERSION") {
        say_hello_as(version.parse().unwrap());
    }
    let mut connection = Connection::open().unwrap();
    if env::var_os("FAKE_FORKER").is_some() {
        fail_to_fork(connection);
    }
    let Request::Start(start) = connection.receive() else { panic!("no start") };
    let acts: Vec<Act> = serde_json::from_value(start.config.clone()).unwrap();
    let act = acts.get(start.rank as usize).unwrap_or(&Act::Finish);
    if matches!(act, Act::CrashWhileStarting) {
        crash();
    }
    connection.send(&Reply::Described(describe(&start)));
    connection.send(&Reply::Ready {});
    loop {
        let reply = match (connection.receive(), act) {
            (Request::Run { steps, .. }, _) => run(&steps, act, &mut connection),
            (Request::LookAgain {}, Act::ReplyAndHeal(_, healed)) => healed.clone(),
            _ => Reply::Healed { reads: Vec::new() },
        };
        connection.send(&reply);
    }
}

fn say_hello_as(version: u32) -> ! {
    let (address, secret) = (env::var(CONNECT_VAR).unwrap(), env::var(SECRET_VAR).unwrap());
    let hello = Hello { version, secret, rank: 0, size: 1, host: "old".into(), pid: process::id() };
    let mut socket = UnixStream::connect(address.trim_start_matches("unix:")).unwrap();
    socket.write_all(&frame::encode(&Reply::Hello(hello))).unwrap();
    loop {
        thread::park();
    }
}

fn describe(start: &Start) -> Description {
    let mut description = Description::of_this_process(start);
    description.device = Some(process::id().to_string());
    let seed = env::var("FAKE_SEED").into_iter();
    description.facts.extend(seed.map(|seed| ("seed".into(), seed)));
    description.facts.extend(env::var("FAKE_XPU").map(|version| ("xpu".into(), version)));
    description.facts.insert("local".into(), format!("{}/{}", start.local_rank, start.local_size));
    description
}

fn run(steps: &[Step], act: &Act, connection: &mut Connection) -> Reply {
    for (step, index) in steps.iter().zip(0..) {
        if let Step::Sleep { micros } = step {
            connection.progress().enter(index);
            thread::sleep(Duration::from_micros((*micros).into()));
        }
    }
    match act {
        Act::Finish => Reply::Done { diffs: Vec::new(), guard_hits: Vec::new() },
        Act::Reply(reply) | Act::ReplyAndHeal(reply, _) => reply.clone(),
        Act::HangAt(step) => {
            connection.progress().enter(*step);
            loop {
                thread::park();
            }
        }
        Act::Drain(pieces, then) => {
            let (progress, start) = (connection.progress(), Instant::now());
            progress.enter(0);
            for piece in 1..=*pieces {
                progress.expect(move || start.elapsed() >= DRAIN_STEP * piece);
            }
            thread::sleep(DRAIN_STEP * *pieces);
            run(&[], then, connection)
        }
        Act::DrainEmulated(pieces, then) => {
            connection.progress().enter(0);
            let file = std::fs::File::open(env::var_os(PROGRESS_VARIABLE).unwrap()).unwrap();
            for _ in 0..*pieces {
                file.set_modified(SystemTime::now()).unwrap();
                thread::sleep(DRAIN_STEP);
            }
            run(&[], then, connection)
        }
        Act::Print(line, then) => {
            eprintln!("{line}");
            run(&[], then, connection)
        }
        Act::Crash | Act::CrashWhileStarting => crash(),
    }
}

fn crash() -> ! {
    eprintln!("\x1b[2Jfamous last words");
    process::abort()
}

fn fail_to_fork(mut connection: Connection) -> ! {
    connection.send(&Reply::Ready {});
    loop {
        let reply = match connection.receive() {
            Request::Fork { .. } => Reply::Exited { rank: 0, status: 11 },
            _ => Reply::Reaped {},
        };
        connection.send(&reply);
    }
}

/// The process id of each rank of the last launch.
pub fn pids(backend: &impl p2pfuzz::schedule::Backend) -> Vec<u32> {
    let devices = backend.environment().devices;
    devices.iter().map(|device| device.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn launch(ranks: u32) -> Launch {
    Launch::new(World { ranks, groups: Vec::new() }, 0)
}

/// A launcher in the manner of torchrun, which runs `before` first.
pub fn under_launcher(acts: &[Act], size: &str, before: &str, listen: Option<&str>) -> Supervisor {
    let script = format!(
        r#"export WORLD_SIZE={size}; {before}
           for rank in $(seq 0 $((WORLD_SIZE - 1))); do RANK=$rank "$@" & done; wait"#
    );
    let mut options = Options::new(BINARY);
    options.launcher = Some(format!("sh -c '{script}' launcher").parse().unwrap());
    options.listen = listen.map(String::from);
    Supervisor::new(Fake(recipe(acts)), options)
}

pub fn exists(pid: u32) -> bool {
    std::path::Path::new(&format!("/proc/{pid}")).exists()
}
