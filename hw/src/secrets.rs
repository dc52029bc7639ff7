//! Keeping credentials out of reports.
//!
//! A credential can have any name, so a value is shown only where it is known to be a setting.
//! Free text, such as a rank's output, loses what is known or looks to be a credential.

use p2pfuzz_schedule::REDACTED;

use crate::protocol::SETTING_PREFIXES;

/// A name with one of these in it is a credential's.
const SECRET_PARTS: &str = "SECRET TOKEN PASSW PASSPHRASE CREDENTIAL COOKIE KEY AUTH SIGNATURE";
/// So is one with such a word.
const SECRET_WORDS: &str = "PASS PWD SIG";
/// Values too short to hide anything.
const FLAGS: &str = "true false on off yes no auto none";
/// The names under which any number is a setting. Applications use plain `TORCH_` names too.
const LIBRARY_PREFIXES: &str = "CCL_ NCCL_ FI_ I_MPI_ ZE_ GLOO_ SYCL_ UR_ OMP_ UCX_ \
    TORCH_NCCL_ TORCH_XCCL_ TORCH_GLOO_ TORCH_FR_";
/// The last words of the names of those libraries' settings whose values are text.
const TEXT_SETTINGS: &str = "AFFINITY ALGO ALLGATHER ALLGATHERV ALLREDUCE ALLTOALL ALLTOALLV \
    BARRIER BCAST BOOTSTRAP BROADCAST CONF CONFIGURATION DEBUG DEVICES DIR DOMAIN EXCHANGE FABRICS \
    FAMILY FILE FILENAMES FRAMEWORK HCA HIERARCHY HOSTID IFACE IFNAME LAUNCHER LEVEL MASK MODE \
    MONITOR NET ORDER PATH PLUGIN PRIORITY PROTO PROVIDER RECV REDUCE ROOT SCALEOUT SCATTER \
    SELECTOR SEND SHM SUBSYS TLS TRANSPORT VENDORS YIELD";
/// The options of mpiexec, torchrun, srun and the shell after which no credential comes.
const LAUNCHER_OPTIONS: &str = "N c f l m n x bind-to bootstrap configfile cpu-bind cpus-per-task \
    distribution env envall exclusive export genv genvall genvlist gpu-bind gpus gpus-per-node \
    gpus-per-task gres H host hostfile hosts iface label launcher launcher-exec local-addr \
    localhost machinefile map-by master-addr master-port max-restarts mca mem mpi nnodes no-python \
    node-rank nodelist nodes np nproc-per-node ntasks ntasks-per-node overlap oversubscribe \
    partition perhost ppn prepend-rank rdzv-backend rdzv-endpoint standalone time w wdir";
/// A shorter value would be found all over a text.
const SHORTEST_SECRET: usize = 6;

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

pub(crate) fn is_secret_name(name: &str) -> bool {
    // InfiniBand's partition key is a number that every node knows.
    let name = name.to_ascii_uppercase().replace("_PKEY", "");
    SECRET_PARTS.split(' ').any(|part| name.contains(part))
        || name.split(['_', '-']).any(|word| has(SECRET_WORDS, word))
}

fn is_number(value: &str) -> bool {
    value.len() <= 12 && value.trim_end_matches(['K', 'M', 'G']).parse::<f64>().is_ok()
}

fn is_flag(value: &str) -> bool {
    value.len() <= 2 && value.bytes().all(|byte| byte.is_ascii_digit())
        || has(FLAGS, &value.to_ascii_lowercase())
}

/// Whether a variable with this value is known to be a setting.
fn is_setting(name: &str, value: &str) -> bool {
    let is_librarys = LIBRARY_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix));
    let takes_text = name.rsplit('_').next().is_some_and(|word| has(TEXT_SETTINGS, word));
    let is_known = is_librarys && is_number(value) || takes_text && redact_patterns(value) == value;
    is_flag(value) || is_known && !is_secret_name(name) && !value.contains("://")
}

/// The value of a variable as a report may show it.
pub(crate) fn redact_variable(name: &str, value: &str) -> String {
    if is_setting(name, value) { value.into() } else { REDACTED.into() }
}

/// Free text as a report may show it.
pub fn redact_text(text: &str) -> String {
    let mut text = text.to_owned();
    for (name, value) in std::env::vars_os() {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
        let is_recorded = SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let is_withheld = is_secret_name(name) || is_recorded && !is_setting(name, value);
        if is_withheld && value.len() >= SHORTEST_SECRET && name != "PWD" {
            text = text.replace(value, REDACTED);
        }
    }
    redact_patterns(&text)
}

/// Hides the user and query of each URL, and the value in each `secret-name=value`.
fn redact_patterns(text: &str) -> String {
    let is_separator = |c: char| c.is_whitespace() || ",;'\"".contains(c);
    let redact_piece = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        redact_pattern(word) + &piece[word.len()..]
    };
    text.split_inclusive(is_separator).map(redact_piece).collect()
}

fn redact_pattern(word: &str) -> String {
    match (word.split_once('='), word.split_once("://")) {
        (Some((name, value)), _) if !name.contains("://") => match is_secret_name(name) {
            true if !value.is_empty() => format!("{name}={REDACTED}"),
            _ => format!("{name}={}", redact_pattern(value)),
        },
        (_, Some((scheme, rest))) => {
            let (place, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
            let query = if query.is_empty() { String::new() } else { format!("?{REDACTED}") };
            match place.rsplit_once('@') {
                Some((_, place)) => format!("{scheme}://{REDACTED}@{place}{query}"),
                None => format!("{scheme}://{place}{query}"),
            }
        }
        _ => word.into(),
    }
}

/// A launcher's command line as a report may show it. Variables are treated as settings are, and
/// the values of unknown options are withheld.
pub(crate) fn redact_command(words: &[impl AsRef<str>]) -> Vec<String> {
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    let redact = |at: usize| {
        let word = words[at];
        match words[..at] {
            [.., "-env" | "-genv", name] if !name.contains('=') => redact_variable(name, word),
            [.., "-mca" | "--mca", name] if is_secret_name(name) => REDACTED.into(),
            [.., option] if is_bare_option(option) && !word.starts_with('-') => {
                redact_option(option, word)
            }
            _ => redact_word(word),
        }
    };
    (0..words.len()).map(redact).collect()
}

fn is_bare_option(word: &str) -> bool {
    word.starts_with('-') && word != "--" && !word.contains('=')
}

fn redact_option(option: &str, value: &str) -> String {
    let is_known = has(LAUNCHER_OPTIONS, &option.trim_start_matches('-').replace('_', "-"));
    if is_known || is_flag(value) || value == "{ranks}" {
        redact_word(value)
    } else {
        REDACTED.into()
    }
}

fn redact_word(word: &str) -> String {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match word.split_once('=') {
        Some((option, value)) if option.starts_with('-') && !option.contains(' ') => {
            format!("{option}={}", redact_option(option, value))
        }
        Some((name, value)) if is_name(name) && !value.contains(' ') => {
            format!("{name}={}", redact_variable(name, value))
        }
        // A script for a shell, and a list such as `ALL,A=1,B=2`.
        _ if word.contains(' ') => redact_command(&word.split(' ').collect::<Vec<_>>()).join(" "),
        Some(_) if word.contains(',') => {
            word.split(',').map(redact_word).collect::<Vec<_>>().join(",")
        }
        _ => redact_text(word),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_shown(variable: &str) -> bool {
        let (name, value) = variable.split_once('=').unwrap();
        redact_variable(name, value) == value
    }

    #[test]
    fn a_value_is_shown_only_where_it_is_known_to_be_a_setting() {
        for setting in [
            "CCL_KVS_IFACE=lo",
            "CCL_ALLREDUCE=ring:0-1024;topo:1025-max",
            "NCCL_BUFFSIZE=4194304",
            "NCCL_IB_PKEY=32769",
            "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1",
            "TORCH_NCCL_NAN_CHECK=1",
            "TORCH_DISTRIBUTED_DEBUG=DETAIL",
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
            "ONEAPI_DEVICE_SELECTOR=level_zero:*",
            "I_MPI_ROOT=/opt/intel/mpi",
        ] {
            assert!(is_shown(setting), "{setting}");
        }
        for unknown in [
            "TORCH_URL=https://h/x?access_token=S",
            "NCCL_EXTRA=token=S",
            "TORCH_ACCESSKEY=S",
            "TORCH_WHATEVER=hunter2",
            "TORCH_CODE=123456",
            "FI_PSM3_AUTH_KEY=123456",
            "NCCL_TOPO_FILE=https://h/S/topo.xml",
            "NCCL_DEBUG=INFO,token=S",
        ] {
            assert!(!is_shown(unknown), "{unknown}");
        }
    }

    #[test]
    fn text_loses_what_looks_like_a_credential() {
        assert_eq!(
            redact_text("GET 'https://me:pw@h/x?a=S&b=S' failed, api_key=S, size=4\n"),
            "GET 'https://REDACTED@h/x?REDACTED' failed, api_key=REDACTED, size=4\n"
        );
    }

    #[test]
    fn commands_keep_their_known_options_and_settings() {
        for (command, shown) in [
            (
                "mpiexec -genv X S -genv CCL_SEND direct -n 2",
                "mpiexec -genv X ? -genv CCL_SEND direct -n 2",
            ),
            (
                "run --token S --whatever=S --nproc_per_node={ranks}",
                "run --token ? --whatever=? --nproc_per_node={ranks}",
            ),
            ("srun --export=ALL,HF=S,X=1 -x MY_SECRET", "srun --export=ALL,HF=?,X=1 -x MY_SECRET"),
            ("env A=S,S NCCL_PROTO=LL,Simple torchrun", "env A=? NCCL_PROTO=LL,Simple torchrun"),
            ("sh -c 'A=S run -p S -n 4'", "sh -c A=? run -p ? -n 4"),
        ] {
            let words = redact_command(&shlex::split(command).unwrap());
            assert_eq!(words.join(" "), shown.replace('?', REDACTED));
        }
    }
}
