//! Lists what is in a folder and below it, and looks at the start of each file.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::Unread;
use super::sniff::{self, Encoding, HEAD_BYTES};

/// The search goes no deeper once it has met this many things that are not dumps.
const MOST_OTHERS: usize = 10_000;

/// A file, or a folder that couldn't be searched.
pub(super) struct Candidate {
    pub path: PathBuf,
    /// Its path within the folder.
    pub name: String,
    pub bytes: u64,
    pub encoding: Encoding,
    /// Why it doesn't look like a dump.
    pub objection: Option<Unread>,
}

/// What each level holds, from the top down.
pub(super) fn levels(root: &Path) -> io::Result<Vec<Vec<Candidate>>> {
    let mut visited = FxHashSet::from_iter([root.canonicalize()?]);
    let (mut paths, mut levels, mut others) = (list(root)?, Vec::new(), 0);
    while !paths.is_empty() {
        let (mut level, goes_deeper) = (Vec::new(), others < MOST_OTHERS);
        for path in std::mem::take(&mut paths) {
            let name = path.strip_prefix(root).unwrap_or(&path).display().to_string();
            let mut found =
                Candidate { path, name, bytes: 0, encoding: Encoding::Pickle, objection: None };
            if !found.path.is_dir() {
                found.objection = found.look_inside().err();
            } else if !goes_deeper {
                found.objection = Some(Unread::NotSearched);
            } else {
                // A link may lead back to a folder that has been searched.
                let is_new = found.path.canonicalize().map_or(true, |path| visited.insert(path));
                match if is_new { list(&found.path) } else { Ok(Vec::new()) } {
                    Ok(inner) => {
                        others += 1;
                        paths.extend(inner);
                        continue;
                    }
                    Err(cause) => found.objection = Some(cause.into()),
                }
            }
            others += usize::from(!found.is_dump());
            level.push(found);
        }
        levels.push(level);
    }
    Ok(levels)
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

impl Candidate {
    pub fn is_dump(&self) -> bool {
        self.objection.is_none()
    }

    fn look_inside(&mut self) -> Result<(), Unread> {
        let metadata = match self.path.metadata() {
            Err(cause) if self.path.is_symlink() => return Err(Unread::BrokenLink(cause)),
            metadata => metadata?,
        };
        // torch is asked for a dump through a pipe, and opening that would block.
        if !metadata.is_file() {
            return Err(Unread::NotAFile);
        }
        self.bytes = metadata.len();
        let mut head = Vec::with_capacity(HEAD_BYTES);
        File::open(&self.path)?.take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        if head.is_empty() {
            return Err(Unread::Empty);
        }
        let head = sniff::unzipped(&head);
        self.encoding = sniff::encoding(&head);
        if sniff::is_dump(&head) { Ok(()) } else { Err(sniff::objection(&self.name, &head)) }
    }
}
