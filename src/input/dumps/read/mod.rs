//! Turns a folder's files into one history for each rank.

mod folder;
mod format;
mod groups;
mod names;
mod pickle;
mod posts;
mod sniff;
mod stacks;
mod stale;
mod states;
mod walk;

pub(crate) use folder::Skipped;
pub(super) use folder::{Folder, read_files, read_folder};
pub(crate) use sniff::{HEAD_BYTES, refusal};

/// Bytes in one rank's dump.
const FILE_BYTES: u64 = 256 << 20;
/// Bytes in all the dumps of a job.
const FOLDER_BYTES: u64 = 16 << 30;
/// Opcodes in one pickle.
const PICKLE_OPCODES: usize = 32_000_000;

/// Why a file gave no dump.
#[derive(Debug, thiserror::Error)]
enum Unread {
    #[error("is empty")]
    Empty,
    #[error("recorded nothing, as with a TORCH_FR_BUFFER_SIZE of 0")]
    Blank,
    #[error(
        "is from an earlier run, or its clock is wrong: it ends {0} before the latest dumps begin"
    )]
    Stale(humantime::Duration),
    #[error("is cut short or damaged ({0})")]
    Damaged(String),
    #[error("can't be read ({0})")]
    Unreadable(#[from] std::io::Error),
    #[error("is a link that leads nowhere ({0})")]
    BrokenLink(std::io::Error),
    #[error("is a pipe or a device")]
    NotAFile,
    #[error("is a folder that wasn't searched, after so many files that are no dumps")]
    NotSearched,
    #[error("is {0}")]
    Foreign(sniff::Foreign),
    #[error("is not a dump")]
    NotADump,
    #[error("is a dump with no rank in its name")]
    NoRank,
    #[error("repeats a rank, or lies among dumps that do")]
    Surplus,
    #[error("is a pickle that names code, where a dump holds plain data; none of it was run")]
    NamesCode,
    #[error("is over the limit of {0}")]
    OverLimit(String),
}

impl Unread {
    fn damaged(how: impl ToString) -> Self {
        Self::Damaged(crate::words::shortened(&how.to_string(), 120))
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Empty | Self::Blank => "empty",
            Self::Stale(_) => "stale",
            Self::Damaged(_) | Self::Unreadable(_) | Self::BrokenLink(_) => "unreadable",
            _ => "other",
        }
    }
}

impl serde::de::Error for Unread {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::damaged(message)
    }
}
