//! Tells a dump by its first bytes, and the files that people bring in its place.

use p2pfuzz_schedule::Invalid;

/// How much of a file is looked at.
pub(crate) const HEAD_BYTES: usize = 64 << 10;

pub(super) const HOW_TO_DUMP: &str = "to get Flight Recorder dumps, run the job with \
    TORCH_FR_BUFFER_SIZE=2000, TORCH_NCCL_DUMP_ON_TIMEOUT=1 and \
    TORCH_FR_DUMP_TEMP_FILE=FOLDER/rank_, let it time out, and check FOLDER";

const DUMP_KEYS: [&str; 5] =
    ["pg_config", "pg_status", "comm_lib_version", "collective_seq_id", "profiling_name"];
const TRACE_KEYS: [&str; 3] = ["\"traceEvents\"", "\"deviceProperties\"", "\"distributedInfo\""];
const TRACE_ENDINGS: [&str; 4] = [".trace.json", ".json.gz", ".nsys-rep", ".qdrep"];
const LOG_WORDS: [&str; 5] =
    ["NCCL INFO", "NCCL WARN", "NCCL version", "ProcessGroupNCCL", "WorkNCCL("];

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

pub(super) fn is_pickle(head: &[u8]) -> bool {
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
pub(super) fn foreign(name: &str, head: &[u8], text: &str) -> Option<&'static str> {
    let head = ascii(head);
    let has_any = |words: &[&str]| words.iter().any(|w| head.contains(w) || text.contains(w));
    if has_any(&TRACE_KEYS) || TRACE_ENDINGS.iter().any(|end| name.ends_with(end)) {
        Some("a profiler trace, which doesn't hold the ops that never finished")
    } else {
        has_any(&LOG_WORDS).then_some("an NCCL log, which doesn't say which ops have finished")
    }
}

/// Says what a file is that gave no schedule, if a hung job left it.
pub(crate) fn refusal(name: &str, head: &[u8], text: &str) -> Option<Invalid> {
    if is_dump(head) {
        let invalid = Invalid::new("this is one rank's Flight Recorder dump");
        return Some(invalid.help("give the folder that holds the dumps of all the ranks"));
    }
    let is_schedule = text.lines().any(|line| line.starts_with("ranks "));
    let what = foreign(name, head, text).filter(|_| !is_schedule)?;
    Some(Invalid::new(format!("this is {what}")).help(HOW_TO_DUMP))
}
