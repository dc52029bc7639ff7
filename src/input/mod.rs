//! Where schedules come from: files, pipelines, workloads and recordings.

pub mod document;
pub mod import;
pub mod record;
pub mod workload;
