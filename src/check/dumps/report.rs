//! An analysis as it is printed.

use std::fmt::{self, Display, Formatter};

use annotate_snippets::Level;
use p2pfuzz_schedule::{Direction, Rank, printable};
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::schedule::Problems;
use super::{Analysis, Cause, Explanation, Job, Prose, Reading};
use crate::check::diagnose::{Diagnosis, Drawing};
use crate::input::dumps::PostRef;
use crate::input::dumps::history::{Frame, PostKind, RecordedCollective, State};
use crate::words;

/// The text has this many stacks, and of each this many frames. The JSON has them all.
const STACKS_SHOWN: usize = 6;
const FRAMES_SHOWN: usize = 12;

/// As in "send to rank 3" or "all_reduce #7 in group `TENSOR_GROUP` (35)", to follow "rank 2's".
pub(super) fn describe(job: &Job, at: PostRef) -> String {
    let post = job.post(at);
    let ops = job.owner(at).ops_of(post);
    let what = match post.kind {
        PostKind::Single if ops[0].direction == Direction::Send => {
            format!("send to rank {}", ops[0].peer)
        }
        PostKind::Single => format!("receive from rank {}", ops[0].peer),
        PostKind::Batch => {
            let mut peers: Vec<_> = ops.iter().map(|op| op.peer).collect();
            peers.sort_unstable();
            peers.dedup();
            format!("batch with {}", words::ranks(&peers))
        }
        PostKind::Collective(RecordedCollective::Known(kind, _)) => format!("{kind} #{}", post.seq),
        PostKind::Collective(RecordedCollective::Barrier) => format!("barrier #{}", post.seq),
        PostKind::Collective(RecordedCollective::Other) => format!("collective #{}", post.seq),
    };
    let group = &job.groups[post.group as usize];
    let [name, description] =
        [&group.name, &group.description].map(|text| words::shortened(text, 80));
    match &*description {
        _ if group.is_default() => what,
        "" | "undefined" => format!("{what} in group {name}"),
        _ => format!("{what} in group {name} ({description})"),
    }
}

/// Where a rank's program was when it posted something.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Stack {
    rank: Rank,
    op: String,
    /// Null where the dump doesn't tell.
    finished: Option<bool>,
    pub frames: Vec<Frame>,
}

impl Problems {
    pub fn diagnosis(&self) -> Diagnosis<'_> {
        Diagnosis::of_reports(&self.document, [(&self.profile, self.report.clone())])
    }
}

impl Analysis<'_> {
    /// One for each rank, the culprits' first.
    pub(super) fn stacks(&self) -> Vec<Stack> {
        let mut places = self.answer.places.clone();
        let mut seen = FxHashSet::default();
        places.retain(|at| seen.insert(at.rank));
        places.sort_by_key(|at| (!self.is_culprit(at.rank), at.rank));
        let stack = |at: PostRef| Stack {
            rank: at.rank,
            op: describe(self.job, at),
            finished: Some(self.job.post(at).state)
                .filter(|&s| s != State::Unsure)
                .map(|s| s == State::Finished),
            frames: self.job.stack(at).to_vec(),
        };
        places.into_iter().map(stack).collect()
    }

    fn is_culprit(&self, rank: Rank) -> bool {
        self.culprits().binary_search(&rank).is_ok()
    }

    /// The ranks with something unfinished that aren't at the root.
    pub(super) fn stuck(&self) -> Vec<Rank> {
        let busy = self.job.present().filter(|(_, history)| !history.is_idle());
        busy.map(|(rank, _)| rank).filter(|&rank| !self.is_culprit(rank)).collect()
    }

    fn write_stacks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let stacks = self.stacks();
        for Stack { rank, op, finished, frames } in stacks.iter().take(STACKS_SHOWN) {
            let verb = match finished {
                Some(true) => "has finished",
                Some(false) => "has not finished",
                None => "may not have finished",
            };
            writeln!(f, "rank {rank} {verb} its {}", printable(op))?;
            for Frame { file, line, function } in frames.iter().take(FRAMES_SHOWN) {
                writeln!(f, "    {}:{line} in {}", printable(file), printable(function))?;
            }
            if frames.len() > FRAMES_SHOWN {
                writeln!(
                    f,
                    "    ... and {}",
                    words::count(frames.len() - FRAMES_SHOWN, "more frame")
                )?;
            }
        }
        if stacks.len() > STACKS_SHOWN {
            writeln!(
                f,
                "... and {}: see `--json`",
                words::count(stacks.len() - STACKS_SHOWN, "more rank")
            )?;
        }
        let stuck = self.stuck();
        if !stuck.is_empty() {
            let are = words::agree(stuck.len(), "is", "are");
            let behind = match self.culprits() {
                culprits @ [_, ..] if self.unseen_suspects().is_empty() => {
                    format!(" behind {}", words::ranks(culprits))
                }
                _ => String::new(),
            };
            writeln!(f, "{} {are} stuck{behind}", words::ranks(&stuck))?;
        }
        if stacks.is_empty() && stuck.is_empty() { Ok(()) } else { writeln!(f) }
    }
}

impl Display for Analysis<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.answer.explanation {
            Explanation::None => {}
            Explanation::Problems(problems) => problems.diagnosis().write_problems(f)?,
            Explanation::Prose(Prose { title, notes, readings, help }) => {
                let mut drawing = Drawing::new(Level::ERROR, title);
                for note in notes {
                    drawing = drawing.footer("note", &[note]);
                }
                for Reading { cause, message, test, .. } in readings {
                    drawing = drawing.footer(cause.name(), &[message, &format!("to tell: {test}")]);
                }
                if !help.is_empty() {
                    drawing = drawing.footer("help", help);
                }
                writeln!(f, "{}\n", drawing.finish())?;
            }
        }
        self.write_stacks(f)?;
        self.notes().iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))?;
        let ranks = words::count(self.job.histories.len(), "rank");
        write!(f, "{} ({ranks} on {}): ", printable(&self.job.name), self.job.profile)?;
        match (self.cause(), self.culprits()) {
            (Cause::None, _) => writeln!(f, "cause none: every op that was posted has finished"),
            (cause, []) => writeln!(f, "cause {cause}"),
            (cause, culprits) => writeln!(f, "cause {cause}, at {}", words::ranks(culprits)),
        }
    }
}
