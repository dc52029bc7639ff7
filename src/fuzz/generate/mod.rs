//! Random schedules that are sound by construction.
//!
//! Each schedule is drawn in a style of its own, which turns about half of the language off
//! altogether: a defect that one feature hides shows when that feature is absent.

mod compose;
mod coverage;
mod feature;
mod mutate;
mod setting;
mod sizes;
mod strategy;
mod style;

use p2pfuzz_schedule::Schedule;
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::profile::SelfSend;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub use coverage::Coverage;
pub(crate) use feature::Features;
pub(crate) use setting::Setting;
pub use strategy::schedules;

use crate::fuzz::scenario::{Message, Scenario};
use compose::Composer;
use style::Style;

/// Stable across releases of `rand`, as its standard generator is not.
pub(crate) type Random = ChaCha8Rng;

/// The schedules to draw from.
#[derive(Clone, Debug)]
#[non_exhaustive]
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
}

impl Space {
    /// Up to four ranks and any size: the space for the simulator.
    pub fn new(profile: &'static Profile) -> Self {
        let (min_ranks, max_ranks, max_memory) = (1, 4, u64::MAX);
        Self { profile, min_ranks, max_ranks, max_memory, unpromised: false, costly: false }
    }

    /// The schedule that `seed` gives in this release.
    pub fn schedule(&self, seed: u64) -> Schedule {
        self.scenario(seed).to_schedule()
    }

    fn scenario(&self, seed: u64) -> Scenario {
        let mut generator = Generator::new(self.clone(), Random::seed_from_u64(seed));
        let setting = Setting::draw(self, &mut generator.random);
        let mut scenario = Scenario::default();
        generator.generate(&setting, 0, Features::empty(), &mut scenario);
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
    scratch: compose::Scratch,
}

impl Generator {
    pub fn new(space: Space, random: Random) -> Self {
        Self { space, random, scratch: compose::Scratch::default() }
    }

    /// Replaces `scenario` with a campaign's `turn`-th, leaning toward the `wanted` features.
    pub fn generate(
        &mut self,
        setting: &Setting,
        turn: u64,
        wanted: Features,
        scenario: &mut Scenario,
    ) {
        let width = style::swept_width(turn, self.space.costly);
        let wanted = if width.is_some() { Features::empty() } else { wanted };
        let one_in = if self.space.costly { WORKLOAD_ONE_IN } else { SIMULATED_WORKLOAD_ONE_IN };
        if wanted.is_empty()
            && width.is_none()
            && self.random.random_ratio(1, one_in)
            && let Some(workload) = mutate::workload(&self.space, &setting.world, &mut self.random)
        {
            *scenario = workload;
            return;
        }
        let mut style = Style::draw(&self.space, width, &mut self.random);
        style.force(wanted, &self.space, &mut self.random);
        let Self { space, random, scratch, .. } = self;
        Composer { space, setting, style: &style, random, scratch, scenario }.compose();
        if space.unpromised {
            mutate::regroup(scenario, space, random);
        }
    }

    /// Replaces [`Space::max_memory`].
    pub fn limit_memory(&mut self, bytes: u64) {
        self.space.max_memory = bytes;
    }

    /// A variation of `base` that is as sound as it is.
    pub fn mutate(&mut self, base: &Scenario) -> Scenario {
        mutate::mutate(base.clone(), &self.space, &mut self.random)
    }
}
