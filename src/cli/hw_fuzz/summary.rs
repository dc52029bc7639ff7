//! How the command ends: the summary, the JSON and the exit code.

use std::path::PathBuf;

use p2pfuzz::qualify::{Gpus, Stage, Status, Verdict};
use p2pfuzz::report::escape;
use serde_json::{Value, json};

use super::LEVEL_ZERO;
use super::sequence::Found;
use crate::cli::exit::{Error, Outcome};

/// All that was learned of the box.
pub struct Qualification {
    pub seed: u64,
    pub gpus: Option<Gpus>,
    pub max_ranks: u32,
    pub stages: Vec<Stage>,
    pub found: Vec<Found>,
    pub junit: PathBuf,
    pub snapshots: PathBuf,
    /// Whether `just review` looks in `snapshots`.
    pub is_reviewable: bool,
}

impl Qualification {
    pub fn to_json(&self) -> Value {
        json!({
            "version": 1,
            "verdict": Verdict::of(&self.stages),
            "seed": self.seed,
            "schedules": self.stages.iter().map(|stage| stage.schedules).sum::<u64>(),
            "messages": self.stages.iter().map(|stage| stage.messages).sum::<u64>(),
            "findings": self.found,
            "gpus": self.gpus,
            "layers": self.stages,
            "junit": self.junit.to_string_lossy(),
        })
    }

    pub fn to_text(&self) -> String {
        let findings = self.found.iter().map(|found| found.summary.trim_end().to_owned() + "\n");
        let stages = self.stages.iter().map(Stage::to_string);
        findings.chain(stages).chain([self.conclusion()]).collect::<Vec<_>>().join("\n")
    }

    pub fn outcome(&self, expect_failure: bool) -> Result<Outcome, Error> {
        match Verdict::of(&self.stages) {
            Verdict::Incomplete => {
                let unfinished = self.stages.iter().flat_map(|stage| {
                    let checks = stage.checks.iter().filter(|it| it.status == Status::Unfinished);
                    checks.take(1).map(|check| format!("\n{}: {}", stage.name, check.detail))
                });
                let reasons: String = unfinished.collect();
                Err(Error::Tester(format!("this box could not be qualified{reasons}")))
            }
            verdict => Ok(Outcome::of(verdict == Verdict::Failed, expect_failure)),
        }
    }

    fn conclusion(&self) -> String {
        let mut lines = vec![format!("verdict: {}", Verdict::of(&self.stages))];
        for (status, words) in [
            (Status::Failed, "fails on"),
            (Status::Known, "still has known findings on"),
            (Status::Unfinished, "was not fully tested on"),
        ] {
            let stages = self.stages.iter().filter(|stage| stage.has(status));
            let names: Vec<_> = stages.map(|stage| stage.name.as_str()).collect();
            if !names.is_empty() {
                lines.push(format!("  this box {words} {}", names.join(", ")));
            }
        }
        if self.stages.iter().any(|stage| stage.name == LEVEL_ZERO && stage.has(Status::Failed)) {
            lines.push(
                "  direct copies fail without oneCCL: look at the driver and PCIe first".into(),
            );
        }
        let usable = self.gpus.as_ref().map_or(0, |gpus| gpus.usable);
        if usable > self.max_ranks as usize {
            let used = self.max_ranks;
            lines.push(format!("  the campaigns used {used} GPUs; for all, give --ranks {usable}"));
        }
        lines.push(format!("  seed {}; JUnit in {}", self.seed, escape::path(&self.junit)));
        if self.found.iter().any(|found| found.snapshot.is_some()) {
            lines.push(format!("  pending snapshots in {}\n", escape::path(&self.snapshots)));
            lines.push(match self.is_reviewable {
                true => "Review them:\n  just review".into(),
                false => {
                    "Copy them to snapshots/hw-fuzz in a checkout, and there:\n  just review".into()
                }
            });
        }
        lines.join("\n") + "\n"
    }
}
