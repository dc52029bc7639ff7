//! Writes a file so that it appears whole or not at all.

use std::fs::{self, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Writes `content` to `path`. If that fails, whatever was there is left as it was.
///
/// A symbolic link stays a link, and a file keeps its permissions. What can't be replaced, such
/// as a pipe or `/dev/stdout`, is written to directly.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let Some(file) = file_to_replace(path)? else {
        return OpenOptions::new().append(true).open(path)?.write_all(content.as_ref());
    };
    let mut draft = draft_of(&file)?;
    draft.as_file_mut().write_all(content.as_ref())?;
    draft.as_file().sync_data()?;
    draft.persist(file)?;
    Ok(())
}

/// Finds out whether [`write_whole`] may write to `path`, and changes nothing.
pub fn check_writable(path: &Path) -> io::Result<()> {
    match file_to_replace(path)? {
        Some(file) => draft_of(&file).map(drop),
        // Opening a pipe would wait for its reader, and closing it would end that reader's input.
        None => Ok(()),
    }
}

/// The regular file that `path` leads to, which need not exist yet. `None` for a stream.
fn file_to_replace(path: &Path) -> io::Result<Option<PathBuf>> {
    // This also reports a cycle of links, so the loop below ends.
    match existing(path)? {
        Some(metadata) if metadata.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Some(metadata) if !metadata.is_file() => return Ok(None),
        _ => {}
    }
    let mut path = std::path::absolute(path)?;
    loop {
        let folder = folder_of(&path).canonicalize()?;
        // `/dev/stdout` leads here. It names an open file, which a rename would leave behind.
        if folder.starts_with("/proc") {
            return Ok(None);
        }
        if !path.is_symlink() {
            return Ok(Some(path));
        }
        path = folder.join(fs::read_link(&path)?);
    }
}

/// A hidden, empty file beside `file`, with the permissions that `file` has or would get.
fn draft_of(file: &Path) -> io::Result<NamedTempFile> {
    let as_umask_allows = Permissions::from_mode(0o666);
    let draft = tempfile::Builder::new()
        .prefix(".draft-")
        .permissions(as_umask_allows)
        .tempfile_in(folder_of(file))
        // The error would name the draft, which means nothing to the user.
        .map_err(|cause| io::Error::from(cause.kind()))?;
    if let Some(old) = existing(file)? {
        // A rename would replace even a read-only file.
        OpenOptions::new().append(true).open(file)?;
        // Only root may give a file away. For anyone else the new file is their own.
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok(draft)
}

fn existing(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
