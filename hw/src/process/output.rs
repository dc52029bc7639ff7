//! What a process prints, kept within bounds.

use std::collections::VecDeque;
use std::io::{self, PipeWriter, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::poll_for;

const LAST_LINES: usize = 20;
const LINE_CHARS: usize = 400;

/// The end of what was written to a pipe. A thread drains the pipe, so its writers never block.
#[derive(Debug)]
pub(crate) struct Output {
    tail: Arc<Mutex<Tail>>,
    drain: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Tail {
    kept: VecDeque<u8>,
    total: u64,
}

impl Output {
    /// A pipe whose last `capacity` bytes are kept.
    pub fn pipe(capacity: usize) -> io::Result<(Self, PipeWriter)> {
        let (mut reader, writer) = io::pipe()?;
        let tail = Arc::<Mutex<Tail>>::default();
        let shared = tail.clone();
        let drain = thread::Builder::new().name("output".into()).spawn(move || {
            let mut chunk = [0; 8192];
            while let Ok(count @ 1..) = reader.read(&mut chunk) {
                let mut tail = lock(&shared);
                tail.total += count as u64;
                tail.kept.extend(&chunk[..count]);
                let excess = tail.kept.len().saturating_sub(capacity);
                tail.kept.drain(..excess);
            }
        })?;
        Ok((Self { tail, drain }, writer))
    }

    /// How many bytes were ever written.
    pub fn total(&self) -> u64 {
        lock(&self.tail).total
    }

    /// All that is kept, after a moment for the last words of a process that has just ended.
    pub fn text(&self) -> String {
        poll_for(Duration::from_millis(50), || self.drain.is_finished().then_some(()));
        String::from_utf8_lossy(lock(&self.tail).kept.make_contiguous()).into_owned()
    }

    /// The last lines, to end a message with; nothing if there are none.
    pub fn quoted(&self) -> String {
        quote(&self.text())
    }
}

fn lock(tail: &Mutex<Tail>) -> MutexGuard<'_, Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn quote(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().map(str::trim_end).filter(|l| !l.is_empty()).collect();
    lines.dedup();
    let last = lines[lines.len().saturating_sub(LAST_LINES)..].iter();
    let quoted: String = last
        .map(|line| format!("\n  | {}", line.chars().take(LINE_CHARS).collect::<String>()))
        .collect();
    if quoted.is_empty() { quoted } else { format!("\nlast output:{}", printable(&quoted)) }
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
        drop(writer);
        poll_for(Duration::from_secs(60), || output.drain.is_finished().then_some(())).unwrap();
        assert_eq!((output.text().as_str(), output.total()), ("xthe end", (1 << 20) + 7));
    }

    #[test]
    fn a_quote_has_no_repeats_and_no_escapes() {
        assert_eq!(quote("\n \n"), "");
        assert_eq!(quote("a\na\n\n\x1b[2Jb"), "\nlast output:\n  | a\n  | \u{fffd}[2Jb");
    }
}
