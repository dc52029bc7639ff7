//! The simulators to search: each has one fault, or a pair.

use p2pfuzz::sim::fault::{Condition, Effect, Fault, catalogue};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::draw;
use crate::model::{self, PROFILE, Query, Size};
use crate::options::Options;

/// How many of a fault's smallest schedules are tried for one that the other fault leaves alone.
const TRIES_APART: usize = 8;

/// A fault, with the right answer.
pub struct Bug {
    pub fault: Fault,
    /// The size of the smallest schedule that trips it.
    pub minimum: Size,
    /// That of the smallest which the other fault of its pair leaves alone. Up to this, a finding
    /// counts as minimal. Without a pair it is `minimum`.
    pub minimum_apart: Size,
}

pub struct Mutant {
    /// As `--fault` takes it.
    pub name: String,
    pub bugs: Vec<Bug>,
}

/// Why faults can't be scored.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unfit {
    #[error("no schedule on {PROFILE} trips it and is ok and gets no warning")]
    Impossible,
    #[error("its smallest schedule fails only if a chance comes true for a whole batch at once")]
    Improbable,
    #[error("one fault of the pair hides the other")]
    Hidden,
}

/// The mutants of a run, and why others were drawn again.
#[derive(Default)]
pub struct Selection {
    pub mutants: Vec<Mutant>,
    pub rejected: Vec<Unfit>,
}

impl Selection {
    pub fn new(options: &Options) -> Result<Self, String> {
        let mut selection = Self::default();
        if !options.fault.is_empty() {
            options.fault.iter().try_for_each(|name| selection.add_named(name))?;
            return Ok(selection);
        }
        if !options.no_catalogue {
            // The model that works out the minima knows only sends and receives.
            let is_of_call = |it: &Condition| matches!(it, Condition::Collective(_));
            let mut defects =
                catalogue().iter().filter(|it| !it.fault().conditions.0.iter().any(is_of_call));
            defects.try_for_each(|defect| selection.add_named(defect.name))?;
        }
        for (faults, count) in [(1, options.faults), (2, options.pairs)] {
            // With a stream each, a slice has the first faults and the first pairs of a full run.
            let mut random = ChaCha8Rng::seed_from_u64(options.seed);
            random.set_stream(faults);
            (0..count).try_for_each(|_| selection.add_random(faults, &mut random))?;
        }
        Ok(selection)
    }

    fn add_named(&mut self, name: &str) -> Result<(), String> {
        let mutant = Mutant::new(name)?.map_err(|unfit| format!("`{name}`: {unfit}"))?;
        self.mutants.push(mutant);
        Ok(())
    }

    fn add_random(&mut self, faults: u64, random: &mut ChaCha8Rng) -> Result<(), String> {
        loop {
            let names: Vec<_> = (0..faults).map(|_| draw::fault(random).to_string()).collect();
            match Mutant::new(&names.join("; "))? {
                Ok(mutant) => {
                    self.mutants.push(mutant);
                    return Ok(());
                }
                Err(unfit) => self.rejected.push(unfit),
            }
        }
    }
}

impl Mutant {
    /// The outer error is a bad name, or a mistake in the model.
    fn new(name: &str) -> Result<Result<Self, Unfit>, String> {
        let mut bugs = Vec::new();
        for text in name.split(';') {
            let fault: Fault = text.trim().parse().map_err(|invalid| format!("{invalid}"))?;
            let Some(witness) = model::smallest(&Query::new(&fault))? else {
                return Ok(Err(Unfit::Impossible));
            };
            let needs_all_chunks = fault.effect == Effect::EarlySend && witness.victim.chunks > 1;
            if needs_all_chunks && fault.conditions.chance() < 1.0 {
                return Ok(Err(Unfit::Improbable));
            }
            bugs.push(Bug { fault, minimum: witness.size, minimum_apart: witness.size });
        }
        match &mut bugs[..] {
            [_] => {}
            [one, other] => {
                if !(one.keep_apart(&other.fault)? && other.keep_apart(&one.fault)?) {
                    return Ok(Err(Unfit::Hidden));
                }
            }
            _ => return Err(format!("`{name}` has more than two faults")),
        }
        Ok(Ok(Self { name: name.to_owned(), bugs }))
    }
}

impl Bug {
    /// Sets `minimum_apart`, and says whether there is a schedule that `other` leaves alone.
    fn keep_apart(&mut self, other: &Fault) -> Result<bool, String> {
        let mut sizes = Vec::new();
        for &condition in &other.conditions.0 {
            if matches!(condition, Condition::Chance(_)) {
                continue;
            }
            let query = Query::without(&self.fault, condition);
            for witness in model::witnesses(&query).take(TRIES_APART) {
                let witness = witness?;
                if !witness.meets(other) {
                    sizes.push(witness.size);
                    break;
                }
            }
        }
        self.minimum_apart = sizes.iter().copied().min().unwrap_or(self.minimum);
        Ok(!sizes.is_empty())
    }
}
