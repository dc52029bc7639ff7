//! Scores the search on a transport whose bugs are slips in its mechanisms, and so aren't written
//! in the search's own terms. benches/README.md has the method.

mod bugs;
mod host;
mod library;

use clap::{Parser, ValueEnum};
use p2pfuzz::finding::Finding;
use p2pfuzz::schedule::Schedule;

use bugs::{Bug, HELD_OUT};
use host::Transport;

/// Runs a campaign for each planted bug and seed, and scores its findings
#[derive(Parser)]
struct Options {
    /// The bugs to run [default: all that aren't held out]
    bugs: Vec<Bug>,
    /// Run the held-out bugs instead
    #[arg(long, conflicts_with = "bugs")]
    held_out: bool,
    /// Campaigns for each bug
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// The seed of the first
    #[arg(long, default_value_t = 1)]
    first_seed: u32,
    /// Schedules in a campaign
    #[arg(long, default_value_t = 20_000)]
    schedules: u64,
    /// Print each bug's witness, and each finding with its needs
    #[arg(long)]
    show: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

/// Sums over campaigns.
#[derive(Default)]
struct Score {
    campaigns: u32,
    found: u32,
    one: u32,
    fewest: u32,
    both: u32,
    cpu_seconds: f64,
}

impl Score {
    fn add(&mut self, findings: usize, is_fewest: bool, cpu_seconds: f64) {
        self.campaigns += 1;
        self.found += u32::from(findings > 0);
        self.one += u32::from(findings == 1);
        self.fewest += u32::from(is_fewest);
        self.both += u32::from(findings == 1 && is_fewest);
        self.cpu_seconds += cpu_seconds;
    }

    fn print(&self, name: &str, details: &str) {
        let counts = [self.found, self.one, self.fewest, self.both];
        let counts = counts.map(|count| format!("{count}/{}", self.campaigns));
        print_row(
            name,
            counts.each_ref().map(String::as_str),
            &format!("{:.1}", self.cpu_seconds),
            details,
        );
    }
}

fn print_row(name: &str, [found, one, fewest, both]: [&str; 4], cpu: &str, details: &str) {
    println!("{name:<30}{found:>7}{one:>7}{fewest:>7}{both:>7}{cpu:>8}  {details}");
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Options { mut bugs, held_out, seeds, first_seed, schedules, show, .. } = Options::parse();
    if bugs.is_empty() {
        bugs.extend(Bug::ALL.iter().filter(|bug| HELD_OUT.contains(bug) == held_out));
    }
    if bugs.is_empty() {
        return Err("no bug is held out in this checkout".into());
    }
    let heading = "fewest possible: each campaign's findings, in messages";
    print_row("bug", ["found", "one", "fewest", "both"], "CPU s", heading);
    let mut total = Score::default();
    for bug in bugs {
        let name = bug.to_possible_value().expect("no bug is skipped").get_name().to_owned();
        let (mut score, mut details) = (Score::default(), format!("{}:", bug.fewest_messages()));
        if show {
            println!("\n# {name}: the witness\n{}\n", bug.witness().parse::<Schedule>()?);
        }
        for seed in (first_seed.into()..).take(seeds as usize) {
            let start = cpu_seconds();
            let findings = host::campaign(seed, schedules)
                .run(&mut Transport::new(Some(bug)), |_| {})?
                .findings;
            let spent = cpu_seconds() - start;
            let is_fewest = fewest_that_fail(bug, &findings) == Some(bug.fewest_messages());
            score.add(findings.len(), is_fewest, spent);
            total.add(findings.len(), is_fewest, spent);
            let sizes: Vec<_> = findings.iter().map(|found| found.minimal.messages()).collect();
            details += &format!(" {sizes:?}");
            for Finding { failure, explanation, minimal, .. } in findings.iter().filter(|_| show) {
                println!("# {name}, seed {seed}: {}: {}", failure.symptom, failure.summary);
                println!("# needs: {}\n{minimal}", explanation.needs.join("; "));
            }
        }
        score.print(&name, &details);
    }
    total.print("total", "");
    Ok(())
}

/// The messages of the smallest finding that really fails on a fresh launch.
fn fewest_that_fail(bug: Bug, findings: &[Finding]) -> Option<usize> {
    let failing = findings.iter().filter(|found| Transport::new(Some(bug)).fails(&found.minimal));
    let smallest = &failing.min_by_key(|found| found.minimal.messages())?.minimal;
    assert!(
        smallest.messages() >= bug.fewest_messages(),
        "{bug:?} needs fewer than it states:\n{smallest}"
    );
    Some(smallest.messages())
}

/// This process's user and system time, which Linux counts in hundredths of a second.
fn cpu_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").expect("Linux's /proc");
    let (_, fields) = stat.rsplit_once(')').expect("the command's name");
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<f64>);
    ticks.sum::<Result<f64, _>>().expect("utime and stime") / 100.0
}
