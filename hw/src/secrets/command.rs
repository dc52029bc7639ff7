//! A launcher's command line as a report may show it.
//!
//! A credential can be any word of it, so a word is shown only where it is known to be none: a
//! program that starts ranks, one of its options, a setting, a file, or the shell's own syntax.

use std::path::Path;

use p2pfuzz_schedule::REDACTED;

use super::{has, is_flag, is_secret_name, redact_patterns, redact_variable};

/// The programs that start ranks, or wrap a command that does.
const LAUNCHERS: &str = "mpiexec mpiexec.hydra mpirun srun torchrun torch.distributed.run \
    python python3 sh bash exec env export nice numactl taskset timeout p2pfuzz emulate";
/// Their options that take a value, which is no credential.
const OPTIONS_WITH_VALUE: &str = "N f m n x bind-to bootstrap configfile cpu-bind cpus-per-task \
    delay distribution env export genv genvlist gpu-bind gpus gpus-per-node gpus-per-task gres H \
    host hostfile hosts iface launcher launcher-exec local-addr localhost machinefile map-by \
    master-addr master-port max-restarts mca mem mpi nnodes node-rank nodelist nodes np \
    nproc-per-node ntasks ntasks-per-node partition perhost ppn rdzv-backend rdzv-endpoint time w \
    wdir";
/// Their options of several letters behind one dash that take none.
const SHORT_FLAGS: &str = "envall genvall prepend-rank oversubscribe";
const SHELL_PUNCTUATION: [char; 8] = ['\'', '"', ';', '&', '|', '(', ')', '`'];

/// `words` without what may be a credential, and the texts to keep out of any output too.
pub(crate) fn redact_command(words: &[String]) -> (Vec<String>, Vec<String>) {
    let mut redactor = Redactor::default();
    let shown = words.iter().enumerate().map(|(at, word)| match at {
        0 if !word.contains(['=', ' ']) => redactor.program(word),
        _ => redactor.word(word),
    });
    (shown.collect(), redactor.withheld)
}

#[derive(Default)]
struct Redactor {
    /// Whether the words now belong to one of [`LAUNCHERS`]. Another program's `-H` may be anything.
    is_in_launcher: bool,
    /// The two words before this one, the nearer last.
    previous: [String; 2],
    withheld: Vec<String>,
}

impl Redactor {
    fn program(&mut self, word: &str) -> String {
        self.is_in_launcher = is_launcher(word);
        redact_patterns(word)
    }

    /// A word with spaces is a script or a quoted command, whose own words are judged in turn.
    fn word(&mut self, word: &str) -> String {
        let mut shown = String::new();
        for piece in word.split_inclusive(char::is_whitespace) {
            let unspaced = piece.trim_end();
            let text = unspaced.trim_matches(SHELL_PUNCTUATION);
            let start = unspaced.len() - unspaced.trim_start_matches(SHELL_PUNCTUATION).len();
            shown += &piece[..start];
            if !text.is_empty() {
                shown += &self.text(text);
                self.previous = [std::mem::take(&mut self.previous[1]), text.into()];
            }
            shown += &piece[start + text.len()..];
        }
        shown
    }

    fn text(&mut self, text: &str) -> String {
        let [second_last, last] = self.previous.clone();
        let follows = |options: &str| {
            second_last.starts_with('-') && has(options, second_last.trim_start_matches('-'))
        };
        if follows("env genv") && !last.contains('=') {
            return self.variable(&last, text);
        }
        if follows("mca") && !is_secret_name(&last) || self.takes_value(&last) {
            return self.value(text);
        }
        match text.split_once('=') {
            Some((option, value)) if option.starts_with("--") => match self.takes_value(option) {
                true => format!("{option}={}", self.value(value)),
                false => format!("{option}={}", self.unless_harmless(value)),
            },
            Some((name, value)) if is_variable(name) => {
                format!("{name}={}", self.variable(name, value))
            }
            _ if is_secret_name(&last) && !last.contains('=') && !text.starts_with("--") => {
                self.withhold(text)
            }
            _ if text.starts_with('-') => self.option(text),
            _ if is_launcher(text) => self.program(text),
            _ => {
                // Unless it is an option's value, it may be another program.
                self.is_in_launcher &= last.starts_with('-') && last != "-c" || is_harmless(text);
                // A bare word such as `partition` is hidden here, but would garble the ranks' output.
                let is_prose =
                    !last.starts_with('-') && text.bytes().all(|it| it.is_ascii_lowercase());
                if is_prose && !is_harmless(text) {
                    REDACTED.into()
                } else {
                    self.unless_harmless(text)
                }
            }
        }
    }

    /// An unknown option behind one dash may have its value attached, as in `-pSECRET`.
    fn option(&mut self, text: &str) -> String {
        if text.starts_with("--") || self.takes_value(text) || has(SHORT_FLAGS, &text[1..]) {
            return text.into();
        }
        let (option, value) = text.split_at(text.ceil_char_boundary(2));
        match self.takes_value(option) && value.parse::<u32>().is_ok() {
            true => text.into(),
            false => format!("{option}{}", self.unless_harmless(value)),
        }
    }

    fn takes_value(&self, option: &str) -> bool {
        let name = option.trim_start_matches('-').replace('_', "-");
        self.is_in_launcher && option.starts_with('-') && has(OPTIONS_WITH_VALUE, &name)
    }

    /// The value of a known option. It may list variables, as in `ALL,A=1,B=2`.
    fn value(&mut self, text: &str) -> String {
        let mut last_name = None;
        let items = text.split(',').map(|item| match (item.split_once('='), last_name) {
            (Some((name, value)), _) if is_variable(name) => {
                last_name = Some(name);
                format!("{name}={}", self.variable(name, value))
            }
            (_, Some(name)) => self.variable(name, item),
            (_, None) => redact_patterns(item),
        });
        items.collect::<Vec<_>>().join(",")
    }

    fn variable(&mut self, name: &str, value: &str) -> String {
        match value == "{ranks}" || redact_variable(name, value) == value {
            true => value.into(),
            false => self.withhold(value),
        }
    }

    fn unless_harmless(&mut self, text: &str) -> String {
        if is_harmless(text) { text.into() } else { self.withhold(text) }
    }

    fn withhold(&mut self, text: &str) -> String {
        self.withheld.push(text.into());
        REDACTED.into()
    }
}

fn is_launcher(word: &str) -> bool {
    word.rsplit('/').next().is_some_and(|name| has(LAUNCHERS, name)) && !word.contains("://")
}

fn is_variable(name: &str) -> bool {
    // Base 64 ends in `=`, and mixes the cases.
    name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

fn is_harmless(text: &str) -> bool {
    let is_file = text.contains('/') && Path::new(text).exists();
    is_flag(text) || is_file || has("{ranks} $@ $*", text)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each pair, `?` stands for what is withheld.
    fn assert_shown(pairs: &[(&str, &str)]) {
        for (command, shown) in pairs {
            let (words, _) = redact_command(&shlex::split(command).unwrap());
            assert_eq!(words.join(" "), shown.replace('?', REDACTED));
        }
    }

    #[test]
    fn known_options_and_settings_stay() {
        for command in [
            "mpiexec -genv CCL_SEND direct -n {ranks} -hosts a,b -prepend-rank -ppn 2",
            "/opt/bin/mpirun -n4 --mca btl self,tcp -x MY_TOKEN",
            "env NCCL_PROTO=LL,Simple python -m torch.distributed.run --nproc_per_node={ranks}",
            "srun --export=ALL,X=1 --exclusive -N 2 --mpi=pmi2",
            "wrapper /bin/true -- mpiexec -n 4",
        ] {
            assert_shown(&[(command, command)]);
        }
    }

    #[test]
    fn a_credential_is_withheld_wherever_it_stands() {
        assert_shown(&[
            ("mpiexec -genv X S3 -n 2", "mpiexec -genv X ? -n 2"),
            ("mpirun --mca my_token S3", "mpirun --mca my_token ?"),
            ("run --token S3 --whatever=S3", "run --token ? --whatever=?"),
            ("run --token -S3", "run --token ?"),
            ("srun --export=ALL,HF=S3,S3 -x MY_SECRET", "srun --export=ALL,HF=?,? -x MY_SECRET"),
            ("env A=S3,S3 torchrun", "env A=? torchrun"),
            ("login S3 mpiexec -n 2", "login ? mpiexec -n 2"),
            ("torchrun --standalone S3", "torchrun --standalone ?"),
            ("sshpass -pS3 ssh", "sshpass -p? ?"),
            ("run czM3cg==", "run ?"),
            ("sh -c 'A=S3 run -p S3 -n S3'", "sh -c A=? ? -p ? -n ?"),
            (r#"sh -c 'login "S3 S3"; exec "$@"'"#, r#"sh -c ? "? ?"; exec "$@""#),
            ("sh -c 'curl -H X-Id:S3 && mpirun -H a'", "sh -c ? -H ? && mpirun -H a"),
        ]);
    }
}
