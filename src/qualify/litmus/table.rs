//! The litmus schedules. Each passes with one answer to its question, and fails with the other.
//!
//! Batches list their sends first, which keeps them clear of oneCCL's grouped hang.

use p2pfuzz_sim::Profile;
use p2pfuzz_sim::profile::{Rule, SelfSend};

/// An experiment on one rule.
pub struct Litmus {
    pub question: Question,
    /// The answer that a pass shows.
    pub pass_means: bool,
    /// Whether the other answer only allows a failure, so that a pass can't contradict it.
    pub may_pass_anyway: bool,
    /// Another rule that makes the schedule fail too, where it holds.
    pub masked_by: Option<Rule>,
    /// Whether it sends a batched op to an unbatched one. A library may fail at that with one
    /// communicator too, as oneCCL's GPU path does by copying the two in opposite directions.
    pub mixes_batching: bool,
    pub passes_if: PassesIf,
    /// Statements that come first, so that set-up can't be what fails.
    pub warm_up: [&'static str; 2],
    pub groups: &'static str,
    pub ranks: &'static [&'static str],
}

/// What an experiment answers with yes or no.
#[derive(Clone, Copy)]
pub enum Question {
    Holds(Rule),
    /// The one rule with three answers takes a second question.
    SelfSendUnbatched,
    /// The rules of streams are the same on every profile that has them.
    WaitHoldsOtherStreams,
    StreamSyncBlocks,
}

impl Question {
    pub fn text(self) -> &'static str {
        match self {
            Self::Holds(rule) => rule.text(),
            Self::SelfSendUnbatched => "a rank may send to itself outside a batch",
            Self::WaitHoldsOtherStreams => "`wait` holds up more than the stream that it is on",
            Self::StreamSyncBlocks => "`sync stream` blocks the host behind that stream's waits",
        }
    }

    pub fn answer(self, profile: &Profile) -> bool {
        match self {
            Self::Holds(rule) => rule.holds(profile),
            Self::SelfSendUnbatched => profile.self_send == SelfSend::Always,
            Self::WaitHoldsOtherStreams => !profile.waits_on_stream,
            Self::StreamSyncBlocks => true,
        }
    }
}

/// What counts as a pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PassesIf {
    /// Every rank finishes.
    Finishes,
    /// Every rank finishes, with the right data.
    Delivers,
    /// Rank 0's host gets past this many last statements, although their ops are never answered.
    HostPasses(usize),
}

const CONNECT_UNBATCHED: [&str; 2] = [
    "buf w f32[64]; send w to 1; recv w from 1; sync",
    "buf w f32[64]; recv w from 0; send w to 0; sync",
];

const CONNECT_BATCHED: [&str; 2] = [
    "buf w f32[64]; batch { send w to 1 }; batch { recv w from 1 }; sync",
    "buf w f32[64]; batch { recv w from 0 }; batch { send w to 0 }; sync",
];

const PLAIN: Litmus = Litmus {
    question: Question::SelfSendUnbatched,
    pass_means: false,
    may_pass_anyway: false,
    masked_by: None,
    mixes_batching: false,
    passes_if: PassesIf::Finishes,
    warm_up: [""; 2],
    groups: "",
    ranks: &[],
};

/// For something that a profile either allows or refuses. A refused op may still work.
const ALLOWED: Litmus =
    Litmus { pass_means: true, may_pass_anyway: true, passes_if: PassesIf::Delivers, ..PLAIN };

// Where a send must stay unfinished it has 32 MiB, since NCCL buffers small ones.
pub const ALL: &[Litmus] = &[
    Litmus {
        question: Question::Holds(Rule::TagsSelect),
        pass_means: true,
        passes_if: PassesIf::Delivers,
        ranks: &[
            "buf a f32[64]; buf b f32[64]; s = send a to 1 tag 1; t = send b to 1 tag 2; wait s t",
            "buf x f32[64]; buf y f32[64]
             r = recv y from 0 tag 2; q = recv x from 0 tag 1; wait r q",
        ],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::PairCommunicators),
        mixes_batching: true,
        warm_up: CONNECT_BATCHED,
        ranks: &["buf a f32[64]; batch { send a to 1 }", "buf x f32[64]; recv x from 0"],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::LazyCommunicators),
        groups: "group pair = 1 2",
        ranks: &[
            "buf a f32[64]; batch { send a to 1 }",
            "buf x f32[64]; batch { recv x from 0 }; batch { send x to 2 in pair }",
            "buf y f32[64]; batch { recv y from 1 in pair }",
        ],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::LazyConnections),
        ranks: &[
            "buf a f32[64]; buf x f32[64]; batch { send a to 1; recv x from 1 }",
            "buf b f32[64]; buf y f32[64]; batch { recv y from 0 }; batch { send b to 0 }",
        ],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::BatchRounds),
        warm_up: CONNECT_BATCHED,
        ranks: &[
            "buf a f32[8388608]; buf x f32[8388608]
             batch { send a to 1; send a to 1; recv x from 1 }",
            "buf y f32[8388608]; buf z f32[8388608]
             batch { recv y from 0; recv z from 0 }; batch { send z to 0 }",
        ],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::PostsInOrder),
        masked_by: Some(Rule::PostsMayBlock),
        warm_up: CONNECT_UNBATCHED,
        ranks: &[
            "buf a f32[8388608]; buf x f32[8388608]; s = send a to 1; r = recv x from 1; wait r s",
            "buf b f32[8388608]; buf y f32[8388608]; s = send b to 0; r = recv y from 0; wait r s",
        ],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::PostsMayBlock),
        may_pass_anyway: true,
        passes_if: PassesIf::HostPasses(2),
        warm_up: CONNECT_UNBATCHED,
        ranks: &["buf a f32[8388608]; buf x f32[64]; s = send a to 1; r = recv x from 1", ""],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::WaitsOnStream),
        pass_means: true,
        passes_if: PassesIf::HostPasses(1),
        warm_up: CONNECT_UNBATCHED,
        ranks: &["buf x f32[64]; r = recv x from 1; wait r", ""],
        ..PLAIN
    },
    Litmus {
        question: Question::WaitHoldsOtherStreams,
        masked_by: Some(Rule::PostsMayBlock),
        passes_if: PassesIf::HostPasses(2),
        warm_up: CONNECT_UNBATCHED,
        ranks: &["buf x f32[64]; r = recv x from 1; stream s { wait r }; sync stream default", ""],
        ..PLAIN
    },
    Litmus {
        question: Question::StreamSyncBlocks,
        passes_if: PassesIf::HostPasses(2),
        warm_up: CONNECT_UNBATCHED,
        ranks: &["buf x f32[64]; r = recv x from 1; stream s { wait r }; sync stream s", ""],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::SyncCompletes),
        passes_if: PassesIf::HostPasses(1),
        warm_up: CONNECT_UNBATCHED,
        ranks: &["buf x f32[64]; r = recv x from 1; sync", ""],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::MustWait),
        may_pass_anyway: true,
        passes_if: PassesIf::Delivers,
        warm_up: CONNECT_UNBATCHED,
        ranks: &[
            "buf a f32[64]; s = send a to 1; drop s",
            "buf x f32[64]; sleep 200ms; recv x from 0",
        ],
        ..PLAIN
    },
    Litmus {
        question: Question::Holds(Rule::SelfSend),
        warm_up: CONNECT_BATCHED,
        ranks: &["buf a f32[64]; buf x f32[64]; batch { send a to 0; recv x from 0 }", ""],
        ..ALLOWED
    },
    Litmus {
        question: Question::SelfSendUnbatched,
        ranks: &[
            "buf a f32[8388608]; buf x f32[8388608]; s = send a to 0; r = recv x from 0; wait s r",
            "",
        ],
        ..ALLOWED
    },
    Litmus {
        question: Question::Holds(Rule::DenseViews),
        ranks: &[
            "buf a f32[16]; send a[offset=0 shape=4,4 strides=1,4] to 1",
            "buf x f32[16]; recv x[offset=0 shape=4,4 strides=1,4] from 0",
        ],
        ..ALLOWED
    },
    Litmus {
        question: Question::Holds(Rule::LongerReceives),
        ranks: &["buf a f32[64]; send a to 1", "buf x f32[128]; recv x from 0"],
        ..ALLOWED
    },
];

impl Litmus {
    pub fn text(&self) -> String {
        let sections = self.ranks.iter().enumerate().map(|(rank, statements)| {
            let warm_up = self.warm_up.get(rank).unwrap_or(&"");
            format!("rank {rank}:\n{warm_up}\n{statements}\n")
        });
        format!("ranks {}\n{}\n{}", self.ranks.len(), self.groups, sections.collect::<String>())
    }
}
