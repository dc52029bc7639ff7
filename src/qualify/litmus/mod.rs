//! Small experiments that show which rules of its profile a backend really follows.

mod table;

use std::fmt;

use anstyle::AnsiColor;
use p2pfuzz_schedule::{
    Backend, BackendError, Launch, Observation, Patience, Plan, Schedule, StopKind, Switch,
    printable, text,
};
use p2pfuzz_sim::check::{Checker, Verdict};
use p2pfuzz_sim::fault::{self, Known};
use p2pfuzz_sim::predict::predict;
use p2pfuzz_sim::{Matching, Profile};
use serde::Serialize;

use self::table::{Litmus, PassesIf};
use super::retry::is_outside_cause;

/// What one experiment showed about one rule.
#[derive(Clone, Debug, Serialize)]
pub struct Reading {
    /// The rule, as a statement that is true or false of a backend.
    pub rule: &'static str,
    /// What the profile says.
    pub promised: bool,
    /// What the backend did, where the experiment could tell.
    pub observed: Option<bool>,
    /// How the two compare.
    pub agreement: Agreement,
    /// What happened, and why that doesn't settle it where it doesn't.
    pub note: String,
    /// The text of the schedule that was run.
    pub schedule: String,
}

/// How an observation compares with a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Agreement {
    /// The backend did as the profile says.
    Agrees,
    /// The backend coped with something that the profile doesn't promise.
    Allowed,
    /// The experiment can't tell on this backend.
    NotObservable,
    /// It failed, on a schedule that trips a defect of the catalogue.
    KnownDefect,
    /// The profile or the backend is wrong.
    Contradicts,
    /// The backend did as the profile says once a setting was changed. The note names it.
    AgreesWithSetting,
}

impl Reading {
    /// The heading of the table whose rows are readings.
    pub const HEADING: &str = "  promised  observed                  rule";
}

/// A row of a table, in colour.
impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, colour) = match self.agreement {
            Agreement::Agrees => ("agrees", AnsiColor::Green),
            Agreement::AgreesWithSetting => ("with a setting", AnsiColor::Yellow),
            Agreement::Allowed => ("allowed", AnsiColor::Green),
            Agreement::NotObservable => ("not observable", AnsiColor::Yellow),
            Agreement::KnownDefect => ("known defect", AnsiColor::Yellow),
            Agreement::Contradicts => ("CONTRADICTS", AnsiColor::BrightRed),
        };
        let answer = |holds| if holds { "yes" } else { "no" };
        let (promised, observed) = (answer(self.promised), self.observed.map_or("?", answer));
        let style = colour.on_default();
        writeln!(f, "  {promised:10}{observed:10}{style}{word:16}{style:#}{}", self.rule)?;
        match self.agreement {
            Agreement::Agrees => Ok(()),
            _ => writeln!(f, "{:40}{}", "", printable(&self.note)),
        }
    }
}

/// Runs each experiment on a fresh launch, as the iterator is advanced.
pub fn readings(
    backend: &mut dyn Backend,
    profile: &Profile,
) -> impl ExactSizeIterator<Item = Result<Reading, BackendError>> {
    table::ALL.iter().map(move |litmus| {
        let experiment = Experiment::new(litmus, profile);
        match experiment.read(backend, Patience::Normal)? {
            // A slow machine looks like a hang, so a contradiction is tried again with a long deadline.
            first if first.agreement == Agreement::Contradicts => {
                experiment.read(backend, Patience::Long)
            }
            first => Ok(first),
        }
    })
}

/// How a run went, with what was seen.
enum Run {
    Passed(&'static str),
    /// It passed only with a switch set.
    PassedWith(String),
    Failed(String),
    Unclear(String),
}

struct Experiment<'a> {
    litmus: &'a Litmus,
    profile: &'a Profile,
    schedule: Schedule,
    plan: Plan,
}

impl<'a> Experiment<'a> {
    fn new(litmus: &'a Litmus, profile: &'a Profile) -> Self {
        let (schedule, mut plan) =
            text::parse_and_lower(&litmus.text()).expect("litmus schedules are valid");
        // The expected data is that of the most permissive profile, on which tags select messages
        // and a receive may be longer than its message.
        predict(&mut plan, Profile::MPI).expect("litmus schedules are small");
        Self { litmus, profile, schedule, plan }
    }

    fn read(&self, backend: &mut dyn Backend, patience: Patience) -> Result<Reading, BackendError> {
        let Litmus { question, pass_means, may_pass_anyway, masked_by, .. } = *self.litmus;
        let (rule, promised) = (question.text(), question.answer(self.profile));
        let mask = masked_by.filter(|other| other.holds(self.profile));
        let should_pass = promised == pass_means;
        let (observed, agreement, note) = match self.run_with_switches(backend, patience)? {
            Run::Passed(seen) if should_pass => (Some(pass_means), Agreement::Agrees, seen.into()),
            Run::Passed(seen) if may_pass_anyway => {
                (Some(pass_means), Agreement::Allowed, format!("{seen}, which isn't promised"))
            }
            Run::Passed(seen) => (Some(pass_means), Agreement::Contradicts, seen.into()),
            Run::PassedWith(seen) => (Some(pass_means), Agreement::AgreesWithSetting, seen),
            Run::Failed(seen) if let Some(other) = mask => {
                (None, Agreement::NotObservable, format!("{seen}, perhaps because {other}"))
            }
            Run::Failed(seen) if !should_pass => (Some(promised), Agreement::Agrees, seen),
            Run::Failed(seen) => match self.known_defect() {
                Some(name) => (None, Agreement::KnownDefect, format!("{seen}: see `{name}`")),
                None => (Some(!promised), Agreement::Contradicts, seen),
            },
            Run::Unclear(why) => (None, Agreement::NotObservable, why),
        };
        let schedule = self.schedule.to_string();
        Ok(Reading { rule, promised, observed, agreement, note, schedule })
    }

    /// Runs it, and tries the backend's switches on an unexpected failure between a batched and an
    /// unbatched op. If one cures that, the two do share a communicator: no setting changes that.
    fn run_with_switches(
        &self,
        backend: &mut dyn Backend,
        patience: Patience,
    ) -> Result<Run, BackendError> {
        let run = self.run(backend, patience, &Switch::default())?;
        let is_expected = self.litmus.question.answer(self.profile) != self.litmus.pass_means;
        if let Run::Failed(seen) = &run
            && self.litmus.mixes_batching
            && !is_expected
        {
            for switch in backend.capabilities().switches {
                if let Run::Passed(_) = self.run(backend, patience, &switch)? {
                    return Ok(Run::PassedWith(format!(
                        "a batched send to an unbatched receive {seen}, but finished with {switch}"
                    )));
                }
            }
        }
        Ok(run)
    }

    fn run(
        &self,
        backend: &mut dyn Backend,
        patience: Patience,
        switch: &Switch,
    ) -> Result<Run, BackendError> {
        let world = &self.plan.world;
        if backend.capabilities().max_ranks.is_some_and(|most| most < world.ranks) {
            return Ok(Run::Unclear(format!("needs {} ranks", world.ranks)));
        }
        let mut launch = Launch::new(world.clone(), 0);
        launch.switch = switch.clone();
        let seen = match backend.launch(&launch).and_then(|()| backend.run(&self.plan, patience)) {
            Err(BackendError::Refused(why)) => return Ok(Run::Unclear(why)),
            Err(cause) if is_outside_cause(&cause) => return Ok(Run::Unclear(cause.to_string())),
            seen => seen?,
        };
        Ok(match (self.litmus.passes_if, seen.stops.first()) {
            (PassesIf::HostPasses(statements), _) => self.host_progress(&seen, statements),
            (_, Some(stop)) => Run::Failed(describe(&stop.kind)),
            (PassesIf::Finishes, None) => Run::Passed("finished"),
            (PassesIf::Delivers, None) if seen.is_clean() => {
                Run::Passed("delivered the right data")
            }
            (PassesIf::Delivers, None) => Run::Failed("delivered wrong data".into()),
        })
    }

    /// Whether rank 0's host got past its last `statements`, judged by where it was left stuck.
    fn host_progress(&self, seen: &Observation, statements: usize) -> Run {
        const WENT_ON: &str = "the host went on";
        let Some(stop) = seen.stops.iter().find(|stop| stop.rank == 0) else {
            return Run::Passed(WENT_ON);
        };
        let (StopKind::Stuck, Some(step)) = (&stop.kind, stop.step) else {
            return Run::Unclear(describe(&stop.kind));
        };
        match self.schedule.ranks[0].len().saturating_sub(self.plan[step].statement as usize) {
            0 => Run::Passed(WENT_ON),
            left if left <= statements => Run::Failed("the host blocked".into()),
            _ => Run::Unclear("the host was stuck before it got that far".into()),
        }
    }

    fn known_defect(&self) -> Option<&'static str> {
        let matching = Matching::new(&self.plan, self.profile);
        let is_ok = Checker::new(&self.plan, self.profile, &matching).verdict() == Verdict::Ok;
        let tripped = is_ok.then(|| fault::tripped(&self.plan, &matching, self.profile))?;
        // Nearly every batch trips some defect that was only reported, which would excuse anything.
        let mut defects = tripped.iter().map(|tripped| tripped.defect);
        defects.find(|defect| defect.known == Known::Measured).map(|defect| defect.name)
    }
}

fn describe(stop: &StopKind) -> String {
    let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
    match stop {
        StopKind::Stuck => "hung".into(),
        StopKind::Error(text) => format!("gave an error: {}", first_line(text)),
        StopKind::Crash(text) => format!("crashed: {}", first_line(text)),
    }
}
