//! Says why a torch job has hung, from its Flight Recorder dumps.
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
use crate::input::dumps::history::{History, State};
use crate::{LoadError, words};

/// Why a job has hung.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It hasn't: everything that was posted has finished.
    None,
    /// The ranks' calls mismatch or deadlock.
    Schedule,
    /// The others wait for a rank that has stopped posting, or has died.
    StoppedRank,
    /// Ops that wait for nothing in the schedule don't finish.
    Backend,
    /// The dumps don't settle it.
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Schedule => "schedule",
            Self::StoppedRank => "stopped-rank",
            Self::Backend => "backend",
            Self::Unknown => "unknown",
        })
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

/// What no schedule can show.
struct Prose {
    title: String,
    notes: Vec<String>,
    /// Its lines.
    help: Vec<String>,
}

impl Prose {
    fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), notes: Vec::new(), help: Vec::new() }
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

    fn unknown(prose: Prose, places: Vec<PostRef>) -> Self {
        Self::new(Cause::Unknown, Vec::new(), places, Explanation::Prose(prose))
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
    if job.open_posts().next().is_none() {
        return Ok(nothing_open(job));
    }
    if let Some(answer) = schedule::leftover(job)? {
        return Ok(answer);
    }
    let stalls = job.stalls();
    if let Some(answer) = stopped::idle(job, &stalls).or_else(|| backend::answer(job, &stalls)) {
        return Ok(answer);
    }
    let deadlock = schedule::deadlock(job, Wait::AtOnce)?;
    if let Some(answer) = stopped::missing(job, deadlock.as_ref()) {
        return Ok(answer);
    }
    Ok(deadlock.filter(|_| !stopped::may_wait_for_idle(job)).unwrap_or_else(|| unsettled(job)))
}

fn nothing_open(job: &Job) -> Answer {
    let ranks_where = |holds: fn(&History) -> bool| -> Vec<Rank> {
        job.present().filter(|(_, history)| holds(history)).map(|(rank, _)| rank).collect()
    };
    let unsure = ranks_where(|history| {
        history.may_have_lost_open()
            || history.posts.last().is_some_and(|p| p.state == State::Unsure)
    });
    let missing = job.missing();
    let prose =
        if ranks_where(|history| !history.posts.is_empty() || history.is_filtered).is_empty() {
            Prose::new("the dumps hold no ops")
                .help("run the job with TORCH_FR_BUFFER_SIZE=2000, or a larger buffer")
        } else if !missing.is_empty() {
            Prose::new(format!(
                "nothing is unfinished, but there is no dump of {}",
                words::ranks(&missing)
            ))
        } else if !unsure.is_empty() {
            let title = format!(
                "the dumps don't say whether the last ops of {} finished",
                words::ranks(&unsure)
            );
            Prose::new(title).note("no mismatch or deadlock shows among the ops that they hold")
        } else if job.pairing.contradictions > 0 {
            Prose::new("nothing is unfinished, but some sends and receives don't line up")
                .help(LARGER_BUFFER)
        } else {
            return Answer::new(Cause::None, Vec::new(), Vec::new(), Explanation::None);
        };
    Answer::unknown(prose, Vec::new())
}

const LARGER_BUFFER: &str =
    "dump every entry, with a TORCH_FR_BUFFER_SIZE that holds a whole step or more";

fn unsettled(job: &Job) -> Answer {
    let mut prose = Prose::new("ops are unfinished, and the dumps don't show what holds them up");
    let lost = job.present().filter(|(_, history)| history.may_have_lost_open());
    let lost: Vec<_> = lost.map(|(rank, _)| rank).collect();
    if !lost.is_empty() {
        let ranks = words::ranks(&lost);
        prose = prose.note(format!("the first unfinished op of {ranks} may have been overwritten"));
    }
    prose = if job.present().any(|(_, history)| history.is_wrapped || history.is_filtered) {
        prose.note("the entries that would line the ranks up are gone").help(LARGER_BUFFER)
    } else {
        prose.note(
            "a rank with an asynchronous op in flight may be waiting for it, or may have stopped",
        )
    };
    Answer::unknown(prose.help(stopped::SEE_STACKS), first_open_posts(job))
}

/// Where each stuck rank waits, if it waits for its first op that it hasn't gone past.
fn first_open_posts(job: &Job) -> Vec<PostRef> {
    job.present().filter_map(|(rank, _)| waiting_post(job, rank)).collect()
}

fn waiting_post(job: &Job, rank: Rank) -> Option<PostRef> {
    let (index, _) = job.history(rank)?.open_posts().min_by_key(|(_, post)| post.is_passed)?;
    Some(PostRef { rank, index })
}
