//! Starting the ranks of a launch, and waiting until they are ready.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Launch, World};

use super::connections::{Connections, Event, out_of_place};
use super::forker::Forker;
use super::listener::Listener;
use super::outside::{self, MemoryUse};
use super::processes::{Processes, Variables};
use super::setup::Setup;
use super::team::Team;
use crate::process::{Interrupt, Job, ending, quote};
use crate::protocol::link::Link;
use crate::protocol::{Hello, Reply, Request, SETTING_PREFIXES, Start};

/// How long workers may take to connect, and again to get ready. Importing torch from a network
/// file system can take a minute.
const START_TIME: Duration = Duration::from_secs(120);
/// The same for forked ranks, which have nothing left to load and another way to be started.
const FORKED_START_TIME: Duration = Duration::from_secs(30);
/// The same under a launcher, which may have to queue for its machines.
pub(super) const LAUNCHED_START_TIME: Duration = Duration::from_secs(300);
/// How long after the first worker the last may connect, under a launcher on this machine. One
/// that was killed before connecting shows in no other way: mpiexec waits for the rest in silence.
const LAST_WORKER_TIME: Duration = Duration::from_secs(30);
/// How often a start that takes long is checked for stopped processes.
const STOP_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A process that prints this much without connecting is no worker.
const FLOOD_BYTES: u64 = 64 << 20;

/// A launch that came to nothing. Its processes have been ended.
pub(super) struct FailedStart {
    pub error: BackendError,
    /// What each rank printed.
    pub outputs: Vec<String>,
    pub forker: Option<Forker>,
}

impl From<BackendError> for FailedStart {
    fn from(error: BackendError) -> Self {
        Self { error, outputs: Vec::new(), forker: None }
    }
}

/// Processes that are on their way to being ready.
struct Starting<'a> {
    setup: &'a Setup,
    processes: Processes,
    memory: MemoryUse,
    limit: Duration,
    interrupt: &'a Interrupt,
}

/// Starts the ranks: with the launcher if there is one, or else with `forker` if given.
pub(super) fn start_team(
    setup: &Setup,
    launch: &Launch,
    forker: Option<Forker>,
    interrupt: &Interrupt,
) -> Result<Team, Box<FailedStart>> {
    let began = Instant::now();
    let (mut starting, listener) =
        Starting::ranks(setup, launch, forker, interrupt).map_err(FailedStart::from)?;
    let ready = starting.get_ready(listener, &launch.world);
    let Starting { processes, memory, .. } = starting;
    match ready {
        Ok((connections, hosts)) => Ok(Team {
            connections,
            processes,
            launch: launch.clone(),
            hosts,
            memory,
            start_time: began.elapsed(),
            is_whole: true,
        }),
        Err(error) => {
            let outputs = processes.outputs();
            Err(Box::new(FailedStart { error, outputs, forker: processes.end(setup) }))
        }
    }
}

/// Starts a forker, and waits until it has loaded what it needs.
pub(super) fn start_forker(
    setup: &Setup,
    variables: &Variables,
    interrupt: &Interrupt,
) -> Result<(Job, Connections), BackendError> {
    let listener = Listener::open(&setup.session, None)?;
    let variables = variables.clone().into_iter().chain(listener.variables()).collect();
    let words = setup.recipe.forker.as_deref().unwrap_or_default();
    let memory = MemoryUse::at_launch();
    let processes = Processes::spawn(setup, words, 1, &variables)?;
    let mut starting = Starting { setup, processes, memory, limit: START_TIME, interrupt };
    let (mut connection, _) = starting.connect(listener, 1)?;
    starting.await_ready(&mut connection)?;
    Ok((starting.processes.into_job(), connection))
}

impl<'a> Starting<'a> {
    fn ranks(
        setup: &'a Setup,
        launch: &Launch,
        forker: Option<Forker>,
        interrupt: &'a Interrupt,
    ) -> Result<(Self, Listener), BackendError> {
        let listener = Listener::open(&setup.session, setup.options.listen.as_deref())?;
        let mut variables = listener.variables();
        let seed_variable = setup.recipe.seed_variable.clone();
        variables.extend(seed_variable.map(|name| (name, launch.seed.to_string())));
        variables.extend(launch.switch.0.iter().cloned());
        let ranks = launch.world.ranks;
        let memory = MemoryUse::at_launch();
        let (processes, limit) = match (setup.launcher(), forker) {
            (Some(launcher), _) => {
                (Processes::launch(setup, launcher, ranks, variables)?, LAUNCHED_START_TIME)
            }
            (None, Some(forker)) => {
                (Processes::fork(setup, forker, ranks, variables)?, FORKED_START_TIME)
            }
            (None, None) => {
                (Processes::spawn(setup, &setup.recipe.command, ranks, &variables)?, START_TIME)
            }
        };
        Ok((Self { setup, processes, memory, limit, interrupt }, listener))
    }

    /// Gives the connections to ranks that are ready, and each one's machine.
    fn get_ready(
        &mut self,
        listener: Listener,
        world: &World,
    ) -> Result<(Connections, Vec<String>), BackendError> {
        let (mut connections, hosts) = self.connect(listener, world.ranks)?;
        for worker in 0..hosts.len() {
            let start = start_message(self.setup, world, &hosts, worker);
            connections.send(worker, &Request::Start(start))?;
        }
        match self.await_ready(&mut connections) {
            // A library may give up because its peer was killed, and say so before we notice that.
            Err(error @ BackendError::Failed(_)) => {
                outside::check_not_stopped(&self.processes, &connections)?;
                let dead = connections.dying_workers();
                if !dead.is_empty() {
                    connections.close();
                    outside::exit_report(&mut self.processes, &dead, self.memory)?;
                }
                Err(error)
            }
            ready => ready.map(|()| (connections, hosts)),
        }
    }

    fn connect(
        &mut self,
        listener: Listener,
        ranks: u32,
    ) -> Result<(Connections, Vec<String>), BackendError> {
        let workers = self.admit_all(listener, ranks)?;
        let hosts = workers.iter().map(|(hello, _)| hello.host.clone()).collect();
        let job = self.processes.job();
        let workers = workers.into_iter().map(|(hello, link)| (link, job.find(hello.pid)));
        Ok((Connections::new(workers, ranks as usize, self.interrupt.clone())?, hosts))
    }

    /// Waits for every worker to say `hello`, and gives them by rank.
    fn admit_all(
        &mut self,
        mut listener: Listener,
        ranks: u32,
    ) -> Result<Vec<(Hello, Link)>, BackendError> {
        let began = Instant::now();
        let mut deadline = began + self.limit;
        let mut next_stop_check = began + STOP_CHECK_INTERVAL;
        let mut workers = BTreeMap::new();
        let mut size = None;
        while size != Some(workers.len() as u32) {
            self.interrupt.check()?;
            let admitted = listener.admit()?;
            if admitted.is_empty() {
                self.check_still_starting()?;
            } else if self.processes.has_launcher() && self.setup.is_local() {
                deadline = Instant::now() + LAST_WORKER_TIME;
            }
            for (hello, link) in admitted {
                let rank = hello.rank;
                check_place(&hello, *size.get_or_insert(hello.size), ranks)?;
                if workers.insert(rank, (hello, link)).is_some() {
                    return Err(BackendError::Failed(format!("two workers are rank {rank}")));
                }
            }
            if Instant::now() > next_stop_check {
                // Time in which the tool itself was stopped doesn't count.
                deadline += next_stop_check.elapsed();
                next_stop_check = Instant::now() + STOP_CHECK_INTERVAL;
                self.check_none_stopped()?;
            }
            if Instant::now() > deadline {
                let wanted = size.unwrap_or(ranks);
                let absent: Vec<_> = (0..wanted).filter(|r| !workers.contains_key(r)).collect();
                drop(workers);
                return Err(self.explain_absence(&absent, wanted, listener.refused, began));
            }
        }
        Ok(workers.into_values().collect())
    }

    /// Fails if the ranks that haven't connected yet never will.
    fn check_still_starting(&mut self) -> Result<(), BackendError> {
        let parent = self.processes.parent_exit();
        outside::check_parent(&mut self.processes, self.memory)?;
        let exits = self.processes.rank_exits();
        // A launcher kills the other ranks when one fails, so one own failure settles it.
        let is_own = |status| self.memory.check_exit("", Some(status)).is_ok();
        let cause = exits.iter().find(|(_, status)| is_own(**status)).or(exits.first_key_value());
        let (who, status, output) = match (cause, parent) {
            (Some((&rank, &status)), _) if parent.is_some() || !self.processes.has_launcher() => {
                (format!("rank {rank}"), status, self.processes.output_about(rank))
            }
            (_, Some((who, status))) => (who.into(), status, self.processes.shared_output()),
            _ if self.processes.job().output(0).total() < FLOOD_BYTES => return Ok(()),
            _ => {
                let output = quote(&self.processes.output_about(0));
                let message = format!("a worker prints garbage and doesn't connect{output}");
                return Err(BackendError::Failed(message));
            }
        };
        self.memory.check_exit(&who, Some(status))?;
        let (ending, output) = (ending(status), quote(&output));
        Err(BackendError::Failed(format!("{who} {ending} before the ranks had connected{output}")))
    }

    fn check_none_stopped(&self) -> Result<(), BackendError> {
        if self.processes.job().has_stopped_descendant() {
            let what = "a rank or its parent was stopped from outside while starting";
            return Err(BackendError::Disturbed(what.into()));
        }
        Ok(())
    }

    /// Why some workers haven't connected in time. The others have been told to end.
    fn explain_absence(
        &mut self,
        absent: &[u32],
        wanted: u32,
        refused: u32,
        began: Instant,
    ) -> BackendError {
        let seconds = began.elapsed().as_secs();
        let first = absent.first().map_or(0, |&rank| rank as usize);
        if self.processes.has_launcher()
            && let Some(status) = self.processes.await_exit(first)
            && let Err(killed) = self.memory.check_exit(&format!("rank {first}"), Some(status))
        {
            return killed;
        }
        let refused = match refused {
            0 => String::new(),
            count => format!(", and {count} connections didn't show this run's secret"),
        };
        BackendError::Failed(format!(
            "only {} of {wanted} workers connected within {seconds} s{refused}{}",
            wanted as usize - absent.len(),
            quote(&self.processes.output_about(first))
        ))
    }

    fn await_ready(&mut self, connections: &mut Connections) -> Result<(), BackendError> {
        let mut unready: BTreeSet<_> = (0..connections.workers()).collect();
        // Counted in waits that ran out, so that time in which the tool was stopped is left out.
        let mut waited = Duration::ZERO;
        while let Some(&first) = unready.first() {
            match connections.next(Instant::now() + STOP_CHECK_INTERVAL)? {
                Some(Event::Said(worker, Reply::Ready {})) if unready.remove(&worker) => {}
                Some(Event::Said(worker, reply)) => return Err(out_of_place(worker, &reply)),
                Some(Event::Lost(worker)) => {
                    outside::check_not_stopped(&self.processes, connections)?;
                    let mut dead = vec![worker];
                    dead.extend(connections.dying_workers());
                    connections.close();
                    let report = outside::exit_report(&mut self.processes, &dead, self.memory)?;
                    let message = format!("while starting, rank {worker} {report}");
                    return Err(BackendError::Failed(message));
                }
                None if waited < self.limit => {
                    waited += STOP_CHECK_INTERVAL;
                    outside::check_parent(&mut self.processes, self.memory)?;
                    self.check_none_stopped()?;
                }
                None => {
                    let output = quote(&self.processes.output_about(first));
                    let seconds = self.limit.as_secs();
                    let message = format!("rank {first} wasn't ready within {seconds} s{output}");
                    return Err(BackendError::Failed(message));
                }
            }
        }
        Ok(())
    }
}

fn check_place(hello: &Hello, size: u32, ranks: u32) -> Result<(), BackendError> {
    if hello.size != size || hello.rank >= size {
        let message = format!("a worker is rank {} of {}, among {size}", hello.rank, hello.size);
        Err(BackendError::Failed(message))
    } else if size < ranks {
        Err(BackendError::Refused(format!(
            "{ranks} ranks are needed, but the launcher starts {size}; \
             write {{ranks}} where its command takes their number"
        )))
    } else {
        Ok(())
    }
}

fn start_message(setup: &Setup, world: &World, hosts: &[String], worker: usize) -> Start {
    let beside_it = |hosts_of: &[String]| hosts_of.iter().filter(|h| **h == hosts[worker]).count();
    let spare = worker >= world.ranks as usize;
    Start {
        rank: if spare { 0 } else { worker as u32 },
        world: if spare { World { ranks: 1, groups: Vec::new() } } else { world.clone() },
        local_rank: beside_it(&hosts[..worker]) as u32,
        local_size: beside_it(if spare { hosts } else { &hosts[..world.ranks as usize] }) as u32,
        spare,
        setting_prefixes: SETTING_PREFIXES.map(String::from).into(),
        config: setup.recipe.config.clone(),
    }
}
