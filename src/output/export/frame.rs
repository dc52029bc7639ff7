//! What a program has in either language: an opening comment, time limits, a number of attempts.

use p2pfuzz_schedule::Plan;
use p2pfuzz_schedule::plan::{RankPlan, StepKind};

use super::{Commands, Language, Options, cpp, python, source};

const SETUP_SECONDS: u64 = 30;
const RUN_SECONDS: u64 = 20;
/// With the second that a program takes to say where it waits, this stays under a minute.
const RUN_SECONDS_MAX: u64 = 55;
/// Slower than any machine fills and moves memory.
const BYTES_PER_SECOND: u64 = 32 << 20;

/// Slower than any machine takes a step.
const MICROS_PER_STEP: u64 = 200;
const MICROS: u64 = 1_000_000;
/// What a program's attempts may take together. Their reads are all kept until the end.
const ATTEMPTS_MICROS_MAX: u64 = 8 * MICROS;

/// A generous guess at how long one attempt takes.
pub(super) struct Cost {
    sleep_micros: u64,
    work_micros: u64,
}

impl Cost {
    pub fn of(plan: &Plan) -> Self {
        let asleep = |rank: &RankPlan| -> u64 {
            let sleeps = rank.steps.iter().map(|step| match plan[step].kind {
                StepKind::Sleep(micros) => u64::from(micros),
                _ => 0,
            });
            sleeps.sum()
        };
        let steps = plan.ranks.iter().map(|rank| rank.steps.len() as u64).max().unwrap_or(0);
        Self {
            sleep_micros: plan.ranks.iter().map(asleep).max().unwrap_or(0),
            work_micros: plan.peak_memory() / (BYTES_PER_SECOND / MICROS) + steps * MICROS_PER_STEP,
        }
    }

    /// Whether an optimizing compiler saves more time than it takes.
    pub fn is_heavy(&self) -> bool {
        self.work_micros > 2 * MICROS
    }

    pub fn warning(&self) -> Option<String> {
        let seconds = self.sleep_micros / MICROS;
        (seconds >= RUN_SECONDS_MAX)
            .then(|| format!("It sleeps for {seconds} s, so raise REPRO_TIMEOUT above that."))
    }
}

pub(super) struct Frame {
    header: String,
    pub attempts: u64,
    pub busy_seconds: u64,
}

impl Frame {
    pub fn new(options: &Options, cost: &Cost, commands: &Commands, warnings: &[String]) -> Self {
        let micros = (cost.sleep_micros + cost.work_micros).max(1);
        let attempts = options.attempts.min(ATTEMPTS_MICROS_MAX / micros).max(1);
        let header = header(options, commands, warnings);
        Self { header, attempts, busy_seconds: attempts * micros / MICROS }
    }

    /// Fills `template` with the frame's values and with `own`.
    pub fn fill(&self, template: &str, features: &[(&str, bool)], own: &[(&str, &str)]) -> String {
        let timeout = (RUN_SECONDS + self.busy_seconds).min(RUN_SECONDS_MAX);
        let [timeout, setup, attempts] =
            [timeout, SETUP_SECONDS, self.attempts].map(|n| n.to_string());
        let values = [
            ("HEADER", &*self.header),
            ("TIMEOUT", &timeout),
            ("SETUP_TIMEOUT", &setup),
            ("ATTEMPTS", &attempts),
        ];
        source::fill(template, features, &[own, &values].concat())
    }
}

fn header(options: &Options, commands: &Commands, warnings: &[String]) -> String {
    let (mark, title) = match options.language {
        Language::Python => (python::SYNTAX.comment, "Needs only torch."),
        Language::Cpp => (cpp::SYNTAX.comment, "Needs only oneCCL, installed in $CCL_ROOT."),
    };
    // Python would take `coding:` in either of the first two lines for an instruction.
    let mut lines = vec![format!("{title} Exits non-zero on wrong data or a hang."), String::new()];
    lines.extend(commands.lines().map(|line| format!("  {line}")));
    let prose: Vec<_> = options.about.iter().chain(warnings).cloned().collect();
    lines.extend((!prose.is_empty()).then(String::new).into_iter().chain(prose));
    lines.iter().map(|line| source::comment(mark, line)).collect::<Vec<_>>().join("\n")
}
