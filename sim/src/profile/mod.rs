//! What each backend promises, as data.

mod evidence;
mod rule;

use std::fmt;

use p2pfuzz_schedule::plan::{Post, PostKind};
use p2pfuzz_schedule::{Invalid, ProfileName, did_you_mean};

pub use evidence::{Basis, Evidence};
pub use rule::Rule;

/// When a rank may send to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SelfSend {
    /// Not at all.
    Never,
    /// With both ends in one batch.
    OneBatch,
    /// As to any other rank.
    Always,
}

/// The ordering rules of one backend.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Its name on the command line.
    pub name: &'static str,
    /// The releases whose rules these are.
    pub releases: &'static str,
    /// It drives GPUs, whose libraries leave more unsaid: see [`cautions`](crate::check::cautions).
    pub gpu: bool,
    /// Tags select messages.
    pub tags_select: bool,
    /// Unbatched ops use a two-rank communicator, one per group and pair.
    pub pair_communicators: bool,
    /// A communicator is created at its first use.
    pub lazy_communicators: bool,
    /// Each direction of a communicator is connected at its first message.
    pub lazy_connections: bool,
    /// A batch deals with each peer in rounds.
    pub batch_rounds: bool,
    /// Posts on one communicator run in order.
    pub posts_in_order: bool,
    /// Posting may block the host until the post is done.
    pub posts_may_block: bool,
    /// `wait` orders the device stream, and the host goes on.
    pub waits_on_stream: bool,
    /// `sync` completes everything posted.
    pub sync_completes: bool,
    /// Every handle must be waited.
    pub must_wait: bool,
    /// When a rank may send to itself.
    pub self_send: SelfSend,
    /// Dense views that aren't contiguous are taken.
    pub dense_views: bool,
    /// A receive may be longer than its message.
    pub longer_receives: bool,
    /// A `reduce` may leave anything in its operand on the members that aren't its root.
    pub reduce_uses_operands: bool,
    /// How all that is known. Each [`Rule`] is in exactly one entry.
    pub sources: &'static [Evidence],
}

impl Profile {
    /// Gloo, as `torch.distributed` drives it.
    pub const GLOO: &Self = &Self {
        name: "gloo",
        releases: "torch 2.9 and later",
        gpu: false,
        tags_select: true,
        pair_communicators: false,
        lazy_communicators: false,
        lazy_connections: false,
        batch_rounds: false,
        posts_in_order: false,
        posts_may_block: false,
        waits_on_stream: false,
        sync_completes: false,
        must_wait: true,
        self_send: SelfSend::Never,
        dense_views: false,
        longer_receives: false,
        reduce_uses_operands: true,
        sources: evidence::GLOO,
    };
    /// The MPI standard.
    pub const MPI: &Self = &Self {
        name: "mpi",
        releases: "any library that keeps to the MPI standard",
        self_send: SelfSend::Always,
        longer_receives: true,
        reduce_uses_operands: false,
        sources: evidence::MPI,
        ..*Self::GLOO
    };
    /// NCCL, as `torch.distributed` drives it up to torch 2.14.
    pub const NCCL: &Self = &Self {
        name: "nccl",
        releases: "torch 2.9 to 2.14 without `device_id`; later, `nccl-legacy` or `TORCH_DIST_USE_NCCL2=0`",
        gpu: true,
        tags_select: false,
        pair_communicators: true,
        lazy_communicators: true,
        lazy_connections: true,
        batch_rounds: true,
        posts_in_order: true,
        posts_may_block: false,
        waits_on_stream: true,
        sync_completes: true,
        must_wait: false,
        self_send: SelfSend::OneBatch,
        dense_views: true,
        longer_receives: false,
        reduce_uses_operands: false,
        sources: evidence::NCCL,
    };
    /// NCCL under `torch.distributed`, with `device_id` given or from torch 2.15 on.
    pub const NCCL_EAGER: &Self = &Self {
        name: "nccl-eager",
        releases: "torch 2.15 and later; earlier, with `device_id`",
        pair_communicators: false,
        lazy_communicators: false,
        ..*Self::NCCL
    };
    /// oneCCL, as `torch.distributed` drives it.
    pub const XCCL: &Self = &Self {
        name: "xccl",
        releases: "torch 2.9 and later",
        lazy_connections: false,
        batch_rounds: false,
        posts_may_block: true,
        sources: evidence::XCCL,
        ..*Self::NCCL
    };
    /// oneCCL, called directly.
    pub const ONECCL: &Self = &Self {
        name: "oneccl",
        releases: "oneCCL 2021.15 to 2022.2",
        pair_communicators: false,
        lazy_communicators: false,
        posts_in_order: false,
        waits_on_stream: false,
        dense_views: false,
        sources: evidence::ONECCL,
        ..*Self::XCCL
    };

    /// Every profile.
    pub const ALL: &[&Self] =
        &[Self::GLOO, Self::MPI, Self::NCCL, Self::NCCL_EAGER, Self::XCCL, Self::ONECCL];

    /// The profile that `post` follows in a plan judged for this one: its group's, or else this.
    #[inline]
    pub fn for_post(&self, post: &Post) -> &Self {
        post.profile.map_or(self, |name| Self::of_group(name))
    }

    /// The profile of a group that is `on` it.
    pub(crate) fn of_group(name: ProfileName) -> &'static Self {
        match name {
            ProfileName::Gloo => Self::GLOO,
            ProfileName::Mpi => Self::MPI,
            ProfileName::Nccl => Self::NCCL,
            ProfileName::NcclEager => Self::NCCL_EAGER,
            ProfileName::Xccl => Self::XCCL,
            ProfileName::Oneccl => Self::ONECCL,
        }
    }

    /// Whether a wait for `post` holds up the host, and not just the stream that it is on.
    #[inline]
    pub fn wait_blocks_host(&self, post: &Post) -> bool {
        !self.for_post(post).waits_on_stream || post.kind == PostKind::Barrier
    }

    /// How its answer to `rule` is known.
    pub fn evidence(&self, rule: Rule) -> Option<&'static Evidence> {
        self.sources.iter().find(|evidence| evidence.rules.contains(&rule))
    }

    /// The profile with this name.
    pub fn named(name: &str) -> Result<&'static Self, Invalid> {
        let known = Self::ALL.iter().find(|profile| profile.name.eq_ignore_ascii_case(name));
        known.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|profile| profile.name).collect();
            let help = match did_you_mean(name, names.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the profiles are {}", names.join(", ")),
            };
            Invalid::new(format!("unknown profile `{name}`")).help(help)
        })
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
