//! What an `ok` schedule should still beware of.

use std::mem::discriminant;

use annotate_snippets::Level;
use p2pfuzz_schedule::Plan;
use p2pfuzz_sim::check::{Caution, Checker, Site};
use p2pfuzz_sim::fault::{self, Tripped};
use p2pfuzz_sim::{Matching, Profile};

use super::description::Description;
use super::json::Entry;
use super::places::Places;
use super::snippet::Drawing;
use super::text::by_profiles;
use super::{Diagnosis, Outcome, deadlock, words};

/// The warnings under one profile.
#[derive(Default)]
pub(super) struct Warnings {
    /// The first of each kind, and how many there are of it.
    cautions: Vec<(Caution, usize)>,
    defects: Vec<Tripped>,
}

impl Warnings {
    pub fn new(plan: &Plan, profile: &Profile, matching: &Matching) -> Self {
        let cautions = Checker::new(plan, profile, matching).cautions();
        let kinds = cautions.chunk_by(|a, b| discriminant(a) == discriminant(b));
        let cautions = kinds.map(|of_kind| (of_kind[0].clone(), of_kind.len())).collect();
        let mut defects = fault::tripped(plan, matching, profile);
        defects.retain(|tripped| !tripped.defect.is_obsolete());
        Self { cautions, defects }
    }

    pub fn entries(&self, places: &Places<'_>) -> Vec<Entry> {
        let cautions = self.cautions.iter().map(|(caution, number)| {
            let Explained { kind, description, why, help } = explain(places, caution);
            Entry {
                notes: [why.to_owned()].into_iter().chain(recurrence(*number)).collect(),
                help: help.into(),
                ..Entry::new(
                    kind,
                    description.message(places),
                    places,
                    description.marks.iter().map(|m| m.site),
                )
            }
        });
        let defects = self.defects.iter().map(|tripped| {
            let [what, which, releases, workaround] = describe(places, tripped);
            let message = format!("{what}; {which}; {releases}; {workaround}");
            Entry {
                defect: Some(tripped.defect.name),
                help: tripped.defect.way_around.into(),
                ..Entry::new("known-defect", message, places, [Site::Op(tripped.op)])
            }
        });
        cautions.chain(defects).collect()
    }
}

/// One diagnostic for each caution, and one for all known defects together.
pub(super) fn draw(places: &Places<'_>, outcomes: &[Outcome<'_>]) -> Vec<String> {
    let cautions = outcomes.iter().flat_map(|Outcome { profile, warnings, .. }| {
        warnings.cautions.iter().map(|caution| (*profile, caution))
    });
    let cautions = by_profiles(cautions).into_iter().map(|((caution, number), profiles)| {
        let Explained { description, why, help, .. } = explain(places, caution);
        let title = format!("on {}: {}", words::profiles(&profiles), description.title);
        let drawing = Drawing::new(Level::WARNING, &title).marks(places, &description.marks);
        let notes = [why.to_owned()].into_iter().chain(recurrence(*number));
        notes.fold(drawing, |drawing, note| drawing.footer("note", &[note])).footer("help", &[help])
    });
    cautions.chain(draw_defects(places, outcomes)).map(Drawing::finish).collect()
}

impl Diagnosis<'_> {
    /// Which releases the profiles describe, where a user could take the wrong verdict for theirs:
    /// torch calls both of NCCL's profiles `nccl`.
    pub fn release_note(&self) -> Option<String> {
        let verdict_on = |wanted: &Profile| {
            let outcome = self.outcomes.iter().find(|outcome| outcome.profile.name == wanted.name);
            outcome.map(|outcome| outcome.report.verdict())
        };
        let both = [Profile::NCCL, Profile::NCCL_EAGER];
        let [lazy, eager] = both.map(verdict_on);
        let lines = both.map(|profile| format!("note: {profile} describes {}", profile.releases));
        (lazy.is_some() && lazy != eager).then(|| lines.join("\n"))
    }
}

fn draw_defects(places: &Places<'_>, outcomes: &[Outcome<'_>]) -> Option<Drawing> {
    let tripped =
        || outcomes.iter().flat_map(|o| o.warnings.defects.iter().map(|t| (o.profile, t)));
    let defects = by_profiles(tripped().map(|(profile, tripped)| (profile, tripped.defect)));
    if defects.is_empty() {
        return None;
    }
    let number = words::count(defects.len(), "known defect");
    let title = format!("{} trips {number} of released backends", places.document.name);
    let mut drawing = Drawing::new(Level::WARNING, &title);
    for (defect, profiles) in defects {
        let (_, first) = tripped().find(|(_, tripped)| tripped.defect == defect)?;
        let [what, which, releases, workaround] = describe(places, first);
        let what = format!("on {}: {what}", words::profiles(&profiles));
        drawing = drawing.footer("note", &[what, which, releases, workaround]);
    }
    Some(drawing)
}

fn describe(places: &Places<'_>, &Tripped { defect, op, messages, .. }: &Tripped) -> [String; 4] {
    let others =
        (messages > 1).then(|| format!(" and {}", words::count(messages - 1, "more message")));
    [
        format!("{}: {}", defect.name, defect.behaviour),
        format!("tripped by {}{}", places.cite(Site::Op(op)), others.unwrap_or_default()),
        format!("affects {} ({}: {})", defect.releases, defect.known, defect.source),
        format!("workaround: {}", defect.way_around),
    ]
}

fn recurrence(number: usize) -> Option<String> {
    (number > 1).then(|| format!("the same goes for {}", words::count(number - 1, "more place")))
}

struct Explained {
    kind: &'static str,
    description: Description,
    why: &'static str,
    help: &'static str,
}

fn explain(places: &Places<'_>, caution: &Caution) -> Explained {
    match *caution {
        Caution::Grouping { op, partner, apart_from } => {
            let [rank, peer] = [op, partner].map(|op| places.plan[op].rank);
            let description = Description::new(format!(
                "ranks {rank} and {peer} group their messages differently"
            ));
            let batch = Site::Post(places.plan[op].post);
            let description = match apart_from {
                Some(first) => (description.blame(batch, "posts two messages together"))
                    .mention(Site::Op(first), "is the other end of one")
                    .mention(Site::Op(partner), "is the other end of the other, in another post"),
                None => (description.blame(Site::Op(op), "is batched"))
                    .mention(Site::Op(partner), "is its other end, and is not"),
            };
            Explained {
                kind: "grouping",
                description,
                why: "the GPU libraries don't promise that this works (NVIDIA/nccl#1279)",
                help: "have the two ends group their messages alike",
            }
        }
        Caution::CommunicatorOrder { ref cycle } => {
            let title = "this would deadlock if each rank's posts ran in one order across all its \
                         communicators";
            Explained {
                kind: "communicator-order",
                description: deadlock::mark_cycle(Description::new(title), places, cycle),
                why: "the GPU libraries don't promise that communicators progress independently",
                help: "have all ranks use their communicators in the same order",
            }
        }
    }
}
