//! The verdicts on every world of a recorded command.

use std::fmt;

use p2pfuzz_schedule::printable;
use p2pfuzz_sim::Profile;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::Review;
use crate::check::diagnose::Diagnosis;
use crate::input::record::{Ending, Recording};
use crate::{Document, LoadError, words};

/// The recordings of one command, of which one is chosen to be kept.
pub struct Worlds {
    recordings: Vec<Recording>,
    documents: Vec<Document>,
    profiles: Vec<&'static Profile>,
    kept: usize,
}

/// A [`Review`] of each world. With one world, it displays as that does.
pub struct Reviews<'a> {
    worlds: &'a Worlds,
    reviews: Vec<Review<'a>>,
    ending: Ending,
}

impl Worlds {
    /// Chooses the first world that has a problem, or else that was cut off, or else the first.
    /// There must be one.
    pub fn new(
        recordings: Vec<Recording>,
        profiles: Vec<&'static Profile>,
    ) -> Result<Self, LoadError> {
        let parse = |(recording, number): (&Recording, u32)| {
            Document::parse(format!("world {number}"), recording.to_string())
        };
        let documents = recordings.iter().zip(1..).map(parse).collect::<Result<Vec<_>, _>>()?;
        let has_problem = |document| {
            Diagnosis::new(document, &profiles).reports().any(|(_, report)| !report.is_ok())
        };
        let kept = match documents.len() {
            1 => None,
            _ => documents.iter().position(has_problem),
        };
        let first_cut = recordings.iter().position(|recording| !recording.cuts.is_empty());
        Ok(Self { recordings, documents, profiles, kept: kept.or(first_cut).unwrap_or(0) })
    }

    /// The chosen world. Its name is the one that the reviews use.
    pub fn kept(&mut self) -> &mut Document {
        &mut self.documents[self.kept]
    }

    /// Judges every world of a command that ended so.
    pub fn review(&self, ending: Ending) -> Reviews<'_> {
        let review =
            |(recording, document)| Review::new(recording, ending, document, &self.profiles);
        let reviews = self.recordings.iter().zip(&self.documents).map(review).collect();
        Reviews { worlds: self, reviews, ending }
    }
}

impl Reviews<'_> {
    /// Whether the command succeeded, and no problem was found in any world.
    pub fn is_ok(&self) -> bool {
        self.reviews.iter().all(Review::is_ok)
    }

    /// How many worlds have a proven problem.
    pub fn with_problems(&self) -> usize {
        let has_problem =
            |review: &&Review<'_>| review.diagnosis.reports().any(|(_, report)| !report.is_ok());
        self.reviews.iter().filter(has_problem).count()
    }
}

impl fmt::Display for Reviews<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Worlds { recordings, documents, kept, .. } = self.worlds;
        if let ([only], None) = (&self.reviews[..], recordings[0].test()) {
            return only.fmt(f);
        }
        let worlds = words::count(recordings.len(), "world");
        writeln!(f, "The command {}. Recorded {worlds}.", self.ending)?;
        for ((review, recording), number) in self.reviews.iter().zip(recordings).zip(1..) {
            let test = recording.test().map(|test| format!(", {}", printable(test)));
            writeln!(f, "\nWorld {number}{}: {}.", test.unwrap_or_default(), review.size())?;
            review.write_verdicts(f)?;
        }
        let bad = self.with_problems();
        let file = printable(&documents[*kept].name);
        let have = words::agree(bad, "has", "have");
        writeln!(f, "\n{bad} of {worlds} {have} a problem. {file} holds world {}.", kept + 1)
    }
}

impl Serialize for Reviews<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let results = self.reviews.iter().flat_map(|review| review.diagnosis.results());
        let mut object = self.reviews[self.worlds.kept].json();
        object["worlds"] = self.reviews.iter().map(Review::world_json).collect();
        object["results"] = json!(results.collect::<Vec<_>>());
        object.serialize(serializer)
    }
}
