//! The descent from a failing scenario to the simplest one that fails the same way.

use super::bisect::least;
use super::lab::Lab;
use super::moves::{MOVES, sets_to_resize};
use super::order::Complexity;
use super::sketch::Sketch;
use crate::fuzz::compare::Failure;
use crate::fuzz::scenario::Scenario;

/// A sketch with more messages than this is as small as its numbers allow; the moves would only
/// take its filler away piece by piece, to no avail.
const LARGE_SKETCH: usize = 8;

pub(crate) struct Search<'l, 'a, 'b> {
    pub lab: &'l mut Lab<'a, 'b>,
    /// The simplest that has failed. Normalized.
    pub best: Scenario,
    /// How it did.
    pub failure: Failure,
    /// What `best` was drawn from, if it was.
    pub sketch: Option<Sketch>,
}

impl Search<'_, '_, '_> {
    /// Goes on until nothing simpler fails within the lab's present number of repeats.
    pub fn descend(&mut self) {
        let mut visited = vec![self.best.clone()];
        loop {
            self.sketch = self.redraw().filter(|sketch| self.settle_on(sketch));
            let drawn = self.best.clone();
            if self.sketch.is_none() || drawn.messages.len() <= LARGE_SKETCH {
                self.apply_moves();
                self.lower_sizes();
            }
            let is_as_drawn = self.sketch.is_some() && self.best == drawn;
            if !is_as_drawn {
                self.sketch = None;
            }
            if is_as_drawn || visited.contains(&self.best) || self.lab.is_halted() {
                return;
            }
            visited.push(self.best.clone());
        }
    }

    /// Takes a failing sketch in place of any scenario that is no smaller, since a sketch is the
    /// same whichever schedule failed first.
    fn settle_on(&mut self, sketch: &Sketch) -> bool {
        let Some((scenario, schedule)) = self.lab.admit(sketch.scenario()) else { return false };
        if scenario == self.best {
            return true;
        }
        let is_as_small = Complexity::of(&scenario).size <= Complexity::of(&self.best).size;
        let failure = is_as_small.then(|| self.lab.fails(&schedule)).flatten();
        failure.map(|failure| self.adopt(scenario, failure)).is_some()
    }

    /// Whether `candidate` fails. It becomes the best if it is simpler too.
    pub fn try_any(&mut self, candidate: Scenario) -> bool {
        let Some((candidate, schedule)) = self.lab.admit(candidate) else { return false };
        if candidate == self.best {
            return true;
        }
        let Some(failure) = self.lab.fails(&schedule) else { return false };
        if Complexity::of(&candidate) < Complexity::of(&self.best) {
            self.adopt(candidate, failure);
        }
        true
    }

    /// Whether `candidate` is simpler than the best and fails, and so has become the best.
    fn try_simpler(&mut self, candidate: Scenario) -> bool {
        let bar = Complexity::of(&self.best);
        let is_simpler = |scenario: &Scenario| Complexity::of(scenario) < bar;
        let admitted = is_simpler(&candidate).then(|| self.lab.admit(candidate)).flatten();
        let Some((candidate, schedule)) = admitted.filter(|(admitted, _)| is_simpler(admitted))
        else {
            return false;
        };
        let Some(failure) = self.lab.fails(&schedule) else { return false };
        self.adopt(candidate, failure);
        true
    }

    pub fn adopt(&mut self, scenario: Scenario, failure: Failure) {
        self.lab.refine(&failure);
        (self.best, self.failure) = (scenario, failure);
    }

    fn apply_moves(&mut self) {
        for edit in MOVES {
            let mut index = 0;
            while let Some(candidate) = super::moved(&self.best, edit, index)
                && !self.lab.is_halted()
            {
                // After a success the same number means another edit, which is just as bold.
                index += usize::from(!self.try_simpler(candidate));
            }
        }
    }

    fn lower_sizes(&mut self) {
        for set in sets_to_resize(&self.best) {
            least(self.best.message(set[0]).elements, |elements| {
                self.try_simpler(self.best.edited(|scenario| {
                    set.iter().for_each(|&id| scenario.messages[id as usize].elements = elements);
                }))
            });
        }
    }
}
