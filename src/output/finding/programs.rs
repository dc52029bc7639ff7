//! A finding's standalone programs.

use p2pfuzz_schedule::Invalid;
use p2pfuzz_sim::Profile;

use super::{Finding, Workaround};
use crate::output::export::{Guards, Language, Options, Reproducer, Setup, reproducer};
use crate::words::shortened;

const SUMMARY_CHARS_MAX: usize = 300;

#[derive(Clone, Debug)]
pub(crate) struct Programs {
    pub repro: Reproducer,
    /// The same with the first way around applied.
    pub workaround: Option<Reproducer>,
}

impl Programs {
    pub fn of(finding: &Finding) -> Result<Self, Invalid> {
        let Finding { target, failure, profile, .. } = finding;
        let calls_oneccl = match target.simulated {
            true => *profile == Profile::ONECCL,
            false => target.name == "oneccl",
        };
        let mut options =
            Options::new(if calls_oneccl { Language::Cpp } else { Language::Python }, profile);
        options.setup = Setup::of(&target.name, &finding.environment);
        options.guards = Guards::Hit(failure.observation.guard_hits.clone());
        options.attempts = finding.repeats_to_see_it().into();
        let summary = shortened(&failure.summary, SUMMARY_CHARS_MAX);
        options.about.push(format!("Seen on {} ({}): {summary}", target.name, failure.symptom));
        if target.simulated {
            options
                .about
                .push("That fault was injected into a simulator; a sound library passes.".into());
        }
        let repro = reproducer(&finding.minimal, &options)?;
        let way = finding.explanation.passes_when.first();
        let workaround =
            way.map(|way| with_workaround(way, options, &repro.file_name)).transpose()?;
        Ok(Self { repro, workaround })
    }

    pub fn all(&self) -> impl Iterator<Item = &Reproducer> {
        [&self.repro].into_iter().chain(&self.workaround)
    }
}

fn with_workaround(
    way: &Workaround,
    mut options: Options,
    failing: &str,
) -> Result<Reproducer, Invalid> {
    options.stem = "workaround".into();
    options.about =
        vec![format!("{failing} with one change, which makes it pass: {}", way.description)];
    options.setup = options.setup.switched(&way.switch);
    if matches!(&options.guards, Guards::Hit(hits) if !hits.is_empty()) {
        // The hits name the slots of another schedule.
        options.guards = Guards::BehindReceives;
    }
    reproducer(&way.schedule, &options)
}
