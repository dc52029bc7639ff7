//! What the dumps lack, and what was assumed in its place.

use p2pfuzz_schedule::Rank;
use p2pfuzz_sim::Profile;

use super::{Analysis, Cause, Explanation, Job, gaps};
use crate::input::dumps::history::{History, PostKind};
use crate::input::dumps::{Recorder, Skipped};
use crate::words;

/// How many files are named for each reason, and how many ranks' files. The JSON has them all.
const FILES_NAMED: usize = 20;

fn ranks_where(job: &Job, holds: impl Fn(&History) -> bool) -> Option<String> {
    let ranks = job.ranks_where(holds);
    (!ranks.is_empty()).then(|| words::ranks(&ranks))
}

/// Why each missing rank is missing, and then the other files that weren't used.
fn files(job: &Job) -> Vec<String> {
    let (lost, others) = job.skipped.split_at(job.skipped.partition_point(|f| f.rank.is_some()));
    let why = |Skipped { file, rank, reason, .. }: &Skipped| {
        Some(format!("rank {} counts as missing: `{file}` {reason}", (*rank)?))
    };
    let mut notes: Vec<_> = lost.iter().take(FILES_NAMED).filter_map(why).collect();
    let unnamed: Vec<_> = lost.iter().skip(FILES_NAMED).filter_map(|file| file.rank).collect();
    if !unnamed.is_empty() {
        notes.push(format!(
            "the files of {} can't be used either: see `--json`",
            words::ranks(&unnamed)
        ));
    }
    let mut absent = job.missing();
    absent.retain(|&rank| lost.binary_search_by_key(&Some(rank), |file| file.rank).is_err());
    if !absent.is_empty() {
        notes.push(format!("there is no dump of {}", words::ranks(&absent)));
    }
    let mut others: Vec<_> = others.iter().collect();
    others.sort_by_key(|file| &file.reason);
    for alike in others.chunk_by(|a, b| a.reason == b.reason) {
        let names = alike.iter().take(FILES_NAMED).map(|skipped| format!("`{}`", skipped.file));
        let more = (alike.len() > FILES_NAMED)
            .then(|| format!("{} more in `--json`", words::thousands(alike.len() - FILES_NAMED)));
        let which = words::agree(alike.len(), "which", "each of which");
        notes.push(format!(
            "skipped {}, {which} {}",
            words::and(names.chain(more)),
            alike[0].reason
        ));
    }
    notes
}

impl Analysis<'_> {
    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = self.gaps();
        let assumptions = self.assumptions().into_iter().filter(|&(is_made, _)| is_made);
        notes.extend(assumptions.map(|(_, text)| text.to_owned()));
        notes
    }

    /// The missing ranks that others wait for, where a cause is proven without them.
    pub(super) fn unseen_suspects(&self) -> Vec<Rank> {
        let awaited = gaps::awaited_missing(self.job).into_keys();
        awaited.filter(|_| self.cause() != Cause::Unknown).collect()
    }

    fn gaps(&self) -> Vec<String> {
        let job = self.job;
        let mut gaps = files(job);
        let suspects = self.unseen_suspects();
        if !suspects.is_empty() {
            gaps.push(format!(
                "others also wait for {}, which may be at fault too",
                words::ranks(&suspects)
            ));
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
        if job.profile.gpu && !["", "nccl", "nccl2", "nccl-lazy", "xccl"].contains(&&*job.library) {
            let library = words::shortened(&job.library, 40);
            gaps.push(format!("`{library}` is taken to follow NCCL's rules"));
        }
        gaps
    }

    fn assumptions(&self) -> [(bool, &'static str); 12] {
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
                job.profile == Profile::NCCL_EAGER && !job.recorder.is_hook(),
                "unbatched ops are taken to share their group's communicator, as with `device_id`",
            ),
            (
                job.profile == Profile::NCCL
                    && problems.is_some()
                    && job.present().any(|(_, h)| is_mixed(h)),
                "unbatched ops are taken to have communicators of their own; if the job gives `device_id`, pass `--profile nccl-eager`",
            ),
            (
                job.recorder.is_hook() && job.open_posts().any(|(_, post)| post.ops.len() > 1),
                "these dumps don't mark batches, so ops in a row are taken for one unless their stacks say otherwise",
            ),
            (
                is_stuck && (job.recorder == Recorder::Gloo || hides_messages),
                "these dumps don't record every send and receive, so a hang among those doesn't show",
            ),
            (
                job.groups.iter().any(|group| group.is_inferred),
                "a group whose members aren't recorded is taken to be the ranks that were seen to use it",
            ),
            (
                job.recorder == Recorder::Xccl && self.cause() != Cause::None,
                "XCCL retires an op when it is posted, so one that is retired may not have finished",
            ),
            (
                problems.is_some(),
                "the lines above stand for the dumps' entries; buffers, roots and splits are made up",
            ),
        ]
    }
}
