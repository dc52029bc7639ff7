//! The questions that every profile answers.

use std::fmt;

use super::{Profile, SelfSend};

/// One row of the table of profiles. Each is the field of [`Profile`] with the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Rule {
    TagsSelect,
    PairCommunicators,
    LazyCommunicators,
    LazyConnections,
    BatchRounds,
    PostsInOrder,
    PostsMayBlock,
    WaitsOnStream,
    SyncCompletes,
    MustWait,
    SelfSend,
    DenseViews,
    LongerReceives,
}

impl Rule {
    /// Every rule, in the table's order.
    pub const ALL: &[Self] = &[
        Self::TagsSelect,
        Self::PairCommunicators,
        Self::LazyCommunicators,
        Self::LazyConnections,
        Self::BatchRounds,
        Self::PostsInOrder,
        Self::PostsMayBlock,
        Self::WaitsOnStream,
        Self::SyncCompletes,
        Self::MustWait,
        Self::SelfSend,
        Self::DenseViews,
        Self::LongerReceives,
    ];

    /// What it says where it holds, to stand inside a sentence.
    pub fn text(self) -> &'static str {
        match self {
            Self::TagsSelect => "tags select messages",
            Self::PairCommunicators => {
                "unbatched ops use a two-rank communicator, one per group and pair"
            }
            Self::LazyCommunicators => "a communicator is created at its first use",
            Self::LazyConnections => {
                "each direction of a communicator is connected at its first message"
            }
            Self::BatchRounds => "a batch deals with each peer in rounds",
            Self::PostsInOrder => "posts on one communicator run in order",
            Self::PostsMayBlock => "posting may block the host until the post is done",
            Self::WaitsOnStream => "`wait` orders the device stream, and the host goes on",
            Self::SyncCompletes => "`sync` completes everything posted",
            Self::MustWait => "every handle must be waited",
            Self::SelfSend => "a rank may send to itself",
            Self::DenseViews => "dense views that aren't contiguous are taken",
            Self::LongerReceives => "a receive may be longer than its message",
        }
    }

    /// Whether it holds on `profile`, if only in part.
    pub fn holds(self, profile: &Profile) -> bool {
        match self {
            Self::TagsSelect => profile.tags_select,
            Self::PairCommunicators => profile.pair_communicators,
            Self::LazyCommunicators => profile.lazy_communicators,
            Self::LazyConnections => profile.lazy_connections,
            Self::BatchRounds => profile.batch_rounds,
            Self::PostsInOrder => profile.posts_in_order,
            Self::PostsMayBlock => profile.posts_may_block,
            Self::WaitsOnStream => profile.waits_on_stream,
            Self::SyncCompletes => profile.sync_completes,
            Self::MustWait => profile.must_wait,
            Self::SelfSend => profile.self_send != SelfSend::Never,
            Self::DenseViews => profile.dense_views,
            Self::LongerReceives => profile.longer_receives,
        }
    }

    /// Its cell in the table.
    pub fn answer(self, profile: &Profile) -> &'static str {
        match (self, profile.self_send) {
            (Self::SelfSend, SelfSend::Never) => "never",
            (Self::SelfSend, SelfSend::OneBatch) => "one batch",
            (Self::SelfSend, SelfSend::Always) => "always",
            _ if self.holds(profile) => "yes",
            _ => "no",
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.text())
    }
}
