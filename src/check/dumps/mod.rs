//! Says why a torch job has hung, from its Flight Recorder dumps.
//!
//! Each cause is looked for in turn. One that the dumps prove, whatever they leave out, is the
//! answer. One that only fits them is a *reading*, and so is each thing that could be true in its
//! place. If nothing is proven, the answer is `unknown`, with all the readings.
//!
//! ```
//! use p2pfuzz::dumps::{Analysis, Cause, Job};
//!
//! let job = Job::load("examples/dumps/stalled-rank".as_ref(), &[])?;
//! let analysis = Analysis::new(&job)?;
//! assert_eq!(analysis.cause(), Cause::StoppedRank);
//! assert_eq!(analysis.culprits(), [3]);
//! # Ok::<(), p2pfuzz::LoadError>(())
//! ```

mod backend;
mod gaps;
mod json;
mod notes;
mod report;
mod schedule;
mod stopped;

use std::fmt;

use p2pfuzz_schedule::Rank;
use serde::{Serialize, Serializer};

pub use json::JobResult;

pub use crate::input::dumps::Job;
use crate::input::dumps::PostRef;
use crate::input::dumps::excerpt::Wait;
use crate::{LoadError, words};

/// Why a job has hung.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It hasn't: everything that was posted has finished.
    None,
    /// The ranks' calls mismatch or deadlock.
    Schedule,
    /// The others wait for a rank that has stopped posting.
    StoppedRank,
    /// Ops that wait for nothing in the schedule don't finish.
    Backend,
    /// The dumps don't settle it.
    Unknown,
}

impl Cause {
    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Schedule => "schedule",
            Self::StoppedRank => "stopped-rank",
            Self::Backend => "backend",
            Self::Unknown => "unknown",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What a job's dumps show. It displays as diagnostics with ANSI colours.
pub struct Analysis<'a> {
    job: &'a Job,
    answer: Answer,
}

struct Answer {
    cause: Cause,
    /// Ascending. There are none where the dumps don't single any out.
    culprits: Vec<Rank>,
    /// The posts whose stacks the user should see.
    places: Vec<PostRef>,
    explanation: Explanation,
}

enum Explanation {
    None,
    /// The checker's, of an excerpt.
    Problems(Box<schedule::Problems>),
    Prose(Prose),
}

/// One account of the job that fits its dumps.
#[derive(Clone, Debug, Serialize)]
struct Reading {
    cause: Cause,
    /// Those of which one or more would be at fault, where that can be narrowed down.
    ranks: Vec<Rank>,
    message: String,
    /// What would show that it is the true one.
    test: &'static str,
}

/// What has been found that is short of proof.
#[derive(Default)]
struct Unproven {
    prose: Prose,
    places: Vec<PostRef>,
}

impl Unproven {
    fn add(
        &mut self,
        cause: Cause,
        ranks: &[Rank],
        message: impl Into<String>,
        test: &'static str,
    ) {
        let (ranks, message) = (ranks.to_vec(), message.into());
        self.prose.readings.push(Reading { cause, ranks, message, test });
    }
}

/// What no schedule can show.
#[derive(Default)]
struct Prose {
    title: String,
    notes: Vec<String>,
    readings: Vec<Reading>,
    /// Its lines.
    help: Vec<String>,
}

impl Prose {
    fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), ..Self::default() }
    }

    fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    fn help(mut self, line: impl Into<String>) -> Self {
        self.help.push(line.into());
        self
    }
}

impl Answer {
    fn new(
        cause: Cause,
        mut culprits: Vec<Rank>,
        places: Vec<PostRef>,
        explanation: Explanation,
    ) -> Self {
        culprits.sort_unstable();
        culprits.dedup();
        Self { cause, culprits, places, explanation }
    }
}

impl<'a> Analysis<'a> {
    /// Judges `job`. It fails only if the unfinished ops are past the limits of a schedule.
    pub fn new(job: &'a Job) -> Result<Self, LoadError> {
        Ok(Self { job, answer: answer(job)? })
    }

    /// Why the job has hung.
    pub fn cause(&self) -> Cause {
        self.answer.cause
    }

    /// The global ranks at the root, ascending, if the dumps single any out.
    pub fn culprits(&self) -> &[Rank] {
        &self.answer.culprits
    }
}

/// What holds whatever the ranks wait for comes first, and what rests on assumed waits last.
fn answer(job: &Job) -> Result<Answer, LoadError> {
    if let Some(answer) = schedule::mismatch(job)? {
        return Ok(answer);
    }
    if let Some(answer) = schedule::deadlock(job, Wait::AtEnd)? {
        return Ok(answer);
    }
    let mut unproven = Unproven::default();
    if job.open_posts().next().is_none() {
        gaps::with_nothing_open(job, &mut unproven);
    } else if let Some(answer) = why_open(job, &mut unproven)? {
        return Ok(answer);
    }
    let Unproven { mut prose, mut places } = unproven;
    if prose.readings.is_empty() {
        return Ok(Answer::new(Cause::None, Vec::new(), Vec::new(), Explanation::None));
    }
    prose.title = format!("the dumps fit {} readings", prose.readings.len());
    if places.is_empty() {
        places.extend(job.present().filter_map(|(rank, _)| waiting_post(job, rank)));
    }
    Ok(Answer::new(Cause::Unknown, Vec::new(), places, Explanation::Prose(prose)))
}

/// The proven cause of the open posts, if there is one.
fn why_open(job: &Job, unproven: &mut Unproven) -> Result<Option<Answer>, LoadError> {
    let stalls = job.stalls();
    let proven = schedule::leftover(job)?
        .or_else(|| stopped::answer(job, &stalls, unproven))
        .or_else(|| backend::answer(job, &stalls, unproven));
    if proven.is_some() {
        return Ok(proven);
    }
    if let Some(deadlock) = schedule::deadlock(job, Wait::AtOnce)? {
        if !job.could_drain(&deadlock.places, &stalls) {
            return Ok(Some(deadlock));
        }
        let ranks = words::ranks(&deadlock.culprits);
        let message = format!("{ranks} wait for each op before the next, and so for each other");
        let test = "their lines below wait at once, with no `async_op=True`";
        unproven.add(Cause::Schedule, &deadlock.culprits, message, test);
        unproven.places.extend(deadlock.places);
    }
    gaps::with_open_posts(job, unproven);
    Ok(None)
}

/// Where a stuck rank waits, if it waits for its first op that it hasn't gone past.
fn waiting_post(job: &Job, rank: Rank) -> Option<PostRef> {
    let (index, _) = job.history(rank)?.open_posts().min_by_key(|(_, post)| post.is_passed)?;
    Some(PostRef { rank, index })
}
