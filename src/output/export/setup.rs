//! Where an exported program runs, and the commands that build and start it there.

use p2pfuzz_schedule::{Environment, Switch};

use super::Language;
use crate::output::report::escape::{path_word, shell_word};

/// What oneCCL needs on a machine with no GPU, as shell words. They keep it on loopback.
const WITHOUT_GPU: [&str; 2] = [
    r#"OCL_ICD_FILENAMES="$CCL_ROOT/lib/libintelocl.so" CCL_ZE_ENABLE=0 CCL_KVS_IFACE=lo CCL_YIELD=sched_yield FI_PROVIDER=tcp FI_TCP_IFACE=lo"#,
    r#"FI_PROVIDER_PATH="$CCL_ROOT/lib:$CCL_ROOT/lib/libfabric" I_MPI_FABRICS=shm I_MPI_PIN=0 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1"#,
];
/// Recorded settings that a launcher made for one rank or one launch.
const MADE_BY_LAUNCHERS: [&str; 6] = [
    "CCL_LOCAL_",
    "CCL_PROCESS_LAUNCHER",
    "CCL_ROOT",
    "CCL_ATL_TRANSPORT",
    "I_MPI_ROOT",
    "NCCL_HOSTID",
];
/// Intel MPI and oneCCL set dozens of these in each rank. The user's are those that we have too.
const ALSO_MADE_BY_LIBRARIES: [&str; 2] = ["I_MPI_", "FI_"];

/// Where a program's buffers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Device {
    /// A GPU for each rank, or the CPU if there is none.
    Gpu,
    /// The CPU; for oneCCL, a SYCL CPU device.
    Cpu,
    /// Plain host memory, with no SYCL.
    Host,
}

/// What is known of the machine that a program is for. The default suits any.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Setup {
    /// Where its buffers are.
    pub device: Option<Device>,
    /// oneCCL's transport: `ofi` or `mpi`.
    pub transport: Option<String>,
    /// The prefix that oneCCL is installed in.
    pub ccl_root: Option<String>,
    /// Whether oneCCL gets each unbatched op in a group, as from torch 2.10, 2.12 and later.
    pub groups_unbatched_ops: bool,
    /// Whether NCCL's ranks pose as separate hosts, to share one GPU.
    pub shares_gpu: bool,
    /// Environment variables for its ranks.
    pub settings: Vec<(String, String)>,
    /// The variables that differed from rank to rank, which its commands don't set.
    pub settings_by_rank: Vec<String>,
}

/// Lines for a shell, to be run in the program's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commands {
    /// Set up the environment, for both of the others.
    pub prepare: Vec<String>,
    /// Compiles the program, if it needs that.
    pub build: Option<String>,
    /// Starts its ranks.
    pub run: String,
}

impl Setup {
    /// The machine that a backend with this name ran on.
    pub(crate) fn of(backend: &str, environment: &Environment) -> Self {
        let fact = |name: &str| environment.facts.get(name).cloned();
        let device = match (backend, fact("device").as_deref()) {
            ("torch:gloo", _) | ("oneccl", Some("cpu")) => Some(Device::Cpu),
            ("oneccl", Some("host")) => Some(Device::Host),
            ("oneccl", Some("gpu")) => Some(Device::Gpu),
            _ => None,
        };
        let is_kept = |name: &str| {
            let is_among =
                |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
            let is_made = is_among(&MADE_BY_LAUNCHERS)
                || (is_among(&ALSO_MADE_BY_LIBRARIES) && std::env::var_os(name).is_none());
            !is_made || (name == "CCL_ATL_TRANSPORT" && backend != "oneccl")
        };
        let kept = environment.settings.clone().into_iter().filter(|(name, _)| is_kept(name));
        // Such a value lists each rank's own, or stands in for a secret.
        let (by_rank, mut settings): (Vec<_>, Vec<_>) =
            kept.partition(|(_, v)| v.contains(" (rank "));
        settings.retain(|(_, value)| !value.contains("REDACTED"));
        Self {
            device,
            transport: fact("transport"),
            ccl_root: fact("ccl-root"),
            groups_unbatched_ops: fact("as-torch").is_some_and(|v| v != "2.9" && v != "2.11"),
            shares_gpu: environment.settings.contains_key("NCCL_HOSTID"),
            settings,
            settings_by_rank: by_rank.into_iter().map(|(name, _)| name).collect(),
        }
    }

    /// The same machine with `switch` set.
    pub(crate) fn switched(mut self, switch: &Switch) -> Self {
        for (name, value) in &switch.0 {
            self.settings.retain(|(known, _)| known != name);
            if name == "CCL_ATL_TRANSPORT" && self.ccl_root.is_some() {
                self.transport = Some(value.clone());
            } else {
                self.settings.push((name.clone(), value.clone()));
            }
        }
        self
    }

    pub(super) fn commands(
        &self,
        language: Language,
        stem: &str,
        ranks: u32,
        optimize: bool,
    ) -> Commands {
        match language {
            Language::Python => self.torch_commands(stem, ranks),
            Language::Cpp => self.oneccl_commands(stem, ranks, optimize),
        }
    }

    fn torch_commands(&self, stem: &str, ranks: u32) -> Commands {
        let file = path_word(&format!("{stem}.py"));
        let (torchrun, mpirun) = (
            format!("torchrun --nproc-per-node {ranks} {file}"),
            format!("mpirun -n {ranks} python {file}"),
        );
        let needs_mpi = self.settings.contains(&("CCL_ATL_TRANSPORT".into(), "mpi".into()));
        let run = if needs_mpi { mpirun } else { format!("{torchrun}  # or: {mpirun}") };
        Commands { prepare: self.exports(&[]), build: None, run }
    }

    fn oneccl_commands(&self, stem: &str, ranks: u32, optimize: bool) -> Commands {
        let mut prepare = Vec::from_iter(
            self.ccl_root
                .as_ref()
                .map(|root| format!(r#"[ -n "$CCL_ROOT" ] || CCL_ROOT={}"#, shell_word(root))),
        );
        prepare.push(r#"export PATH="$CCL_ROOT/bin:$PATH" LD_LIBRARY_PATH="$CCL_ROOT/lib:$LD_LIBRARY_PATH" I_MPI_ROOT="${I_MPI_ROOT:-$CCL_ROOT}""#.into());
        let presets: &[&str] = if self.device == Some(Device::Gpu) { &[] } else { &WITHOUT_GPU };
        let remark = if self.device.is_none() { "  # only without a GPU" } else { "" };
        prepare.extend(presets.iter().map(|words| format!("export {words}{remark}")));
        prepare.extend(self.exports(presets));

        let (source, program) =
            (path_word(&format!("{stem}.cpp")), shell_word(&format!("./{stem}")));
        let sycl = match self.device {
            Some(Device::Host) => "",
            _ => " -DCCL_ENABLE_SYCL -DCCL_ENABLE_ZE -lsycl",
        };
        let flags = if optimize { "-std=c++17 -w -O2" } else { "-std=c++17 -w" };
        let libraries = r#"-I"$CCL_ROOT/include" -L"$CCL_ROOT/lib" -l:libccl.so.1 -pthread"#;
        let transport = match &self.transport {
            Some(transport) => shell_word(transport),
            None => "${CCL_ATL_TRANSPORT:-ofi}".into(),
        };
        let launcher = "mpiexec.hydra -launcher fork -localhost 127.0.0.1";
        Commands {
            prepare,
            build: Some(format!("g++ {flags} {source} -o {program} {libraries}{sycl}")),
            run: format!("CCL_ATL_TRANSPORT={transport} {launcher} -n {ranks} {program}"),
        }
    }

    /// A line that sets each of the settings that `presets` doesn't already.
    fn exports(&self, presets: &[&str]) -> Vec<String> {
        let presets: Vec<_> = presets.iter().flat_map(|line| line.split(' ')).collect();
        let is_preset = |name: &str, word: &str| {
            let from_root = format!("{name}=\"$CCL_ROOT");
            presets.iter().any(|preset| *preset == word || preset.starts_with(&from_root))
        };
        let words = self.settings.iter().filter_map(|(name, value)| {
            let word = format!("{}={}", shell_word(name), shell_word(value));
            (!is_preset(name, &word)).then_some(word)
        });
        let words: Vec<_> = words.collect();
        Vec::from_iter((!words.is_empty()).then(|| format!("export {}", words.join(" "))))
    }
}

impl Commands {
    /// Every line, in order.
    pub fn lines(&self) -> impl Iterator<Item = &str> {
        self.prepare.iter().chain(&self.build).chain([&self.run]).map(String::as_str)
    }
}
