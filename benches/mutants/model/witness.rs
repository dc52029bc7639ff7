//! The proof that a scene is what the model takes it for.

use std::error::Error;

use p2pfuzz::schedule::{Backend, Launch, Patience, Plan};
use p2pfuzz::sim::check::{cautions, check};
use p2pfuzz::sim::fault::{Facts, Fault, Quantity};
use p2pfuzz::sim::machine::Simulator;
use p2pfuzz::sim::predict::predict;

use super::{ENDS, PROFILE, Scene, Size, text};

/// Enough for a failure that needs a certain timing.
const RUNS: u32 = 200;

/// A schedule that is `ok`, gets no warning, and was seen to fail under a fault.
pub struct Witness {
    pub text: String,
    pub size: Size,
    pub victim: Facts,
    messages: Vec<Facts>,
}

impl Witness {
    /// An error means that the model is wrong.
    pub(super) fn prove(scene: &Scene, fault: &Fault) -> Result<Self, String> {
        Self::check(scene, fault).map_err(|error| {
            let text = text::schedule(scene);
            format!("a witness for `{fault}` is wrong: {error}\n{scene:?}\n{text:.2000}")
        })
    }

    fn check(scene: &Scene, fault: &Fault) -> Result<Self, Box<dyn Error>> {
        let text = text::schedule(scene);
        let plan = Plan::lower(&text.parse()?)?;
        if !check(&plan, PROFILE).is_ok() || !cautions(&plan, PROFILE).is_empty() {
            return Err("it isn't ok, or gets a warning".into());
        }
        let size = Size::of(&plan);
        if size != scene.size() {
            return Err(format!("it has {size}, not {}", scene.size()).into());
        }
        let messages = Facts::of(&plan, PROFILE);
        let victim = messages.iter().find(|facts| plan[facts.send].label.is_some());
        let victim = *victim.ok_or("it has no victim")?;
        let is_as_planned =
            ENDS.iter().all(|&end| victim.flags_at(end) == scene.flags(end as usize))
                && Quantity::ALL.iter().all(|&it| victim.quantity(it) == scene.quantity(it));
        if !is_as_planned {
            return Err(format!("its victim has {victim:?}").into());
        }
        if !Self::fails(plan, fault)? {
            return Err("it doesn't fail".into());
        }
        Ok(Self { text, size, victim, messages })
    }

    /// Whether `plan` fails on some fresh launch of a simulator that has only `fault`.
    pub fn fails(mut plan: Plan, fault: &Fault) -> Result<bool, Box<dyn Error>> {
        predict(&mut plan, PROFILE)?;
        let mut simulator = Simulator::new(PROFILE, vec![fault.clone()]);
        for run in 1..=RUNS {
            // One byte of a write in 255 equals that of another, so each run has other writes.
            plan.renumber_writes(run);
            simulator.launch(&Launch::new(plan.world.clone(), run.into()))?;
            if !simulator.run(&plan, Patience::Normal)?.is_clean() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether any of its messages meets the conditions of `fault`.
    pub fn meets(&self, fault: &Fault) -> bool {
        self.messages.iter().any(|message| fault.applies_to(message))
    }
}
