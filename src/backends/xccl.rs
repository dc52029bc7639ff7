//! oneCCL, through torch's XCCL backend.

use super::{Language, Library, Setup, oneccl, torch};

pub(super) const XCCL: Library = Library {
    backend: Some("torch:xccl"),
    profiles: &["xccl"],
    language: Language::Python,
    setup: |environment| Setup::with_settings(environment, oneccl::is_set_at_launch),
    basis: torch::basis,
    advice: oneccl::ONECCL.advice,
};
