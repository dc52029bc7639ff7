//! Where schedules come from: files, pipelines, dumps, workloads and recordings.

pub mod document;
pub mod dumps;
pub mod import;
pub mod record;
pub mod workload;
