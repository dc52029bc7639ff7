//! Finds the dumps in a folder, and reads them on all cores.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;

use p2pfuzz_schedule::{Invalid, Rank, limits, text};
use rustc_hash::FxHashSet;
use serde::Deserialize;

use super::format::Dump;
use super::groups::MemberLists;
use super::pickle::Pickle;
use super::sniff::{self, Encoding, HEAD_BYTES, HOW_TO_DUMP};
use super::{FILE_BYTES, FOLDER_BYTES, Unread, names, posts};
use crate::input::dumps::history::History;
use crate::words;

/// Dumps are looked for this many folders down, as where each machine has one.
const DEPTH: usize = 2;

/// The dumps of one job.
#[derive(Default)]
pub(in crate::input::dumps) struct Folder {
    /// Each with the name of its file.
    pub histories: BTreeMap<Rank, (String, History)>,
    /// What is wrong with the file of a rank that has no history, as in "`rank_3` is empty".
    pub losses: BTreeMap<Rank, String>,
}

struct Candidate {
    path: PathBuf,
    /// Its path within the folder.
    name: String,
    bytes: u64,
    encoding: Encoding,
    is_dump: bool,
}

pub(in crate::input::dumps) fn read_folder(root: &Path) -> io::Result<Result<Folder, Invalid>> {
    let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
    for depth in 0..=DEPTH {
        for folder in std::mem::take(&mut folders) {
            let paths = match list(&folder) {
                Err(cause) if depth == 0 => return Err(cause),
                paths => paths.unwrap_or_default(),
            };
            let (inner, others): (Vec<_>, Vec<_>) = paths.into_iter().partition(|p| p.is_dir());
            folders.extend(inner);
            files.extend(others.into_iter().filter_map(|path| Candidate::new(root, path)));
        }
        if files.iter().any(|file| file.is_dump) {
            return Ok(read_dumps(files));
        }
    }
    Ok(Err(no_dumps(&files)))
}

/// Takes each of `files` as the dump of the rank at its index.
pub(in crate::input::dumps) fn read_files<'a>(
    files: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Folder, Invalid> {
    let (mut folder, lists) = (Folder::default(), MemberLists::default());
    for (rank, bytes) in (0..limits::RANKS).zip(files) {
        folder.add(rank, &format!("rank_{rank}"), read(bytes.into(), &lists))?;
    }
    Ok(folder)
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::with_capacity(HEAD_BYTES);
    // If it turns out to be a rank's dump, reading it whole will say what is wrong.
    let _ = File::open(path).and_then(|file| file.take(HEAD_BYTES as u64).read_to_end(&mut head));
    head
}

impl Candidate {
    /// Pipes are passed over: torch is asked for a dump through one, and opening it would block.
    fn new(root: &Path, path: PathBuf) -> Option<Self> {
        let bytes = path.metadata().ok().filter(fs::Metadata::is_file)?.len();
        let head = head(&path);
        Some(Self {
            name: path.strip_prefix(root).ok()?.display().to_string(),
            path,
            bytes,
            encoding: sniff::encoding(&head),
            is_dump: sniff::is_dump(&head),
        })
    }

    fn read(&self, lists: &MemberLists) -> Result<History, Unread> {
        if self.bytes > FILE_BYTES {
            return Err(Unread::OverLimit(format!("{} MiB", FILE_BYTES >> 20)));
        }
        read(fs::read(&self.path)?, lists)
    }
}

fn read(bytes: Vec<u8>, lists: &MemberLists) -> Result<History, Unread> {
    if bytes.is_empty() {
        return Err(Unread::Empty);
    }
    match sniff::encoding(&bytes) {
        Encoding::Pickle => {
            posts::history(&Dump::deserialize(Pickle::parse(&bytes)?.root())?, lists)
        }
        Encoding::Json => {
            let text = text::decode(bytes).map_err(|_| Unread::damaged("it isn't text"))?;
            posts::history(&serde_json::from_str(&text).map_err(Unread::damaged)?, lists)
        }
    }
}

fn no_dumps(files: &[Candidate]) -> Invalid {
    let refused = |file: &Candidate| {
        let head = head(&file.path);
        if let Some(what) = sniff::foreign(&file.name, &head, "") {
            return Some(format!("`{}` is {what}", file.name));
        }
        // The oldest pickles have no heading, but all end in a full stop.
        let is_pickle = sniff::is_pickle(&head) || head.ends_with(b".");
        let names_code = is_pickle && matches!(Pickle::parse(&head), Err(Unread::NamesCode));
        names_code.then(|| format!("`{}` {}", file.name, Unread::NamesCode))
    };
    let empty =
        || files.iter().find(|file| file.bytes == 0).map(|f| format!("`{}` is empty", f.name));
    let example = files.iter().find_map(refused).or_else(empty);
    let example = example.map_or(String::new(), |example| format!(": {example}"));
    Invalid::new(format!("this folder holds no Flight Recorder dumps{example}")).help(HOW_TO_DUMP)
}

/// The dumps, and the files that are named like them, by rank.
fn choose(files: &[Candidate]) -> Result<Vec<(Rank, &Candidate)>, Invalid> {
    let numbered = || files.iter().filter(|file| names::has_number(&file.name));
    let dumps = numbered().filter(|file| file.is_dump);
    let patterns: FxHashSet<_> = dumps.map(|file| names::pattern(&file.name)).collect();
    let files: Vec<_> =
        numbered().filter(|file| patterns.contains(&names::pattern(&file.name))).collect();
    let names: Vec<_> = files.iter().map(|file| (&*file.name, file.encoding)).collect();
    let ranks = names::ranks(&names).filter(|ranks| !ranks.is_empty()).ok_or_else(|| {
        let most = words::thousands(limits::RANKS);
        Invalid::new(format!("the dumps' names don't all hold a rank below {most}"))
            .help("name each file for its global rank, as in `rank_3`")
    })?;

    let mut chosen: Vec<_> = ranks.into_iter().zip(files).collect();
    // Of a rank's two forms the pickle is read, since it has the stacks.
    chosen.sort_by_key(|&(rank, file)| (rank, !file.is_dump, file.encoding));
    for [(rank, a), (next_rank, b)] in chosen.array_windows() {
        if rank == next_rank && b.is_dump && a.encoding == b.encoding {
            let message = format!("`{}` and `{}` are both dumps of rank {rank}", a.name, b.name);
            let help =
                "keep one job's dumps of one backend in a folder, named for their global ranks";
            return Err(Invalid::new(message).help(help));
        }
    }
    chosen.dedup_by_key(|&mut (rank, _)| rank);
    Ok(chosen)
}

fn read_dumps(files: Vec<Candidate>) -> Result<Folder, Invalid> {
    let chosen = choose(&files)?;
    if chosen.iter().map(|(_, file)| file.bytes).sum::<u64>() > FOLDER_BYTES {
        let most = FOLDER_BYTES >> 30;
        return Err(Invalid::new(format!("the dumps are over the limit of {most} GiB in all")));
    }
    let lists = MemberLists::default();
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    let read_all = |share: &[(Rank, &Candidate)]| {
        share.iter().map(|(_, file)| file.read(&lists)).collect::<Vec<_>>()
    };
    let histories: Vec<_> = thread::scope(|scope| {
        let shares = chosen.chunks(chosen.len().div_ceil(threads));
        let readers: Vec<_> = shares.map(|share| scope.spawn(|| read_all(share))).collect();
        readers.into_iter().flat_map(|reader| reader.join().expect("a reader panicked")).collect()
    });
    let mut folder = Folder::default();
    for ((rank, file), history) in chosen.into_iter().zip(histories) {
        folder.add(rank, &file.name, history)?;
    }
    Ok(folder)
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
            Err(why) if why.is_loss() => drop(self.losses.insert(rank, format!("`{name}` {why}"))),
            Err(why) => return Err(Invalid::new(format!("`{name}` {why}"))),
        }
        Ok(())
    }
}
