//! Picks each rank's dump from a folder, reads them on all cores, and accounts for every other file.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use flate2::read::MultiGzDecoder;
use p2pfuzz_schedule::{Invalid, Rank, limits, text};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::format::Dump;
use super::groups::MemberLists;
use super::pickle::Pickle;
use super::sniff::{self, Encoding, Foreign, HOW_TO_DUMP};
use super::walk::{self, Candidate};
use super::{FILE_BYTES, FOLDER_BYTES, Unread, names, posts, stale};
use crate::input::dumps::history::History;
use crate::words;

/// The dumps of one job.
#[derive(Default)]
pub(in crate::input::dumps) struct Folder {
    /// Each with the name of its file.
    pub histories: BTreeMap<Rank, (String, History)>,
    pub skipped: Vec<Skipped>,
}

/// A file that the answer doesn't rest on.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Skipped {
    pub file: String,
    /// The rank that has no dump because of it.
    pub rank: Option<Rank>,
    /// `stale`, `empty`, `unreadable` or `other`.
    pub kind: &'static str,
    /// To follow its name, as in "is empty".
    pub reason: String,
}

pub(in crate::input::dumps) fn read_folder(root: &Path) -> io::Result<Result<Folder, Invalid>> {
    Ok(read_levels(&walk::levels(root)?))
}

/// Takes each of `files` as the dump of the rank at its index.
pub(in crate::input::dumps) fn read_files<'a>(
    files: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Folder, Invalid> {
    let (mut folder, reader) = (Folder::default(), Reader::default());
    for (rank, bytes) in (0..limits::RANKS).zip(files) {
        folder.add(rank, &format!("rank_{rank}"), reader.read(bytes.into()))?;
    }
    folder.drop_blank_and_stale();
    Ok(folder)
}

fn read_levels(levels: &[Vec<Candidate>]) -> Result<Folder, Invalid> {
    let chosen = choose_from_levels(levels)?;
    if chosen.is_empty() {
        return Err(no_dumps(levels.iter().flatten()));
    }
    let reader = Reader::default();
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let read_all = |share: &[(Rank, &Candidate)]| {
        share.iter().map(|(_, file)| reader.read_file(file)).collect::<Vec<_>>()
    };
    let too_large = || {
        Invalid::new(format!("the dumps are over the limit of {} GiB in all", FOLDER_BYTES >> 30))
    };
    if chosen.iter().map(|(_, file)| file.bytes).sum::<u64>() > FOLDER_BYTES {
        return Err(too_large());
    }
    let histories: Vec<_> = thread::scope(|scope| {
        let shares = chosen.chunks(chosen.len().div_ceil(threads));
        let readers: Vec<_> = shares.map(|share| scope.spawn(|| read_all(share))).collect();
        readers.into_iter().flat_map(|reader| reader.join().expect("a reader panicked")).collect()
    });
    if reader.is_over_limit() {
        return Err(too_large());
    }
    let mut folder = Folder::default();
    for ((rank, file), history) in chosen.iter().zip(histories) {
        folder.add(*rank, &file.name, history)?;
    }
    folder.drop_blank_and_stale();
    let read: FxHashSet<_> = chosen.iter().map(|(_, file)| &file.path).collect();
    for file in levels.iter().flatten().filter(|file| !read.contains(&file.path)) {
        let unused = if names::has_number(&file.name) { Unread::Surplus } else { Unread::NoRank };
        folder.skip(&file.name, None, file.objection.as_ref().unwrap_or(&unused));
    }
    Ok(folder)
}

fn no_dumps<'a>(files: impl Iterator<Item = &'a Candidate>) -> Invalid {
    let objections = files.map(|file| (file, file.objection.as_ref().unwrap_or(&Unread::NoRank)));
    // The one that says most about what to do next.
    let example = objections.min_by_key(|(_, why)| match why {
        Unread::NoRank | Unread::Foreign(Foreign::Archive) => 0,
        Unread::Empty => 2,
        Unread::NotADump => 3,
        _ => 1,
    });
    let help = match example {
        Some((_, Unread::NoRank)) => NAME_BY_RANK,
        Some((_, Unread::Foreign(what))) => what.help(),
        _ => HOW_TO_DUMP,
    };
    let example = example.map_or(String::new(), |(file, why)| format!(": `{}` {why}", file.name));
    Invalid::new(format!("this folder holds no Flight Recorder dumps{example}")).help(help)
}

const NAME_BY_RANK: &str = "name each file for its global rank, as in `rank_3`";

/// A deeper level is taken only if it adds ranks. One that repeats some is another job's.
fn choose_from_levels(levels: &[Vec<Candidate>]) -> Result<Vec<(Rank, &Candidate)>, Invalid> {
    let mut chosen: Vec<(Rank, &Candidate)> = Vec::new();
    for level in levels {
        let files = chosen.iter().map(|&(_, file)| file).chain(level);
        let keeps_dumps = |more: &[(Rank, &Candidate)]| {
            let kept: FxHashSet<_> = more.iter().map(|(rank, file)| (rank, &file.path)).collect();
            chosen.iter().all(|(rank, file)| !file.is_dump() || kept.contains(&(rank, &file.path)))
        };
        match choose(files.collect()) {
            Err(invalid) if chosen.is_empty() => return Err(invalid),
            Ok(more) if keeps_dumps(&more) => chosen = more,
            _ => {}
        }
    }
    Ok(chosen)
}

/// The dumps, and the files that are named like them, by rank.
fn choose(mut files: Vec<&Candidate>) -> Result<Vec<(Rank, &Candidate)>, Invalid> {
    let dumps: FxHashSet<_> = files.iter().filter(|f| f.is_dump()).map(|f| &*f.name).collect();
    let patterns: FxHashSet<_> = dumps.iter().map(|name| names::pattern(name)).collect();
    files.retain(|Candidate { name, .. }| {
        let is_zipped_copy = name.strip_suffix(".gz").is_some_and(|name| dumps.contains(name));
        names::has_number(name) && patterns.contains(&names::pattern(name)) && !is_zipped_copy
    });
    let names: Vec<_> = files.iter().map(|file| (&*file.name, file.encoding)).collect();
    let ranks = names::ranks(&names).ok_or_else(|| {
        let most = words::thousands(limits::RANKS);
        Invalid::new(format!("the dumps' names don't all hold a rank below {most}"))
            .help(NAME_BY_RANK)
    })?;

    let mut chosen: Vec<_> = ranks.into_iter().zip(files).collect();
    // Of a rank's two forms the pickle is read, since it has the stacks.
    chosen.sort_by_key(|&(rank, file)| (rank, !file.is_dump(), file.encoding));
    for [(rank, a), (next_rank, b)] in chosen.array_windows() {
        if rank == next_rank && b.is_dump() && a.encoding == b.encoding {
            let message = format!("`{}` and `{}` are both dumps of rank {rank}", a.name, b.name);
            let help =
                "keep one job's dumps of one backend in a folder, named for their global ranks";
            return Err(Invalid::new(message).help(help));
        }
    }
    chosen.dedup_by_key(|&mut (rank, _)| rank);
    Ok(chosen)
}

/// What the threads that read one job's dumps share.
#[derive(Default)]
struct Reader {
    lists: MemberLists,
    unzipped_bytes: AtomicU64,
}

impl Reader {
    fn is_over_limit(&self) -> bool {
        self.unzipped_bytes.load(Ordering::Relaxed) > FOLDER_BYTES
    }

    fn read_file(&self, file: &Candidate) -> Result<History, Unread> {
        match &file.objection {
            Some(Unread::NotAFile) => Err(Unread::NotAFile),
            Some(Unread::Foreign(what)) => Err(Unread::Foreign(*what)),
            _ if file.bytes > FILE_BYTES || self.is_over_limit() => Err(file_too_large()),
            Some(Unread::BrokenLink(cause)) => Err(Unread::BrokenLink(cause.kind().into())),
            _ => self.read(fs::read(&file.path)?),
        }
    }

    fn read(&self, mut bytes: Vec<u8>) -> Result<History, Unread> {
        if sniff::is_gzip(&bytes) {
            let zipped = std::mem::take(&mut bytes);
            let mut decoder = MultiGzDecoder::new(&*zipped).take(FILE_BYTES + 1);
            decoder.read_to_end(&mut bytes).map_err(Unread::damaged)?;
        }
        self.unzipped_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        match sniff::encoding(&bytes) {
            _ if bytes.is_empty() => Err(Unread::Empty),
            _ if bytes.len() as u64 > FILE_BYTES => Err(file_too_large()),
            Encoding::Pickle => {
                posts::history(&Dump::deserialize(Pickle::parse(&bytes)?.root())?, &self.lists)
            }
            Encoding::Json => {
                let text = text::decode(bytes).map_err(|_| Unread::damaged("it isn't text"))?;
                posts::history(&serde_json::from_str(&text).map_err(Unread::damaged)?, &self.lists)
            }
        }
    }
}

fn file_too_large() -> Unread {
    Unread::OverLimit(format!("{} MiB", FILE_BYTES >> 20))
}

impl Folder {
    fn add(
        &mut self,
        rank: Rank,
        name: &str,
        read: Result<History, Unread>,
    ) -> Result<(), Invalid> {
        match read {
            Ok(history) => drop(self.histories.insert(rank, (name.into(), history))),
            Err(why @ (Unread::NamesCode | Unread::OverLimit(_))) => {
                return Err(Invalid::new(format!("`{name}` {why}")));
            }
            Err(why) => self.skip(name, Some(rank), &why),
        }
        Ok(())
    }

    fn skip(&mut self, file: &str, rank: Option<Rank>, why: &Unread) {
        let (file, reason) = (file.into(), why.to_string());
        self.skipped.push(Skipped { file, rank, kind: why.kind(), reason });
    }

    /// Either would pass for the dump of a rank that has stopped.
    fn drop_blank_and_stale(&mut self) {
        let dumps = || self.histories.iter().map(|(&rank, (_, history))| (rank, history));
        let blank =
            dumps().filter(|(_, history)| history.groups.is_empty() && !history.is_filtered);
        let mut unusable: Vec<_> = blank.map(|(rank, _)| (rank, Unread::Blank)).collect();
        // If all are blank, the recorder was off everywhere, and the answer says that.
        if unusable.len() == self.histories.len() {
            return;
        }
        let times = dumps().map(|(rank, history)| (rank, history.active_ns.clone())).collect();
        let stale = stale::earlier_runs(times).into_iter();
        unusable.extend(stale.map(|(rank, gap)| (rank, Unread::Stale(gap.into()))));
        for (rank, why) in unusable {
            if let Some((file, _)) = self.histories.remove(&rank) {
                self.skip(&file, Some(rank), &why);
            }
        }
    }
}
