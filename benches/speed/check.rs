//! `check` as a whole process, with reading and parsing.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::Result;
use crate::figure::{self, Amount, Target};
use crate::process::{in_checkout, measure, medians, p2pfuzz};

const RUNS: usize = 5;
const HALO: Halo = Halo { ranks: 1024, rounds: 100, elements: 256 };

/// The exchange of `halo.c`: neighbours in a chain trade a row of floats each way.
#[derive(Clone, Copy)]
struct Halo {
    ranks: u32,
    rounds: u32,
    elements: u64,
}

impl Halo {
    fn messages(self) -> u32 {
        2 * (self.ranks - 1) * self.rounds
    }

    fn file(self) -> Result<NamedTempFile> {
        let file = NamedTempFile::with_suffix(".p2p")?;
        let mut text = BufWriter::new(File::create(&file)?);
        writeln!(text, "ranks {}", self.ranks)?;
        for rank in 0..self.ranks {
            writeln!(text, "rank {rank}:")?;
            for buffer in ["top", "bottom", "above", "below"] {
                writeln!(text, "  buf {buffer} f32[{}]", self.elements)?;
            }
            text.write_all(self.round(rank).repeat(self.rounds as usize).as_bytes())?;
        }
        text.flush()?;
        Ok(file)
    }

    fn round(self, rank: u32) -> String {
        let mut ops = String::new();
        if let Some(up) = rank.checked_sub(1) {
            ops += &format!("    recv above from {up}\n    send top to {up}\n");
        }
        if let Some(down) = Some(rank + 1).filter(|&down| down < self.ranks) {
            ops += &format!("    send bottom to {down}\n    recv below from {down}\n");
        }
        format!("  h = batch {{\n{ops}  }}\n  wait h\n  read above\n  read below\n")
    }

    fn on_smpi(self, scratch: &Path) -> Result<Command> {
        let (source, program) = (in_checkout("benches/speed/halo.c")?, scratch.join("halo"));
        measure(Command::new("smpicc").arg("-O2").arg(source).arg("-o").arg(&program))
            .map_err(|cause| format!("{cause}; SMPI is in Debian's libsimgrid-dev"))?;
        let mut command = Command::new("smpirun");
        (command.current_dir(scratch).args(["-np", &self.ranks.to_string(), "-platform"]))
            .arg(in_checkout("benches/speed/cluster.xml")?)
            .args(["--cfg=smpi/simulate-computation:no", "--log=root.thres:critical"])
            .arg(program)
            .args([self.rounds.to_string(), self.elements.to_string()]);
        Ok(command)
    }
}

fn check(file: impl AsRef<Path>) -> Command {
    let mut command = p2pfuzz("check --profile nccl");
    command.arg(file.as_ref());
    command
}

pub fn against_smpi() -> Result {
    let (file, scratch) = (HALO.file()?, tempfile::tempdir()?);
    let [smpi] = medians(RUNS, [HALO.on_smpi(scratch.path())?])?;
    // A virtual machine may hand free memory back to its host, and pays for that on the first run.
    let first = measure(&mut check(&file))?;
    let [ours] = medians(RUNS, [check(&file)])?;
    let [smpi, first, ours] = [smpi, first, ours]
        .map(|usage| Amount(f64::from(HALO.messages()) / usage.seconds, "messages/s"));
    figure::beside("`check` on the halo exchange, against SMPI", ours, smpi, Target::AtLeast(30.0));
    figure::beside("Its first run after a pause", first, smpi, Target::None);
    Ok(())
}

pub fn scaling() -> Result {
    let longer = Halo { rounds: HALO.rounds * 10, ..HALO };
    let larger = Halo { elements: 1 << 28, ..HALO };
    let files = [HALO.file()?, longer.file()?, larger.file()?];
    let [base, longer, larger] = medians(3 * RUNS, files.each_ref().map(check))?;
    for (change, usage, most) in
        [("ten times the rounds", longer, 12.0), ("messages of 1 GiB", larger, 1.1)]
    {
        let target = Target::AtMost(most);
        figure::beside(&format!("Time with {change}"), usage.time(), base.time(), target);
        figure::beside(&format!("Memory with {change}"), usage.memory(), base.memory(), target);
    }
    Ok(())
}

pub fn largest_inputs() -> Result {
    let halo = Halo { ranks: 16_384, rounds: 153, ..HALO };
    let file = halo.file()?;
    let usage = measure(&mut check(&file))?;
    let input = format!("{} ranks and {} ops", halo.ranks, 2 * halo.messages());
    figure::alone(&format!("Time for {input}"), usage.time(), Target::None);
    figure::alone(&format!("Memory for {input}"), usage.memory(), Target::None);
    Ok(())
}

pub fn pipeline() -> Result {
    let file = in_checkout("examples/pipelines/Interleaved1F1B_16rank_64mb.csv")?;
    let [usage] = medians(21, [check(file)])?;
    figure::alone("`check` on the 16-rank pipeline", usage.time(), Target::AtMost(20.0));
    Ok(())
}
