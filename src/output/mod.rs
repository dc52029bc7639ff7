//! What is written for people: reports, pictures, exported programs and a finding's folder.

pub mod export;
pub mod finding;
pub(crate) mod picture;
pub mod report;
