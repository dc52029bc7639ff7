//! Random schedules that are sound by construction.
//!
//! Each schedule is drawn in a style of its own, which turns about half of the language off
//! altogether: a defect that one feature hides shows when that feature is absent.

mod call;
mod compose;
mod coverage;
mod feature;
mod growth;
mod mutate;
mod sizes;
mod strategy;
mod style;
mod topology;

use std::time::Duration;

use p2pfuzz_schedule::{Capabilities, Feature, GroupId, Invalid, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::profile::SelfSend;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) use call::CallKind;
pub use coverage::Coverage;
pub(crate) use feature::Features;
pub(crate) use growth::{Growth, STEPS};
pub use strategy::schedules;
pub(crate) use topology::Topology;

use crate::fuzz::bounds::Bounds;
use crate::fuzz::scenario::{Message, Scenario};
use compose::Composer;
use style::{Options, Style};

/// Stable across releases of `rand`, as its standard generator is not.
pub(crate) type Random = ChaCha8Rng;

/// One in this many uses two groups in opposite orders, where that is sound.
const CROSSED_ONE_IN: u32 = 32;

/// The schedules to draw from.
#[derive(Clone, Debug)]
pub struct Space {
    /// Every schedule is `ok` under this profile.
    pub profile: &'static Profile,
    /// The fewest ranks.
    pub min_ranks: u32,
    /// The most ranks.
    pub max_ranks: u32,
    /// The largest tag, if the backend has a limit.
    pub most_tag: Option<u32>,
    /// The most bytes that all ranks of a schedule may take together.
    pub max_memory: u64,
    /// How long all schedules together may take. The largest ones follow from it.
    pub budget: Duration,
    /// Whether to lean on what GPU libraries don't clearly promise: ends that group their
    /// messages differently, and communicators used in different orders.
    pub unpromised: bool,
    /// Whether to keep a device busy with a large fill ahead of some posts.
    pub queued: bool,
    /// The collectives and reductions to mix in.
    pub features: Vec<Feature>,
}

impl Space {
    /// Sends and receives among up to four ranks.
    pub fn new(profile: &'static Profile) -> Self {
        Self {
            profile,
            min_ranks: 1,
            max_ranks: 4,
            most_tag: None,
            max_memory: u64::MAX,
            budget: Bounds::USUAL_BUDGET,
            unpromised: false,
            queued: false,
            features: Vec::new(),
        }
    }

    /// The same with all else that a backend can run.
    pub fn of(capabilities: &Capabilities) -> Result<Self, Invalid> {
        let Capabilities { profile, queued, features, .. } = capabilities;
        Ok(Self {
            queued: *queued,
            most_tag: capabilities.most_tag,
            features: features.clone(),
            ..Self::new(Profile::named(profile)?)
        })
    }

    /// The schedule that `seed` gives in this release: one such as most of a campaign's are.
    pub fn schedule(&self, seed: u64) -> Schedule {
        self.scenario(seed).to_schedule()
    }

    fn scenario(&self, seed: u64) -> Scenario {
        let mut generator = Generator::new(self.clone(), Random::seed_from_u64(seed));
        let random = &mut generator.random;
        let (topology, shape) = match self.has_collectives() && random.random_ratio(1, 8) {
            true => (Topology::with_many_groups(self, random), Shape::Collectives),
            false => (Topology::draw(self, random), Shape::Mixed),
        };
        let mut scenario = Scenario::default();
        generator.generate(&topology, shape, Features::empty(), &mut scenario);
        scenario
    }

    pub(crate) fn call_kinds(&self) -> Vec<CallKind> {
        call::Calls::of(self).each()
    }

    pub(crate) fn has_collectives(&self) -> bool {
        self.features.iter().any(|feature| matches!(feature, Feature::Collective(_)))
    }

    /// Why it holds no schedule with a message, if it doesn't.
    pub fn obstacle(&self) -> Option<String> {
        let least_memory = Message::memory_for(8);
        if self.max_ranks < self.min_ranks.max(1) {
            Some(format!("at least {} ranks are needed", self.min_ranks.max(1)))
        } else if self.max_ranks == 1 && self.profile.self_send == SelfSend::Never {
            Some(format!("{} has no sends to self, so at least 2 ranks are needed", self.profile))
        } else if self.max_memory < least_memory {
            Some(format!("one message takes {least_memory} bytes of memory, with its guards"))
        } else {
            None
        }
    }
}

/// What a schedule is to be like.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Shape {
    /// A little of everything.
    Mixed,
    /// One message.
    OneMessage,
    /// One batch of so many ops.
    Batch(u64),
    /// One small collective, and nothing else.
    OneCall(CallKind),
    /// A few collectives before each phase.
    Collectives,
    /// Dozens of messages of about 1 MiB between two ranks, all in flight.
    LargeMessages,
    /// Dozens of buffers, each with a few small messages in flight.
    Allocations,
    /// So much of one thing.
    Growing(Growth, u64),
}

/// Draws one scenario after another without allocating anew.
#[derive(Debug)]
pub(crate) struct Generator {
    pub space: Space,
    pub random: Random,
    options: Options,
    /// The groups whose communicator every member has used in the scenario at hand.
    created: Vec<GroupId>,
}

impl Generator {
    pub fn new(space: Space, random: Random) -> Self {
        let options = Options::of(&space);
        Self { space, random, options, created: Vec::new() }
    }

    pub fn bounds(&self) -> Bounds {
        self.options.bounds
    }

    /// Replaces `scenario` with a new one. A mixed one leans toward the `wanted` features.
    pub fn generate(
        &mut self,
        topology: &Topology,
        shape: Shape,
        wanted: Features,
        scenario: &mut Scenario,
    ) {
        let Self { space, random, options, created } = self;
        let mut style = Style::draw(shape, options, random);
        let is_free = matches!(shape, Shape::Mixed) && style.wide.is_none();
        if is_free && !wanted.is_empty() {
            style.aim_for(wanted, options, random);
        }
        let (style, memory_left) = (&style, space.max_memory);
        Composer { space, options, topology, style, random, created, memory_left, scenario }
            .compose();
        if is_free && !space.profile.posts_may_block && random.random_ratio(1, CROSSED_ONE_IN) {
            mutate::cross_groups(scenario, space, random);
        }
        if space.unpromised {
            mutate::regroup(scenario, space, random);
        }
    }

    /// Replaces [`Space::max_memory`].
    pub fn limit_memory(&mut self, bytes: u64) {
        if std::mem::replace(&mut self.space.max_memory, bytes) != bytes {
            self.options = Options::of(&self.space);
        }
    }
}
