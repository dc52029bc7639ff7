//! What it takes to be a backend.

use std::fmt;
use std::time::Duration;

use crate::{Environment, Feature, Observation, Plan, World};

/// Something that runs plans: a real library, or the simulator.
pub trait Backend {
    /// What the tester needs to know before it launches anything.
    fn capabilities(&self) -> Capabilities;

    /// Ends any ranks that are running and starts fresh ones, with cold communicators.
    fn launch(&mut self, launch: &Launch) -> Result<(), BackendError>;

    /// Runs a plan whose world is that of the last launch, and whose reads have been predicted.
    ///
    /// A hang, a crash or wrong data is an observation, not an error. After an observation that
    /// isn't [clean](Observation::is_clean), the caller launches again before the next run, unless
    /// [`Capabilities::survives_wrong_data`] allows otherwise.
    fn run(&mut self, plan: &Plan, patience: Patience) -> Result<Observation, BackendError>;

    /// The software and hardware that the last launch ran on.
    fn environment(&self) -> Environment {
        Environment::default()
    }

    /// The last lines that each rank of the last launch printed, by rank. Asked after a failure.
    fn last_output(&self) -> Vec<String> {
        Vec::new()
    }

    /// The most of the host's memory that the last launch's ranks would hold in a run of `plan`:
    /// what that takes, and what earlier runs have left in caches.
    fn host_memory(&self, _plan: &Plan) -> u64 {
        0
    }

    /// For a backend that takes no real time: how long its launches and runs so far would have
    /// taken. The search then budgets by this clock, and so is the same on any machine.
    fn virtual_time(&self) -> Option<Duration> {
        None
    }
}

/// What a backend is, and what it can take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Its name in reports, such as `oneccl` or `torch:gloo`.
    pub name: String,
    /// The name of the profile whose promises it is held to.
    pub profile: String,
    /// Whether it moves no real bytes. Reports say so; the search is the same either way.
    pub simulated: bool,
    /// The most ranks that it can launch, such as one per GPU.
    pub max_ranks: Option<u32>,
    /// The largest tag that a campaign may give it.
    pub most_tag: Option<u32>,
    /// Settings that send it down another code path, to be tried on each finding.
    pub switches: Vec<Switch>,
    /// Whether fills and reads run on a device queue, and so may be pending when a rank posts.
    pub queued: bool,
    /// Whether its ranks can run on after an observation with no stops. That saves launches while
    /// a failure is shrunk; the result is still confirmed on fresh ranks.
    pub survives_wrong_data: bool,
    /// Messages that are valid in general, but not under the user's settings.
    pub exclusions: Vec<Exclusion>,
    /// The library's documented settings that a campaign may vary.
    pub settings: Vec<Setting>,
    /// What it can follow besides sends, receives and bare collectives. It is given no plan that
    /// uses any other feature.
    pub features: Vec<Feature>,
}

/// Messages that a campaign must not send to a backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exclusion {
    /// Which ones, as conditions of the fault language: `dtype=f32`.
    pub conditions: String,
    /// Why, for the summary: `TORCH_NCCL_NAN_CHECK=1 makes NaNs an error`.
    pub reason: String,
}

impl Exclusion {
    /// Leaves out the messages that meet `conditions`.
    pub fn new(conditions: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { conditions: conditions.into(), reason: reason.into() }
    }
}

/// An environment variable that changes how a library moves messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    /// The variable.
    pub name: String,
    /// Valid values other than the default.
    pub values: Vec<String>,
}

impl Setting {
    /// A variable with the values to try.
    pub fn new(name: impl Into<String>, values: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { name: name.into(), values: values.into_iter().map(Into::into).collect() }
    }
}

impl Capabilities {
    /// A real backend with no limit on ranks and no switches.
    pub fn new(name: impl Into<String>, profile: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            profile: profile.into(),
            simulated: false,
            max_ranks: None,
            most_tag: None,
            switches: Vec::new(),
            queued: false,
            survives_wrong_data: false,
            exclusions: Vec::new(),
            settings: Vec::new(),
            features: Vec::new(),
        }
    }
}

/// Environment variables that are set together, such as `CCL_STRICT_ORDER=1`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Switch(pub Vec<(String, String)>);

impl fmt::Display for Switch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&settings.join(" "))
    }
}

/// The ranks to start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The ranks and groups of every plan until the next launch.
    pub world: World,
    /// Decides whatever the backend itself leaves to chance.
    pub seed: u64,
    /// Variables to set in each rank, on top of the user's environment.
    pub switch: Switch,
}

impl Launch {
    /// A launch with no switch.
    pub fn new(world: World, seed: u64) -> Self {
        Self { world, seed, switch: Switch::default() }
    }
}

/// How long to wait before calling a rank stuck, or data lost rather than late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// A short deadline that follows the work and the measured speed.
    Normal,
    /// A much longer one, to tell a hang from a slow machine.
    Long,
}

/// The backend could not be started, or could not be asked. Never a finding.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    /// Something it needs isn't there. The text says where it looked and what to install.
    #[error("{0}")]
    Missing(String),
    /// The plan or the world asks for more than it has, such as ranks or memory.
    #[error("{0}")]
    Refused(String),
    /// The ranks didn't come up, or the means of talking to them broke.
    #[error("{0}")]
    Failed(String),
    /// The user asked to stop.
    #[error("interrupted")]
    Interrupted,
    /// Something outside the library killed or stopped a rank, so the run shows nothing.
    #[error("{0}")]
    Disturbed(String),
    /// A rank was killed for the memory that it used. A smaller plan may still run.
    #[error("{0}")]
    OutOfMemory(String),
}
