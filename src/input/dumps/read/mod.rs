//! Turns a folder's files into one history for each rank.

mod folder;
mod format;
mod groups;
mod names;
mod pickle;
mod posts;
mod sniff;
mod stacks;
mod states;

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
    #[error("is cut short or damaged ({0})")]
    Damaged(String),
    #[error("can't be read ({0})")]
    Unreadable(#[from] std::io::Error),
    #[error("is a pickle that names code, where a dump holds plain data; none of it was run")]
    NamesCode,
    #[error("is over the limit of {0}")]
    OverLimit(String),
}

impl Unread {
    fn damaged(how: impl ToString) -> Self {
        Self::Damaged(crate::words::shortened(&how.to_string(), 120))
    }

    /// Whether it is what a crash leaves, so that the file's rank counts as missing.
    fn is_loss(&self) -> bool {
        matches!(self, Self::Empty | Self::Damaged(_) | Self::Unreadable(_))
    }
}

impl serde::de::Error for Unread {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::damaged(message)
    }
}
