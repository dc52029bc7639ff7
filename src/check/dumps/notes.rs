//! What the dumps lack, and what was assumed in its place.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::Profile;

use super::{Analysis, Cause, Explanation, Job};
use crate::input::dumps::history::{History, PostKind};
use crate::words;

/// How many damaged files are named.
const FILES_NAMED: usize = 20;

fn ranks_where(job: &Job, holds: impl Fn(&History) -> bool) -> Option<String> {
    let ranks = job.present().filter(|(_, history)| holds(history));
    let ranks: Vec<Rank> = ranks.map(|(rank, _)| rank).collect();
    (!ranks.is_empty()).then(|| words::ranks(&ranks))
}

impl Analysis<'_> {
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = self.gaps();
        let assumptions = self.assumptions().into_iter().filter(|&(is_made, _)| is_made);
        notes.extend(assumptions.map(|(_, text)| text.to_owned()));
        notes
    }

    fn gaps(&self) -> Vec<String> {
        let job = self.job;
        let lost = |(rank, loss)| format!("rank {rank} counts as missing: {loss}");
        let mut gaps: Vec<_> = job.losses.iter().take(FILES_NAMED).map(lost).collect();
        let named: Vec<_> = job.losses.keys().take(FILES_NAMED).collect();
        let mut unnamed = job.missing();
        unnamed.retain(|rank| !named.contains(&rank));
        if !unnamed.is_empty() {
            gaps.push(format!("there is no dump of {}", words::ranks(&unnamed)));
        }
        if let Some(ranks) = ranks_where(job, |history| history.is_wrapped) {
            gaps.push(format!(
                "the ring buffer has wrapped on {ranks}, so earlier ops are not checked"
            ));
        }
        if let Some(ranks) = ranks_where(job, |history| history.is_filtered) {
            gaps.push(format!(
                "only unfinished ops were dumped on {ranks}, so any that a timeout aborted are gone"
            ));
        }
        if job.profile.gpu && !["", "nccl", "xccl"].contains(&&*job.library) {
            let library = words::shortened(&job.library, 40);
            gaps.push(format!("`{library}` is taken to follow NCCL's rules"));
        }
        gaps
    }

    fn assumptions(&self) -> [(bool, &'static str); 11] {
        let job = self.job;
        let is_stuck = job.open_posts().next().is_some();
        let problems = match &self.answer.explanation {
            Explanation::Problems(problems) => Some(problems),
            _ => None,
        };
        let is_mixed = |history: &History| {
            [PostKind::Batch, PostKind::Single]
                .iter()
                .all(|&kind| history.posts.iter().any(|post| post.kind == kind))
        };
        let hides_messages = job.present().any(|(_, history)| history.has_unrecorded_messages);
        [
            (
                is_stuck && problems.is_none(),
                "the job is taken to have come to a standstill before it was dumped",
            ),
            (
                problems.is_some_and(|problems| problems.assumes_waits),
                "dumps don't record waits, so each op is taken to be waited at once, unless a later one has finished",
            ),
            (
                job.pairing.assumes_rounds,
                "ranks that deal with each other in every batch are taken to have done so from the start",
            ),
            (
                job.pairing.assumes_quiet_collective,
                "no message is taken to be in flight across the last collective that both its ranks finished",
            ),
            (
                job.pairing.assumes_finished_ends,
                "sends and receives that have finished are taken to have met each other",
            ),
            (
                job.profile == Profile::NCCL_EAGER,
                "unbatched ops are taken to share their group's communicator, as with `device_id`",
            ),
            (
                job.profile == Profile::NCCL
                    && problems.is_some()
                    && job.present().any(|(_, h)| is_mixed(h)),
                "unbatched ops are taken to have communicators of their own; if the job gives `device_id`, pass `--profile nccl-eager`",
            ),
            (
                job.library == "gloo" || hides_messages,
                "these dumps don't record sends and receives, so a hang among those alone doesn't show",
            ),
            (
                job.groups.iter().any(|group| group.is_inferred),
                "a group whose members aren't recorded is taken to be the ranks that were seen to use it",
            ),
            (
                job.library == "xccl" && self.cause() != Cause::None,
                "XCCL retires an op when it is posted, so one that is retired may not have finished",
            ),
            (
                problems.is_some(),
                "the lines above stand for the dumps' entries; buffers, roots and splits are made up",
            ),
        ]
    }
}
