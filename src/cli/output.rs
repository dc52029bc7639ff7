//! Standard output and standard error. Colours are dropped where they aren't wanted, and nothing
//! that a file or a backend says can act on the terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use p2pfuzz_schedule::printable;
use serde::Serialize;

use super::exit::Error;
use crate::LoadError;
use crate::check::diagnose;

const ERROR: Style = AnsiColor::BrightRed.on_default().bold();

/// Writes a result that may hold colours to standard output.
pub fn print(text: impl Display) -> Result<(), Error> {
    write(anstream::stdout().lock(), only_colours(&text.to_string()))
}

/// Writes a file's content to standard output, byte for byte.
pub fn print_verbatim(text: impl Display) -> Result<(), Error> {
    write(io::stdout().lock(), text)
}

/// Writes the one object of `--json` to standard output.
pub fn json(value: &impl Serialize) -> Result<(), Error> {
    let text = serde_json::to_string_pretty(value).map_err(|e| Error::Tester(e.to_string()))?;
    print_verbatim(format_args!("{text}\n"))
}

/// Writes a line of progress or advice, which may hold colours, to standard error.
pub fn log(line: impl Display) {
    // With standard error gone too, there is nowhere left to complain.
    let _ = anstream::stderr().write_all(only_colours(&format!("{line}\n")).as_bytes());
}

/// Writes why a command failed to standard error, with the text at fault where there is one.
pub fn error(error: &Error) {
    match error {
        Error::Load(LoadError::Invalid { name, text, invalid }) => {
            log(diagnose::render_invalid(name, text, invalid));
        }
        _ => log(format_args!("{ERROR}error{ERROR:#}: {}", plain(&error.to_string()))),
    }
}

fn write(stream: impl Write, text: impl Display) -> Result<(), Error> {
    let mut stream = BufWriter::new(stream);
    write!(stream, "{text}").and_then(|()| stream.flush()).map_err(|cause| {
        let reason = match cause.kind() {
            ErrorKind::BrokenPipe => "the pipe was closed by its reader".to_owned(),
            ErrorKind::StorageFull => "the disk is full".to_owned(),
            _ => cause.to_string(),
        };
        Error::Tester(format!("cannot write to standard output: {reason}"))
    })
}

/// `text` with its newlines and tabs, and with every other control character escaped.
fn plain(text: &str) -> String {
    const LAYOUT: [char; 2] = ['\n', '\t'];
    let pieces = text.split_inclusive(LAYOUT).flat_map(|piece| {
        let words = piece.trim_end_matches(LAYOUT);
        [printable(words), piece[words.len()..].into()]
    });
    pieces.collect()
}

/// Like [`plain`], but keeps the escape sequences that only set a colour.
fn only_colours(text: &str) -> String {
    const SEQUENCE_START: &str = "\x1b[";
    let mut pieces = text.split(SEQUENCE_START);
    let mut shown = plain(pieces.next().unwrap_or_default());
    for piece in pieces {
        let command = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        shown +=
            &if command.starts_with('m') { SEQUENCE_START.into() } else { plain(SEQUENCE_START) };
        shown += &plain(piece);
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_and_layout_pass_and_other_controls_are_shown() {
        let harmless = "\x1b[1;31merror\x1b[0m:\n\n\té\n";
        assert_eq!(only_colours(harmless), harmless);
        assert_eq!(only_colours("\x1b[2J\x1b]0;m\x07\r"), r"\u{1b}[2J\u{1b}]0;m\u{7}\r");
        assert_eq!(plain("\x1b[8m\n"), "\\u{1b}[8m\n");
    }
}
