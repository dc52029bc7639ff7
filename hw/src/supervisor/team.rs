//! The ranks of one launch, from being started to being ready.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::time::{Duration, Instant};

use p2pfuzz_schedule::{BackendError, Launch, World};

use super::door::Door;
use super::parent::{Forker, Parent};
use super::switchboard::{Event, Switchboard, out_of_place};
use super::{Site, environment};
use crate::Session;
use crate::protocol::link::Link;
use crate::protocol::{Hello, Reply, Request, Start};

/// How long workers may take to connect, and again to get ready. Importing torch from a network
/// file system can take a minute.
const START_TIME: Duration = Duration::from_secs(120);
/// The same for forked ranks, which have nothing left to load and another way to be started.
const FORKED_START_TIME: Duration = Duration::from_secs(30);
/// The same under a launcher, which may have to queue for its machines.
pub(super) const LAUNCHED_START_TIME: Duration = Duration::from_secs(300);

/// Ranks that are ready for runs.
pub(super) struct Team {
    pub board: Switchboard,
    pub parent: Parent,
    pub world: World,
    pub hosts: Vec<String>,
    /// Whether every rank has finished every run that it was given.
    pub is_whole: bool,
}

impl Team {
    /// Starts the ranks: with the launcher if there is one, or else with `forker` if given.
    pub fn start(
        site: &Site,
        launch: &Launch,
        forker: Option<Box<Forker>>,
    ) -> Result<Self, BackendError> {
        let ranks = launch.world.ranks;
        let door = Door::open(&site.session, site.options.listen.as_deref())?;
        let mut variables = door.pass();
        variables.extend(launch.switch.0.iter().cloned());
        let (mut parent, limit) = match (site.launcher(), forker) {
            (Some(launcher), _) => {
                (Parent::launch(site, launcher, ranks, &variables)?, LAUNCHED_START_TIME)
            }
            (None, Some(forker)) => {
                (Parent::fork(site, forker, ranks, &variables)?, FORKED_START_TIME)
            }
            (None, None) => {
                (Parent::spawn(site, &site.recipe.command, ranks, &variables)?, START_TIME)
            }
        };
        let started = gather(&site.session, door, &mut parent, ranks, limit).and_then(|workers| {
            let (hosts, links): (Vec<_>, _) = workers.into_iter().unzip();
            let mut board = Switchboard::new(&site.session, links, ranks as usize)?;
            for worker in 0..hosts.len() {
                let start = start_message(site, &launch.world, &hosts, worker);
                board.send(&site.session, worker, &Request::Start(start))?;
            }
            await_ready(&site.session, &mut board, &mut parent, limit)?;
            Ok((board, hosts))
        });
        match started {
            Ok((board, hosts)) => {
                Ok(Self { board, parent, world: launch.world.clone(), hosts, is_whole: true })
            }
            Err(error) => {
                parent.end(&site.session);
                Err(error)
            }
        }
    }

    /// Ends the ranks. Their forker comes back, if they had one and it still works.
    pub fn end(mut self, session: &Session) -> Option<Box<Forker>> {
        self.board.hang_up();
        self.parent.end(session)
    }
}

/// Starts a forker, and waits until it has loaded what it needs.
pub(super) fn start_forker(site: &Site, words: &[OsString]) -> Result<Box<Forker>, BackendError> {
    let door = Door::open(&site.session, None)?;
    let mut parent = Parent::spawn(site, words, 1, &door.pass())?;
    let workers = gather(&site.session, door, &mut parent, 1, START_TIME)?;
    let links = workers.into_iter().map(|(_, link)| link).collect();
    let mut board = Switchboard::new(&site.session, links, 1)?;
    await_ready(&site.session, &mut board, &mut parent, START_TIME)?;
    let Parent::Tool(job) = parent else { unreachable!("the tool spawned it") };
    Ok(Forker::new(job, board))
}

/// Admits every worker, and gives each one's machine and connection, by rank.
fn gather(
    session: &Session,
    mut door: Door,
    parent: &mut Parent,
    ranks: u32,
    limit: Duration,
) -> Result<Vec<(String, Link)>, BackendError> {
    let deadline = Instant::now() + limit;
    let (mut workers, mut size) = (BTreeMap::new(), None);
    while size != Some(workers.len() as u32) {
        session.check_interrupt()?;
        let admitted = door.admit()?;
        if admitted.is_empty() {
            parent.check_starting(session)?;
        }
        for (hello, link) in admitted {
            session.tidy_after(hello.pid);
            check_place(&hello, *size.get_or_insert(hello.size), ranks)?;
            if workers.insert(hello.rank, (hello.host, link)).is_some() {
                return Err(BackendError::Failed(format!("two workers are rank {}", hello.rank)));
            }
        }
        if Instant::now() > deadline {
            let (came, wanted, seconds) = (workers.len(), size.unwrap_or(ranks), limit.as_secs());
            let refused = match door.refused {
                0 => String::new(),
                count => format!(", and {count} connections didn't show this run's secret"),
            };
            return Err(BackendError::Failed(format!(
                "only {came} of {wanted} workers connected within {seconds} s{refused}{}",
                parent.output(0)
            )));
        }
    }
    Ok(workers.into_values().collect())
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

fn start_message(site: &Site, world: &World, hosts: &[String], worker: usize) -> Start {
    let beside_it = |hosts_of: &[String]| hosts_of.iter().filter(|h| **h == hosts[worker]).count();
    let spare = worker >= world.ranks as usize;
    Start {
        rank: if spare { 0 } else { worker as u32 },
        world: if spare { World { ranks: 1, groups: Vec::new() } } else { world.clone() },
        local_rank: beside_it(&hosts[..worker]) as u32,
        local_size: beside_it(if spare { hosts } else { &hosts[..world.ranks as usize] }) as u32,
        spare,
        setting_prefixes: environment::SETTING_PREFIXES.map(String::from).into(),
        config: site.recipe.config.clone(),
    }
}

fn await_ready(
    session: &Session,
    board: &mut Switchboard,
    parent: &mut Parent,
    limit: Duration,
) -> Result<(), BackendError> {
    let deadline = Instant::now() + limit;
    let mut unready: BTreeSet<_> = (0..board.workers()).collect();
    while let Some(&first) = unready.first() {
        let message = match board.next(session, deadline)? {
            Some(Event::Said(worker, Reply::Ready {})) if unready.remove(&worker) => continue,
            Some(Event::Said(worker, reply)) => return Err(out_of_place(worker, &reply)),
            Some(Event::Lost(worker)) => {
                board.hang_up();
                format!("while starting, rank {worker} {}", parent.obituary(session, worker)?)
            }
            None => {
                let (seconds, output) = (limit.as_secs(), parent.output(first));
                format!("rank {first} wasn't ready within {seconds} s{output}")
            }
        };
        return Err(BackendError::Failed(message));
    }
    Ok(())
}
