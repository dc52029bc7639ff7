//! Where a defect occurs: in which releases, over which transport and on which device.

use p2pfuzz_schedule::{Device, Environment, TorchRelease, Transport};

/// One kind of environment that has a defect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Occurrence {
    /// How the library's file name begins.
    library: &'static str,
    /// The first and the last release. One that leaves numbers out stands for its whole series.
    releases: [&'static [u32]; 2],
    transport: Option<&'static str>,
    on_gpu: Option<bool>,
    /// A variable that must be set, and its value.
    pub setting: Option<(&'static str, &'static str)>,
}

/// As the first or the last release: there is no known limit.
pub(super) const ANY: &[u32] = &[];

impl Occurrence {
    pub const fn of(library: &'static str, first: &'static [u32], last: &'static [u32]) -> Self {
        Self { library, releases: [first, last], transport: None, on_gpu: None, setting: None }
    }

    pub const fn over(self, transport: &'static str) -> Self {
        Self { transport: Some(transport), ..self }
    }

    /// An emulated GPU counts, since the library takes the same path on it.
    pub const fn on_gpu(self) -> Self {
        Self { on_gpu: Some(true), ..self }
    }

    pub const fn on_cpu(self) -> Self {
        Self { on_gpu: Some(false), ..self }
    }

    pub const fn with(self, variable: &'static str, value: &'static str) -> Self {
        Self { setting: Some((variable, value)), ..self }
    }

    /// What `environment` doesn't tell, doesn't fit.
    pub fn fits(&self, environment: &Environment) -> bool {
        let is_set = |(name, value): (&str, &str)| environment.setting(name) == Some(value);
        releases(environment, self.library).any(|release| self.includes(&release))
            && self.transport.is_none_or(|name| transport(environment) == Some(name))
            && self.on_gpu.is_none_or(|on_gpu| on_gpu == is_on_gpu(environment))
            && self.setting.is_none_or(is_set)
    }

    /// Whether it ends before the oldest torch that a profile describes.
    pub fn is_obsolete(&self) -> bool {
        let [_, last] = self.releases;
        let TorchRelease(major, minor) = TorchRelease::OLDEST;
        self.library.starts_with("torch") && last != ANY && last < &[major, minor][..]
    }

    fn includes(&self, release: &[u32]) -> bool {
        let compare_with = |limit: &[u32]| release[..release.len().min(limit.len())].cmp(limit);
        let [first, last] = self.releases;
        compare_with(first).is_ge() && compare_with(last).is_le()
    }
}

/// The releases of `library` that the ranks have loaded.
fn releases(environment: &Environment, library: &str) -> impl Iterator<Item = Vec<u32>> {
    let prefix = format!("lib{library}");
    let files = environment.libraries.iter().filter(move |file| {
        file.path.rsplit('/').next().is_some_and(|name| name.starts_with(&prefix))
    });
    // A library that is linked into another has no file of its own, but may have a fact.
    let fact = environment.facts.other.get(library);
    files.map(|file| file.version.as_ref()).chain(fact.map(Some)).map(|version| {
        let parts = version.into_iter().flat_map(|version| version.split('.'));
        parts.map_while(leading_number).collect()
    })
}

/// The 0 of `0a0+git1b2c`, which is how torch names a build.
fn leading_number(text: &str) -> Option<u32> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

fn transport(environment: &Environment) -> Option<&str> {
    environment.facts.transport.map(Transport::name).or(environment.setting("CCL_ATL_TRANSPORT"))
}

/// The oneCCL backend names its device, and torch the version of its GPU runtime.
fn is_on_gpu(environment: &Environment) -> bool {
    let facts = &environment.facts;
    facts.device.is_some_and(Device::is_gpu)
        || ["xpu", "cuda"].iter().any(|&name| facts.other.contains_key(name))
}
