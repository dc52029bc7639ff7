//! The parts of the language that a backend must opt in to.

use std::fmt;

use crate::{BackendError, Capabilities, CollectiveKind, Dtype, Plan, ProfileName};

/// Something in a plan that only the backends which [list it](Capabilities::features) can follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feature {
    /// A collective of this kind, with operands.
    Collective(CollectiveKind),
    /// A buffer of one of [`Dtype::EXTRA`].
    Dtype(Dtype),
    /// A group that follows this profile. A backend needn't list its own.
    GroupProfile(ProfileName),
}

impl Feature {
    /// Every feature.
    pub fn all() -> impl Iterator<Item = Self> {
        let collectives = CollectiveKind::ALL.iter().copied().map(Self::Collective);
        let dtypes = Dtype::EXTRA.iter().copied().map(Self::Dtype);
        let profiles = ProfileName::ALL.iter().copied().map(Self::GroupProfile);
        collectives.chain(dtypes).chain(profiles)
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Collective(kind) => write!(f, "`{kind}`"),
            Self::Dtype(dtype) => write!(f, "a buffer of `{dtype}`"),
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
        for post in &self.posts {
            post.call_kind().map(Feature::Collective).into_iter().for_each(&mut note);
            post.profile().map(Feature::GroupProfile).into_iter().for_each(&mut note);
        }
        for slot in self.slots.iter().filter(|slot| slot.dtype.is_extra()) {
            note(Feature::Dtype(slot.dtype));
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
