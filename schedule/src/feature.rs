//! The parts of the language that a backend must opt in to.

use std::fmt;

use crate::{BackendError, Capabilities, CollectiveKind, Dtype, Plan, ProfileName, Reduction};

/// Something in a plan that only the backends which [list it](Capabilities::features) can follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feature {
    /// A collective of this kind, with operands.
    Collective(CollectiveKind),
    /// A collective that reduces elements of this dtype in this way.
    Reduction(Reduction, Dtype),
    /// An `all_reduce` or a `reduce` that is given an output.
    OutOfPlace,
    /// A buffer of a dtype that isn't one of [`Dtype::BASIC`].
    Dtype(Dtype),
    /// A group that follows this profile. A backend needn't list its own.
    GroupProfile(ProfileName),
    /// Streams and events: any step that is not on the default stream, or that orders streams.
    Streams,
}

impl Feature {
    /// Every feature.
    pub fn all() -> impl Iterator<Item = Self> {
        let collectives = CollectiveKind::ALL.iter().copied().map(Self::Collective);
        let dtypes = Dtype::ALL.iter().copied().filter(|it| !it.is_basic()).map(Self::Dtype);
        let profiles = ProfileName::ALL.iter().copied().map(Self::GroupProfile);
        let reductions = Self::reductions(Reduction::ALL, Dtype::ALL);
        collectives
            .chain(reductions)
            .chain(dtypes)
            .chain(profiles)
            .chain([Self::OutOfPlace, Self::Streams])
    }

    /// Each of `ops` on each of `dtypes`.
    pub fn reductions(ops: &[Reduction], dtypes: &[Dtype]) -> impl Iterator<Item = Self> {
        ops.iter().flat_map(move |&op| dtypes.iter().map(move |&dtype| Self::Reduction(op, dtype)))
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective(kind) => write!(f, "`{kind}`"),
            Self::Reduction(op, dtype) => write!(f, "`op {op}` on `{dtype}`"),
            Self::OutOfPlace => f.write_str("an `all_reduce` or a `reduce` with `into`"),
            Self::Dtype(dtype) => write!(f, "a buffer of `{dtype}`"),
            Self::Streams => f.write_str("streams and events"),
            Self::GroupProfile(profile) => write!(f, "a group that is `on {profile}`"),
        }
    }
}

impl Plan {
    /// The features that it uses, in order.
    pub fn features(&self) -> Vec<Feature> {
        let mut features = Vec::new();
        let mut note = |feature| {
            if !features.contains(&feature) {
                features.push(feature);
            }
        };
        for call in &self.collectives {
            note(Feature::Collective(call.kind));
            call.reduction.into_iter().for_each(|op| note(Feature::Reduction(op, call.dtype)));
            if call.kind.is_in_place() && !call.outputs.is_empty() {
                note(Feature::OutOfPlace);
            }
        }
        for profile in self.posts.iter().filter_map(|post| post.profile) {
            note(Feature::GroupProfile(profile));
        }
        for slot in self.slots.iter().filter(|slot| !slot.dtype.is_basic()) {
            note(Feature::Dtype(slot.dtype));
        }
        if self.has_streams() {
            note(Feature::Streams);
        }
        features.sort_unstable();
        features
    }
}

impl Capabilities {
    /// Whether the backend can follow plans that use `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        let is_own = matches!(feature, Feature::GroupProfile(it) if it.name() == self.profile);
        is_own || self.features.contains(&feature)
    }

    /// Refuses a plan that uses a feature which the backend lacks.
    pub fn admit(&self, plan: &Plan) -> Result<(), BackendError> {
        match plan.features().into_iter().find(|&feature| !self.has(feature)) {
            Some(lacking) => {
                Err(BackendError::Refused(format!("{} can't run {lacking}", self.name)))
            }
            None => Ok(()),
        }
    }
}
