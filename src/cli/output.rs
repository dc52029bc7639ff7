//! Standard output and standard error. Colours are dropped where they aren't wanted.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::exit::Error;

/// Writes a result that may hold colours to standard output.
pub fn print(text: impl Display) -> Result<(), Error> {
    write(anstream::stdout().lock(), text)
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

/// Writes a line of progress or advice to standard error.
pub fn log(line: impl Display) {
    // With standard error gone too, there is nowhere left to complain.
    let _ = writeln!(anstream::stderr(), "{line}");
}

pub fn error(error: &Error) {
    log(format_args!("error: {error}"));
}

fn write(stream: impl Write, text: impl Display) -> Result<(), Error> {
    let mut stream = BufWriter::new(stream);
    write!(stream, "{text}")
        .and_then(|()| stream.flush())
        .map_err(|cause| Error::Tester(format!("cannot write to standard output: {cause}")))
}
