//! The vocabulary that every part of p2pfuzz shares.
//!
//! A [`Schedule`] is one list of statements per rank. It is parsed from text or built in Rust,
//! and lowered once to a flat [`Plan`]. A [`Backend`] follows the plan and returns an
//! [`Observation`].
//!
//! ```
//! use p2pfuzz_schedule::{Plan, Schedule};
//!
//! let schedule: Schedule = "
//!     ranks 2
//!     rank 0: buf a f32[64]; send a to 1
//!     rank 1: buf x f32[64]; recv x from 0
//! "
//! .parse()?;
//! let plan = Plan::lower(&schedule)?;
//! assert_eq!(plan.ops[0].extent.len, 256);
//! # Ok::<(), p2pfuzz_schedule::Invalid>(())
//! ```

mod backend;
mod build;
mod collective;
mod device;
mod dtype;
mod environment;
mod feature;
mod invalid;
pub mod limits;
mod name;
mod observation;
mod origin;
pub mod payload;
pub mod plan;
mod printable;
mod profile_name;
mod schedule;
mod source;
mod suggest;
pub mod text;
mod torch_release;
mod world;

pub use backend::{
    Backend, BackendError, Capabilities, Exclusion, Launch, Patience, Setting, Switch,
};
pub use build::RankBuilder;
pub use collective::{Collective, CollectiveKind, Operands, Reduction};
pub use device::{Device, Transport};
pub use dtype::Dtype;
pub use environment::{Environment, Facts, Library, REDACTED, SettingValue};
pub use feature::Feature;
pub use invalid::Invalid;
pub use name::{Name, Names};
pub use observation::{Diff, GuardHit, Observation, Stop, StopKind};
pub use origin::{Origin, OriginId, Origins};
pub use plan::Plan;
pub use printable::{is_printable, printable};
pub use profile_name::ProfileName;
pub use schedule::{
    Action, Buffer, Direction, Group, Member, Part, PerDimension, Ref, Schedule, Statement,
    Transfer, View,
};
pub use source::{Lines, Source, Span};
pub use suggest::did_you_mean;
pub use torch_release::TorchRelease;
pub use world::{GroupId, Rank, World};
