//! The fields of a dump that we read, as torch's `FlightRecorderDetail.hpp` writes them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use p2pfuzz_schedule::{CollectiveKind, Direction, Dtype};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use crate::input::dumps::history::{Data, RecordedCollective};
use crate::input::dumps::recorder::Recorder;

#[derive(Deserialize)]
pub(super) struct Dump<'a> {
    /// Absent if it was made without them, and in JSON also if there are none.
    #[serde(borrow)]
    pub entries: Option<Vec<Entry<'a>>>,
    /// By the group's name.
    #[serde(borrow, default)]
    pub pg_config: BTreeMap<Text<'a>, GroupConfig<'a>>,
    /// By `pg_id`, which counts the groups that this process has made.
    #[serde(borrow, default)]
    pub pg_status: BTreeMap<Text<'a>, GroupStatus>,
}

#[derive(Deserialize)]
pub(super) struct GroupConfig<'a> {
    #[serde(borrow)]
    pub desc: Text<'a>,
    /// The members' global ranks, as in `[0, 8]`.
    #[serde(borrow)]
    pub ranks: Text<'a>,
}

/// Each is a `collective_seq_id` or a `p2p_seq_id`, whichever that op was counted by, or else -1.
/// From the hook and from Gloo it is an `op_id`.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct GroupStatus {
    #[serde(deserialize_with = "number_or_digits")]
    pub last_enqueued_collective: i64,
    #[serde(deserialize_with = "number_or_digits")]
    pub last_completed_collective: i64,
}

#[derive(Deserialize)]
pub(super) struct Entry<'a> {
    #[serde(deserialize_with = "counter")]
    pub record_id: u64,
    pub pg_id: u64,
    /// The group's name and description.
    #[serde(borrow)]
    pub process_group: (Text<'a>, Text<'a>),
    #[serde(deserialize_with = "counter")]
    pub collective_seq_id: u64,
    #[serde(deserialize_with = "counter")]
    pub p2p_seq_id: u64,
    /// Counts the group's collectives, sends and receives together.
    #[serde(deserialize_with = "counter")]
    pub op_id: u64,
    /// As in `nccl:all_reduce` or `nccl:send 2->1`.
    #[serde(borrow)]
    pub profiling_name: Text<'a>,
    pub input_sizes: Vec<Vec<u64>>,
    pub output_sizes: Vec<Vec<u64>>,
    #[serde(borrow, default)]
    pub input_dtypes: Vec<Text<'a>>,
    #[serde(borrow, default)]
    pub output_dtypes: Vec<Text<'a>>,
    /// `scheduled`, `started` or `completed`.
    #[serde(borrow)]
    pub state: Text<'a>,
    pub retired: bool,
    #[serde(default)]
    pub time_created_ns: u64,
    pub time_discovered_completed_ns: Option<u64>,
    pub timeout_ms: Option<i64>,
    /// The innermost first.
    #[serde(borrow, default)]
    pub frames: Vec<Frame<'a>>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
pub(super) struct Frame<'a> {
    pub line: i64,
    #[serde(borrow)]
    pub name: Text<'a>,
    #[serde(borrow)]
    pub filename: Text<'a>,
}

/// A string that is copied only if JSON has escapes in it.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[serde(transparent)]
pub(super) struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        self
    }
}

/// What an entry records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Function {
    /// A send or a receive. `own` and `peer` are ranks within the group.
    Transfer {
        direction: Direction,
        own: u32,
        peer: u32,
    },
    /// A send or a receive that doesn't say with whom.
    TransferWithoutPeer,
    Collective(RecordedCollective),
    /// One of the calls that make up an uneven all-gather or reduce-scatter.
    CollectivePart(RecordedCollective),
    /// The end of a batch, which has the state of all its members.
    Coalesced,
}

impl Dump<'_> {
    /// No dump names its release, and `version` is the same from torch 2.9 to 2.16.
    pub fn recorder(&self) -> Recorder {
        let entries = self.entries.as_deref().unwrap_or_default();
        let any = |holds: fn(&Entry<'_>) -> bool| entries.iter().any(holds);
        let counts_from_zero =
            || entries.iter().all(|e| e.op_id < e.collective_seq_id + e.p2p_seq_id);
        match entries.first().map(Entry::library) {
            None => Recorder::default(),
            Some("xccl") => Recorder::Xccl,
            Some("nccl2" | "nccl-lazy") => Recorder::Nccl2,
            Some("gloo") if any(|e| e.retired && !e.is_completed()) => Recorder::Gloo,
            Some(_) if counts_from_zero() => Recorder::Hook,
            Some("gloo") if any(|e| e.is_completed() || e.p2p_seq_id > 0) => Recorder::Hook,
            Some("gloo") => Recorder::Gloo,
            Some(_) => Recorder::Nccl,
        }
    }
}

impl<'a> Entry<'a> {
    /// As in `nccl`.
    pub fn library(&self) -> &str {
        self.profiling_name.split_once(':').map_or("", |(library, _)| library)
    }

    pub fn function(&self) -> Function {
        use CollectiveKind::*;
        let name = self.profiling_name.rsplit(':').next().unwrap_or_default();
        let (name, ends) = name.split_once(' ').unwrap_or((name, ""));
        let transfer = |direction, arrow| {
            let (own, peer) = ends.split_once(arrow)?;
            Some(Function::Transfer { direction, own: own.parse().ok()?, peer: peer.parse().ok()? })
        };
        let kind = match name.trim_start_matches('_') {
            "send" => {
                return transfer(Direction::Send, "->").unwrap_or(Function::TransferWithoutPeer);
            }
            "recv" => {
                return transfer(Direction::Recv, "<-").unwrap_or(Function::TransferWithoutPeer);
            }
            name if name.ends_with("coalesced") && self.input_sizes.is_empty() => {
                return Function::Coalesced;
            }
            "barrier" | "all_reduce_barrier" => {
                return Function::Collective(RecordedCollective::Barrier);
            }
            "broadcast_oop" => return Function::CollectivePart(self.call(Broadcast)),
            "reduce_oop" => return Function::CollectivePart(self.call(Reduce)),
            "all_reduce" | "allreduce" | "allreduce_coalesced" => AllReduce,
            "all_gather" | "allgather" | "all_gather_base" | "all_gather_single" => AllGather,
            "all_gather_into_tensor_coalesced" | "allgather_coalesced" => AllGather,
            "reduce_scatter" | "reduce_scatter_base" | "reduce_scatter_single" => ReduceScatter,
            "reduce_scatter_tensor_coalesced" => ReduceScatter,
            "all_to_all" | "alltoall" | "all_to_all_single" => AllToAll,
            "broadcast" => Broadcast,
            "reduce" => Reduce,
            "gather" => Gather,
            "scatter" => Scatter,
            _ => return Function::Collective(RecordedCollective::Other),
        };
        Function::Collective(self.call(kind))
    }

    fn call(&self, kind: CollectiveKind) -> RecordedCollective {
        match kind {
            CollectiveKind::ReduceScatter | CollectiveKind::Scatter => {
                RecordedCollective::Known(kind, data(&self.output_sizes, &self.output_dtypes))
            }
            _ => RecordedCollective::Known(kind, self.input()),
        }
    }

    fn input(&self) -> Data {
        data(&self.input_sizes, &self.input_dtypes)
    }

    /// What a send or a receive moves.
    pub fn message(&self) -> Data {
        if self.input_sizes.is_empty() {
            data(&self.output_sizes, &self.output_dtypes)
        } else {
            self.input()
        }
    }

    /// The frames that called `batch_isend_irecv`, if that posted it.
    pub fn batch_callers(&self) -> Option<&[Frame<'a>]> {
        let batch = self.frames.iter().position(|frame| &*frame.name == "batch_isend_irecv")?;
        Some(&self.frames[batch + 1..])
    }

    /// Whether its dtypes could be names in C++. One that we don't know is read as bytes.
    pub fn has_plain_dtypes(&self) -> bool {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let dtypes = self.input_dtypes.first().into_iter().chain(self.output_dtypes.first());
        dtypes.flat_map(|name| name.bytes()).all(is_plain)
    }

    pub fn is_completed(&self) -> bool {
        &*self.state == "completed"
    }

    /// When the watchdog gives up on it.
    pub fn deadline_ns(&self) -> Option<u64> {
        let timeout_ms = u64::try_from(self.timeout_ms?).ok().filter(|&ms| ms > 0)?;
        self.time_created_ns.checked_add(timeout_ms.checked_mul(1_000_000)?)
    }

    /// When it was seen to be complete. JSON has 0 for never.
    pub fn completed_ns(&self) -> Option<u64> {
        self.time_discovered_completed_ns.filter(|&ns| ns > 0 && self.is_completed())
    }
}

/// All the tensors of an operand, taken together.
fn data(shapes: &[Vec<u64>], dtypes: &[Text<'_>]) -> Data {
    let elements = |shape: &Vec<u64>| shape.iter().copied().fold(1, u64::saturating_mul);
    let elements = shapes.iter().map(elements).fold(0, u64::saturating_add);
    let dtype = match dtypes.first().map_or("Byte", |name| name) {
        "Float" => Dtype::F32,
        "BFloat16" => Dtype::Bf16,
        "Long" => Dtype::I64,
        "Byte" => Dtype::U8,
        "Char" => Dtype::I8,
        "ComplexHalf" => Dtype::C32,
        "ComplexFloat" => Dtype::C64,
        "ComplexDouble" => Dtype::C128,
        // The rest are named as in Python, and those that we lack take a byte or less.
        name => name.parse().unwrap_or(Dtype::U8),
    };
    Data { dtype, elements: 0 }.with_elements(elements)
}

/// torch's counters are signed, so adding a little to one can't overflow.
fn counter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    i64::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
}

/// JSON dumps have these numbers as strings.
fn number_or_digits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    struct Number;

    impl Visitor<'_> for Number {
        type Value = i64;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a number")
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<i64, E> {
            Ok(number)
        }

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<i64, E> {
            number.try_into().map_err(E::custom)
        }

        fn visit_str<E: de::Error>(self, digits: &str) -> Result<i64, E> {
            digits.trim().parse().map_err(E::custom)
        }
    }

    deserializer.deserialize_any(Number)
}
