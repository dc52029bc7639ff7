//! What a process prints, kept within bounds.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat, open};

use crate::secrets;

/// How much of a worker's output is kept.
pub(super) const WORKER_BYTES: usize = 64 << 10;
const LAST_LINES: usize = 20;
const LINE_CHARS: usize = 400;
/// No pipe holds more, unless its writer keeps filling it.
const PIPE_BYTES: u64 = 1 << 20;

/// The end of what was written to a pipe. A thread drains the pipe, so its writers never block.
#[derive(Debug)]
pub(crate) struct Output {
    pipe: Arc<Pipe>,
    /// Keeps a named pipe from ending before its real writer has opened it.
    _writer: Option<OwnedFd>,
}

#[derive(Debug)]
struct Pipe {
    reader: File,
    capacity: usize,
    tail: Mutex<Tail>,
}

#[derive(Debug, Default)]
struct Tail {
    kept: VecDeque<u8>,
    total: u64,
    has_ended: bool,
}

impl Output {
    /// A pipe whose last `capacity` bytes are kept.
    pub fn pipe(capacity: usize) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok((Self::start(reader.into(), None, capacity)?, writer))
    }

    /// A named pipe, for a worker that isn't our child.
    pub fn named_pipe(path: &Path) -> io::Result<Self> {
        mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
        let flags = OFlags::NONBLOCK | OFlags::CLOEXEC;
        let reader = open(path, flags | OFlags::RDONLY, Mode::empty())?;
        let writer = open(path, flags | OFlags::WRONLY, Mode::empty())?;
        Self::start(reader, Some(writer), WORKER_BYTES)
    }

    fn start(reader: OwnedFd, writer: Option<OwnedFd>, capacity: usize) -> io::Result<Self> {
        let pipe = Arc::new(Pipe { reader: reader.into(), capacity, tail: Mutex::default() });
        let shared = pipe.clone();
        thread::Builder::new().name("output".into()).spawn(move || {
            while !shared.drain().has_ended {
                let _ = poll(&mut [PollFd::new(&shared.reader, PollFlags::IN)], None);
            }
        })?;
        Ok(Self { pipe, _writer: writer })
    }

    /// How many bytes were ever written.
    pub fn total(&self) -> u64 {
        self.pipe.drain().total
    }

    /// The end of all that has been written until now.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.pipe.drain().kept.make_contiguous()).into_owned()
    }
}

impl Pipe {
    /// Moves what is in the pipe to the tail, without waiting for more.
    fn drain(&self) -> MutexGuard<'_, Tail> {
        let mut tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        let mut bytes = Vec::new();
        // Reading an empty pipe that still has writers is an error.
        let read = (&self.reader).take(PIPE_BYTES).read_to_end(&mut bytes);
        tail.has_ended = read.is_ok_and(|count| (count as u64) < PIPE_BYTES);
        tail.total += bytes.len() as u64;
        tail.kept.extend(bytes);
        let excess = tail.kept.len().saturating_sub(self.capacity);
        tail.kept.drain(..excess);
        tail
    }
}

/// The last lines of `text`, fit for a report: no repeats, escape codes or credentials.
pub(crate) fn last_lines(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().map(str::trim_end).filter(|l| !l.is_empty()).collect();
    lines.dedup();
    let last = safe_to_show(&lines[lines.len().saturating_sub(LAST_LINES)..].join("\n"));
    let shortened = last.lines().map(|line| line.chars().take(LINE_CHARS).collect());
    shortened.collect::<Vec<String>>().join("\n")
}

/// The last lines of `text`, to end a message with; nothing if there are none.
pub(crate) fn quote(text: &str) -> String {
    let quoted: String = last_lines(text).lines().map(|line| format!("\n  | {line}")).collect();
    if quoted.is_empty() { quoted } else { format!("\nlast output:{quoted}") }
}

/// A library's words, with no credentials and nothing that a terminal would act on.
pub(crate) fn safe_to_show(text: &str) -> String {
    printable(&secrets::redact_text(text))
}

/// `text` with nothing left in it that a terminal would act on.
pub(crate) fn printable(text: &str) -> String {
    let is_harmless = |c: char| !c.is_control() || matches!(c, '\n' | '\t');
    text.chars().map(|c| if is_harmless(c) { c } else { char::REPLACEMENT_CHARACTER }).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn only_the_end_of_a_flood_is_kept() {
        let (output, mut writer) = Output::pipe(8).unwrap();
        writer.write_all(&vec![b'x'; 1 << 20]).unwrap();
        writer.write_all(b"the end").unwrap();
        assert_eq!((output.text().as_str(), output.total()), ("xthe end", (1 << 20) + 7));
    }

    #[test]
    fn a_quote_has_no_repeats_and_no_escapes() {
        assert_eq!(quote("\n \n"), "");
        assert_eq!(quote("a\na\n\n\x1b[2Jb"), "\nlast output:\n  | a\n  | \u{fffd}[2Jb");
    }
}
