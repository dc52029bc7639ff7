//! Faults: an [`Effect`], and the [`Condition`]s under which a message suffers it.
//!
//! One mechanism serves three jobs: injecting bugs into the [simulator](crate::machine),
//! describing what a finding needs, and warning that a schedule trips a known [`Defect`].
//!
//! ```
//! use p2pfuzz_sim::fault::{Effect, Fault};
//!
//! let fault: Fault = "bitflip if batched, bytes > 65536, dtype=bfloat16".parse()?;
//! assert_eq!(fault.effect, Effect::Bitflip);
//! assert_eq!(fault.to_string(), "bitflip if batched, bytes>64KiB, dtype=bf16");
//! # Ok::<(), p2pfuzz_schedule::Invalid>(())
//! ```

mod catalogue;
mod condition;
mod effect;
mod facts;
mod flag;
mod occurrence;
mod outline;
mod survey;
mod text;
mod tripped;

pub use catalogue::{Defect, Known, catalogue};
pub use condition::{Comparison, Condition, Conditions, Quantity};
pub use effect::Effect;
pub(crate) use effect::Effects;
pub use facts::Facts;
pub use flag::{Flag, Flags};
pub use survey::Survey;
pub use text::parse_bytes;
pub use tripped::{Tripped, tripped};

/// What a faulty backend does, and to which messages.
///
/// Its text is `EFFECT`, `EFFECT if CONDITION, ...`, or the name of a [`Defect`].
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// What it does.
    pub effect: Effect,
    /// What must hold of a message.
    pub conditions: Conditions,
}

impl Fault {
    /// `effect`, on the messages for which all `conditions` hold.
    pub fn new(effect: Effect, conditions: impl IntoIterator<Item = Condition>) -> Self {
        Self { effect, conditions: conditions.into_iter().collect() }
    }

    /// Whether it can act on this message. Any chance is taken to come true.
    #[inline]
    pub fn applies_to(&self, facts: &Facts) -> bool {
        (facts.bytes > 0 || !self.effect.is_on_data()) && self.conditions.hold(facts)
    }
}
