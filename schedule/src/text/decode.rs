//! Turns a file's bytes into text.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::Invalid;

/// Reads UTF-8 or UTF-16 with or without a byte-order mark, and anything else as Latin-1.
/// Every line of the result ends in a plain newline.
pub fn decode(bytes: Vec<u8>) -> Result<String, Invalid> {
    let bytes = match String::from_utf8(bytes) {
        // Most files need no change, and a copy of a large one would slow `check` down.
        Ok(text) if is_plain(&text) => return Ok(text),
        Ok(text) => text.into_bytes(),
        Err(error) => error.into_bytes(),
    };
    // A byte-order mark overrides this. Files without one have always been read, and must stay so.
    let unmarked = match bytes[..] {
        [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
        _ if str::from_utf8(&bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    };
    let (text, _, is_malformed) = unmarked.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(Invalid::new("this is not a text file, or it is cut short")
            .help("save it as UTF-8 text"));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn is_plain(text: &str) -> bool {
    !text.starts_with('\u{FEFF}') && memchr::memchr2(b'\0', b'\r', text.as_bytes()).is_none()
}
