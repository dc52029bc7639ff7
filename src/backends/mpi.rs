//! MPI, for which only the simulator stands in. torch can call it, so its reproducers are torch's.

use super::{Basis, Language, Library, Promise, Setup};

pub(super) const MPI: Library = Library {
    backend: None,
    profiles: &["mpi"],
    language: Language::Python,
    setup: |_| Setup::default(),
    basis: |promise, _| match promise {
        Promise::Collective => Basis::Documented("the MPI standard, Collective Communication."),
        _ => Basis::Documented("the MPI standard, chapter 3, Point-to-Point Communication."),
    },
    advice: |_, _| None,
};
