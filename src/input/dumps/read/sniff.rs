//! Tells a dump by its first bytes, and the files that people bring in its place.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use p2pfuzz_schedule::Invalid;

use super::Unread;
use super::pickle::Pickle;

/// How much of a file is looked at.
pub(crate) const HEAD_BYTES: usize = 64 << 10;

pub(super) const HOW_TO_DUMP: &str = "to get Flight Recorder dumps, run the job with \
    TORCH_FR_BUFFER_SIZE=2000, TORCH_NCCL_DUMP_ON_TIMEOUT=1 and \
    TORCH_FR_DUMP_TEMP_FILE=FOLDER/rank_, let it time out, and check FOLDER. For torch 2.7, \
    the first and last are TORCH_NCCL_TRACE_BUFFER_SIZE and TORCH_NCCL_DEBUG_INFO_TEMP_FILE";

const DUMP_KEYS: [&str; 5] =
    ["pg_config", "pg_status", "comm_lib_version", "collective_seq_id", "profiling_name"];
const TRACE_KEYS: [&str; 3] = ["\"traceEvents\"", "\"deviceProperties\"", "\"distributedInfo\""];
const TRACE_ENDINGS: [&str; 4] = [".trace.json", ".trace.json.gz", ".nsys-rep", ".qdrep"];
const NCCL_LOG_WORDS: [&str; 5] =
    ["NCCL INFO", "NCCL WARN", "NCCL version", "ProcessGroupNCCL", "WorkNCCL("];
const LOG_WORDS: [&str; 5] =
    ["[rank", "[Gloo]", "|CCL_", "Traceback (most recent call last)", "torch/distributed/"];
const LOG_ENDINGS: [&str; 3] = [".log", ".out", ".err"];
/// How tar, zip, bzip2, xz, zstd and 7z files are marked, and at which byte.
const ARCHIVE_MARKS: [(usize, &[u8]); 6] = [
    (257, b"ustar"),
    (0, b"PK\x03\x04"),
    (0, b"BZh"),
    (0, b"\xFD7zXZ"),
    (0, b"\x28\xB5\x2F\xFD"),
    (0, b"7z\xBC\xAF"),
];

/// What people bring in place of dumps.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Foreign {
    #[error("an archive, which must be unpacked first")]
    Archive,
    #[error("a profiler trace, which doesn't hold the ops that never finished")]
    Trace,
    #[error("an NCCL log, which doesn't say which ops have finished")]
    NcclLog,
    #[error("a log, which doesn't say which ops have finished")]
    Log,
}

impl Foreign {
    pub fn help(self) -> &'static str {
        match self {
            Self::Archive => "unpack it, as with `tar xf` or `unzip`, and give the folder of dumps",
            _ => HOW_TO_DUMP,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Encoding {
    Pickle,
    Json,
}

/// What is not JSON is tried as a pickle, which may be of any protocol.
pub(super) fn encoding(head: &[u8]) -> Encoding {
    let first = head.iter().find(|byte| byte.is_ascii_graphic());
    if first == Some(&b'{') && !is_pickle(head) { Encoding::Json } else { Encoding::Pickle }
}

pub(super) fn is_gzip(head: &[u8]) -> bool {
    head.starts_with(b"\x1F\x8B")
}

/// The start of the file's content, whether or not it is gzipped.
pub(super) fn unzipped(head: &[u8]) -> Cow<'_, [u8]> {
    if !is_gzip(head) {
        return head.into();
    }
    let mut content = Vec::new();
    // The stream may break off, since this is only its start.
    let _ = MultiGzDecoder::new(head).take(HEAD_BYTES as u64).read_to_end(&mut content);
    content.into()
}

fn is_pickle(head: &[u8]) -> bool {
    matches!(head, [0x80, 2..=5, ..])
}

/// Its ASCII, whether it is UTF-8, UTF-16 or a pickle.
fn ascii(head: &[u8]) -> String {
    head.iter().filter(|byte| (1..0x80).contains(*byte)).map(|&byte| char::from(byte)).collect()
}

pub(super) fn is_dump(head: &[u8]) -> bool {
    if !is_pickle(head) && encoding(head) != Encoding::Json {
        return false;
    }
    let text = ascii(head);
    let has_any = |keys: &[&str]| keys.iter().any(|key| text.contains(key));
    // A profiler's trace lists the groups too.
    has_any(&DUMP_KEYS) && !has_any(&TRACE_KEYS)
}

/// What the file is, if it is something else that a hung job leaves. `text` is as much more of it
/// as is at hand.
fn foreign(name: &str, head: &[u8], text: &str) -> Option<Foreign> {
    let has_mark = |&(at, mark): &(usize, &[u8])| head.get(at..at + mark.len()) == Some(mark);
    let ascii = ascii(head);
    let has_any = |words: &[&str]| words.iter().any(|w| ascii.contains(w) || text.contains(w));
    let ends_in = |endings: &[&str]| endings.iter().any(|end| name.ends_with(end));
    if ARCHIVE_MARKS.iter().any(has_mark) {
        Some(Foreign::Archive)
    } else if has_any(&TRACE_KEYS) || ends_in(&TRACE_ENDINGS) {
        Some(Foreign::Trace)
    } else if is_pickle(head) {
        None
    } else if has_any(&NCCL_LOG_WORDS) {
        Some(Foreign::NcclLog)
    } else {
        (has_any(&LOG_WORDS) || ends_in(&LOG_ENDINGS)).then_some(Foreign::Log)
    }
}

/// Why a file that starts with `head` is no dump.
pub(super) fn objection(name: &str, head: &[u8]) -> Unread {
    // The oldest pickles have no heading, but all end in a full stop.
    let may_be_pickle = is_pickle(head) || head.ends_with(b".");
    match foreign(name, head, "") {
        Some(what) => Unread::Foreign(what),
        None if may_be_pickle && matches!(Pickle::parse(head), Err(Unread::NamesCode)) => {
            Unread::NamesCode
        }
        None => Unread::NotADump,
    }
}

/// Says what a file is that gave no schedule, if a hung job left it.
pub(crate) fn refusal(name: &str, head: &[u8], text: &str) -> Option<Invalid> {
    let head = unzipped(head);
    if is_dump(&head) {
        let invalid = Invalid::new("this is one rank's Flight Recorder dump");
        return Some(invalid.help("give the folder that holds the dumps of all the ranks"));
    }
    let is_schedule = text.lines().any(|line| line.starts_with("ranks "));
    let what = foreign(name, &head, text).filter(|_| !is_schedule)?;
    Some(Invalid::new(format!("this is {what}")).help(what.help()))
}
