//! Finds, shrinks and explains failures in point-to-point GPU communication.
//!
//! # Check a schedule
//!
//! A [`Schedule`](schedule::Schedule) is a list of sends, receives and waits for each rank. Parse
//! one, or build it. Its verdict depends on what a backend promises: its [`Profile`](sim::Profile).
//!
//! ```
//! use p2pfuzz::schedule::{Dtype, Plan, Schedule, Transfer};
//! use p2pfuzz::sim::Profile;
//! use p2pfuzz::sim::check::{Verdict, check};
//!
//! let mut schedule = Schedule::new(2);
//! for (me, peer) in [(0, 1), (1, 0)] {
//!     let mut rank = schedule.rank(me);
//!     let (row, halo) = (rank.buf("row", Dtype::F32, 64), rank.buf("halo", Dtype::F32, 64));
//!     let send = rank.start("s", Transfer::send(row, peer));
//!     rank.transfer(Transfer::recv(halo, peer)).wait(send);
//! }
//! let plan = Plan::lower(&schedule)?;
//! assert_eq!(check(&plan, Profile::GLOO).verdict(), Verdict::Ok);
//! assert_eq!(check(&plan, Profile::NCCL).verdict(), Verdict::Deadlock);
//! # Ok::<(), p2pfuzz::schedule::Invalid>(())
//! ```
//!
//! [`diagnose`] explains a verdict as the command line does.
//!
//! # Fuzz a backend
//!
//! A [`Campaign`] generates schedules that are `ok`, runs them, compares every byte with the
//! model, and shrinks and explains what fails. [`hw`] has the real backends. This is the
//! simulator, with a bug put in:
//!
//! ```
//! use p2pfuzz::Campaign;
//! use p2pfuzz::sim::{Profile, machine::Simulator};
//!
//! let bug = "bitflip if batched, bytes>4KiB".parse()?;
//! let mut campaign = Campaign::new(1);
//! campaign.max_findings = Some(1);
//! let summary = campaign.run(&mut Simulator::new(Profile::XCCL, vec![bug]), |_| {})?;
//! assert_eq!(summary.findings[0].explanation.needs, ["batched", "more than 4,096 bytes"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Fuzz your own transport
//!
//! Implement [`Backend`](schedule::Backend): start some ranks, follow a plan's steps, and say what
//! differed. This one moves real bytes through queues, and has a bug of its own:
//!
//! ```
#![doc = include_str!("../examples/own_backend.rs")]
//! ```
//!
//! For property tests of your own, [`generate::schedules`] is a proptest strategy.

pub use p2pfuzz_hw as hw;
pub use p2pfuzz_schedule as schedule;
pub use p2pfuzz_sim as sim;

mod backends;
mod check;
pub mod cli;
mod files;
mod fuzz;
mod input;
pub mod output;
pub mod qualify;
mod words;

pub use check::{diagnose, dumps, recorded, reduce};
pub use fuzz::campaign::{self, Campaign};
pub use fuzz::runner::{Error, Runner, Tally};
pub use fuzz::{compare, finding, generate, shrink};
pub use input::document::{Document, Format, LoadError};
pub use input::{import, record, workload};
pub use output::export;
