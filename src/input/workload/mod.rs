//! The communication patterns of real programs.
//!
//! ```
//! use p2pfuzz::workload::{Options, Pattern};
//!
//! let halo = Pattern::Halo.build(&Options::new(4, 10))?;
//! assert_eq!(halo.messages(), 60);
//! # Ok::<(), p2pfuzz::schedule::Invalid>(())
//! ```

mod experts;
mod neighbours;
mod pipeline;

use std::fmt;

use p2pfuzz_schedule::{Dtype, Invalid, Rank, RankBuilder, Schedule, limits};

pub(crate) use neighbours::exchange;

/// A well-known pattern. Each is `ok` on `nccl` with any options that it accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Neighbours in a chain trade their edge rows, on a subgroup.
    Halo,
    /// Every rank sends to the next.
    Ring,
    /// A pipeline: one forward pass, then one backward pass. A round is a microbatch.
    OneForwardOneBackward,
    /// The same with two model chunks on each rank, which closes the pipeline into a ring.
    Interleaved,
    /// Keys, values and their gradients go round a ring while they are being read.
    RingAttention,
    /// One batch to and from every rank, in uneven slices.
    AllToAll,
    /// One batch of hundreds of ops moves the experts' weights between ranks.
    ExpertRebalance,
}

/// How large a workload is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// How many ranks, from 2.
    pub ranks: u32,
    /// How often the pattern repeats, from 1.
    pub rounds: u32,
    /// Bytes in the largest message; by default, what is typical of the pattern.
    pub size: Option<u64>,
    /// The type of its elements; by default, what is typical of the pattern.
    pub dtype: Option<Dtype>,
    /// Whether ops are posted in batches. Only [some patterns](Pattern::can_unbatch) do without.
    pub batched: bool,
}

impl Options {
    /// Batched, with the pattern's typical messages.
    pub fn new(ranks: u32, rounds: u32) -> Self {
        Self { ranks, rounds, size: None, dtype: None, batched: true }
    }
}

/// One row of the table of patterns.
struct Recipe {
    name: &'static str,
    summary: &'static str,
    typical_size: u64,
    typical_dtype: Dtype,
    can_unbatch: bool,
    /// How much one rank needs at most, given the number of ranks.
    cost: fn(u64) -> Cost,
    write: fn(&mut Schedule, Shape),
}

/// What a rank needs, known before anything is built.
struct Cost {
    statements_per_round: u64,
    messages_per_buffer: u64,
}

/// Options that have been checked and filled in.
#[derive(Clone, Copy)]
struct Shape {
    ranks: u32,
    rounds: u32,
    /// Elements in the largest message.
    len: u64,
    dtype: Dtype,
    batched: bool,
}

impl Pattern {
    /// Every pattern.
    pub const ALL: &'static [Self] = &[
        Self::Halo,
        Self::Ring,
        Self::OneForwardOneBackward,
        Self::Interleaved,
        Self::RingAttention,
        Self::AllToAll,
        Self::ExpertRebalance,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        self.recipe().name
    }

    /// What it does, in a line.
    pub fn summary(self) -> &'static str {
        self.recipe().summary
    }

    /// Whether real programs also post it op by op.
    pub fn can_unbatch(self) -> bool {
        self.recipe().can_unbatch
    }

    /// The schedule. Options that would pass a [limit](limits) are refused before any work.
    pub fn build(self, options: &Options) -> Result<Schedule, Invalid> {
        let recipe = self.recipe();
        let shape = recipe.shape(options)?;
        let mut schedule = Schedule::new(shape.ranks);
        (recipe.write)(&mut schedule, shape);
        Ok(schedule)
    }

    fn recipe(self) -> &'static Recipe {
        match self {
            Self::Halo => &neighbours::HALO,
            Self::Ring => &neighbours::RING,
            Self::OneForwardOneBackward => &pipeline::PLAIN,
            Self::Interleaved => &pipeline::INTERLEAVED,
            Self::RingAttention => &neighbours::RING_ATTENTION,
            Self::AllToAll => &experts::ALL_TO_ALL,
            Self::ExpertRebalance => &experts::REBALANCE,
        }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Recipe {
    fn shape(&self, options: &Options) -> Result<Shape, Invalid> {
        let Options { ranks, rounds, size, dtype, batched } = *options;
        let name = self.name;
        let size = size.unwrap_or(self.typical_size);
        let dtype = dtype.unwrap_or(self.typical_dtype);
        if !(2..=limits::RANKS).contains(&ranks) {
            let most = limits::RANKS;
            return Err(Invalid::new(format!("`{name}` takes 2 to {most} ranks, not {ranks}")));
        }
        if rounds == 0 {
            return Err(Invalid::new(format!("`{name}` takes at least 1 round")));
        }
        if !batched && !self.can_unbatch {
            return Err(Invalid::new(format!("`{name}` is always batched")));
        }
        if size % dtype.size() != 0 {
            let message = format!("{size} bytes aren't a whole number of {dtype} elements");
            return Err(Invalid::new(message).help(format!("give a multiple of {}", dtype.size())));
        }
        self.check_limits(ranks.into(), rounds.into(), size)?;
        Ok(Shape { ranks, rounds, len: size / dtype.size(), dtype, batched })
    }

    fn check_limits(&self, ranks: u64, rounds: u64, size: u64) -> Result<(), Invalid> {
        let Cost { statements_per_round, messages_per_buffer } = (self.cost)(ranks);
        if size > limits::BUFFER_BYTES / messages_per_buffer {
            let most = limits::BUFFER_BYTES >> 40;
            let message = format!("messages of {size} bytes need a buffer of more than {most} TiB");
            return Err(Invalid::new(message));
        }
        let per_rank = (limits::STATEMENTS as u64 / ranks).saturating_sub(SET_UP_STATEMENTS);
        let help = match per_rank / statements_per_round {
            most if rounds <= most => return Ok(()),
            0 => "ask for fewer ranks".to_owned(),
            most => format!("the most rounds on {ranks} ranks is {most}"),
        };
        let (name, most) = (self.name, limits::STATEMENTS);
        Err(Invalid::new(format!("this `{name}` would pass the limit of {most} statements"))
            .help(help))
    }
}

/// No pattern has more statements than this on a rank, outside its rounds.
const SET_UP_STATEMENTS: u64 = 8;

impl Shape {
    fn each_rank(self, schedule: &mut Schedule, mut write: impl FnMut(RankBuilder<'_>, Rank)) {
        (0..self.ranks).for_each(|me| write(schedule.rank(me), me));
    }

    fn next(self, me: Rank) -> Rank {
        (me + 1) % self.ranks
    }

    fn previous(self, me: Rank) -> Rank {
        (me + self.ranks - 1) % self.ranks
    }
}

/// Even ranks send first and odd ranks receive first, so that unbatched ops meet around a ring.
fn in_meeting_order<T>(me: Rank, send: T, recv: T) -> [T; 2] {
    if me.is_multiple_of(2) { [send, recv] } else { [recv, send] }
}

#[cfg(test)]
mod tests {
    use p2pfuzz_schedule::Action;

    use super::*;

    fn statements(action: &Action) -> u64 {
        match action {
            Action::Batch { members, .. } => 1 + members.len() as u64,
            _ => 1,
        }
    }

    #[test]
    fn the_cost_of_a_round_is_a_close_upper_bound() {
        let (ranks, rounds) = (9, 20);
        for &pattern in Pattern::ALL {
            let most_on_a_rank = |batched| {
                let options = Options { batched, ..Options::new(ranks, rounds) };
                let lists = pattern.build(&options).unwrap().ranks.into_iter();
                lists.map(|list| list.iter().map(|s| statements(&s.action)).sum::<u64>()).max()
            };
            let actual = most_on_a_rank(true).max(most_on_a_rank(!pattern.can_unbatch())).unwrap();
            let cost = (pattern.recipe().cost)(ranks.into());
            let bound = cost.statements_per_round * u64::from(rounds) + SET_UP_STATEMENTS;
            assert!((actual..actual * 3 / 2).contains(&bound), "{pattern}: {actual}, {bound}");
        }
    }
}
