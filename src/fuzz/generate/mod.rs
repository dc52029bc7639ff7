//! Random schedules that are sound by construction.
//!
//! Each schedule is drawn in a style of its own, which turns about half of the language off
//! altogether: a defect that one feature hides shows when that feature is absent.

mod call;
mod compose;
mod coverage;
mod feature;
mod growth;
mod load;
mod mutate;
mod sizes;
mod strategy;
mod style;
mod topology;

use p2pfuzz_schedule::{CollectiveKind, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::profile::SelfSend;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use coverage::Coverage;
pub(crate) use feature::Features;
pub(crate) use load::Load;
pub use strategy::schedules;
pub(crate) use topology::Topology;

use crate::fuzz::scenario::{Message, Scenario};
use compose::Composer;
use style::{Options, Style};

/// Stable across releases of `rand`, as its standard generator is not.
pub(crate) type Random = ChaCha8Rng;

/// The schedules to draw from.
#[derive(Clone, Debug)]
pub struct Space {
    /// Every schedule is `ok` under this profile.
    pub profile: &'static Profile,
    /// The fewest ranks.
    pub min_ranks: u32,
    /// The most ranks.
    pub max_ranks: u32,
    /// The most bytes that all ranks of a schedule may take together.
    pub max_memory: u64,
    /// Whether to lean on what GPU libraries don't clearly promise: ends that group their
    /// messages differently, and communicators used in different orders.
    pub unpromised: bool,
    /// Whether bytes and sleeps take real time, so that large and slow schedules should be rare.
    pub costly: bool,
    /// Whether to keep a device busy with a large fill ahead of some posts.
    pub queued: bool,
    /// The collectives to mix in. Only all-to-all, all-gather and broadcast are generated.
    pub collectives: Vec<CollectiveKind>,
}

impl Space {
    /// Up to four ranks and any size: the space for the simulator.
    pub fn new(profile: &'static Profile) -> Self {
        Self {
            profile,
            min_ranks: 1,
            max_ranks: 4,
            max_memory: u64::MAX,
            unpromised: false,
            costly: false,
            queued: false,
            collectives: Vec::new(),
        }
    }

    /// The schedule that `seed` gives in this release.
    pub fn schedule(&self, seed: u64) -> Schedule {
        self.scenario(seed).to_schedule()
    }

    fn scenario(&self, seed: u64) -> Scenario {
        let mut generator = Generator::new(self.clone(), Random::seed_from_u64(seed));
        let topology = Topology::draw(self, &mut generator.random);
        let mut scenario = Scenario::default();
        generator.generate(&topology, 0, Features::NONE, &mut scenario);
        scenario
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

/// One in this many schedules is a mutation of a real workload, where runs are costly.
const WORKLOAD_ONE_IN: u32 = 32;
/// On the simulator, making and checking one takes as long as running twenty schedules.
const SIMULATED_WORKLOAD_ONE_IN: u32 = 1024;

/// Draws one scenario after another without allocating anew.
#[derive(Debug)]
pub(crate) struct Generator {
    space: Space,
    pub random: Random,
    options: Options,
    scratch: compose::Scratch,
}

impl Generator {
    pub fn new(space: Space, random: Random) -> Self {
        let options = Options::of(&space);
        Self { space, random, options, scratch: compose::Scratch::default() }
    }

    /// Replaces `scenario` with a campaign's `turn`-th, leaning toward the `wanted` features.
    pub fn generate(
        &mut self,
        topology: &Topology,
        turn: u64,
        wanted: Features,
        scenario: &mut Scenario,
    ) {
        let Self { space, random, options, .. } = self;
        let wide = growth::wide_phase(turn, space.costly, random);
        let one_in = if space.costly { WORKLOAD_ONE_IN } else { SIMULATED_WORKLOAD_ONE_IN };
        if wanted == Features::NONE
            && wide.is_none()
            && random.random_ratio(1, one_in)
            && let Some(workload) = mutate::workload(space, &topology.world, random)
        {
            *scenario = workload;
            return;
        }
        let mut style = Style::draw(space, options, wide, random);
        style.focus_stretch = growth::focus_stretch(turn, space.costly);
        if wide.is_none() && wanted != Features::NONE {
            style.aim_for(wanted, space, options, random);
        }
        self.compose(topology, &style, scenario);
        if self.space.unpromised {
            mutate::regroup(scenario, &self.space, &mut self.random);
        }
    }

    /// Replaces `scenario` with one that puts `load` on the backend.
    pub fn generate_load(&mut self, topology: &Topology, load: Load, scenario: &mut Scenario) {
        let style = load.style(&self.space, &self.options, &mut self.random);
        self.compose(topology, &style, scenario);
    }

    fn compose(&mut self, topology: &Topology, style: &Style, scenario: &mut Scenario) {
        let Self { space, random, options, scratch } = self;
        Composer { space, options, topology, style, random, scratch, scenario }.compose();
    }

    /// Replaces [`Space::max_memory`].
    pub fn limit_memory(&mut self, bytes: u64) {
        self.space.max_memory = bytes;
        self.options = Options::of(&self.space);
    }

    /// A variation of `base` that is as sound as it is.
    pub fn mutate(&mut self, base: &Scenario) -> Scenario {
        mutate::mutate(base.clone(), &self.space, &mut self.random)
    }
}
