//! Groups that follow a profile of their own.

use p2pfuzz_schedule::ProfileName;
use p2pfuzz_schedule::plan::Post;

use crate::Profile;

impl Profile {
    /// The profile that `post` follows in a plan judged for this one: its group's, or else this.
    #[inline]
    pub fn for_post(&self, post: &Post) -> &Self {
        post.profile().map_or(self, |name| Self::of_group(name))
    }

    /// The profile of a group that is `on` it.
    pub(crate) fn of_group(name: ProfileName) -> &'static Self {
        match name {
            ProfileName::Gloo => Self::GLOO,
            ProfileName::Nccl => Self::NCCL,
            _ => Self::named(name.name()).expect("each name has a profile"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_can_follow_every_profile() {
        let of_groups: Vec<_> = ProfileName::ALL.iter().map(|&it| Profile::of_group(it)).collect();
        assert_eq!(of_groups, Profile::ALL);
    }
}
