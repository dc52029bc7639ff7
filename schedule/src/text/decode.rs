//! Turns a file's bytes into text, however an editor saved them.

use crate::Invalid;

/// Reads UTF-8 or UTF-16 with or without a byte-order mark, and anything else as Latin-1.
/// Every line of the result ends in a plain newline.
pub fn decode(mut bytes: Vec<u8>) -> Result<String, Invalid> {
    let text = match bytes[..] {
        [0xFF, 0xFE, ..] => utf16(&bytes[2..], u16::from_le_bytes)?,
        [0xFE, 0xFF, ..] => utf16(&bytes[2..], u16::from_be_bytes)?,
        [1..=255, 0, 1..=255, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0, 1..=255, 0, 1..=255, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => {
            if bytes.starts_with("\u{FEFF}".as_bytes()) {
                bytes.drain(..3);
            }
            String::from_utf8(bytes)
                .unwrap_or_else(|latin1| latin1.as_bytes().iter().map(|&b| char::from(b)).collect())
        }
    };
    match memchr::memchr2(b'\0', b'\r', text.as_bytes()) {
        None => Ok(text),
        Some(_) if text.contains('\0') => Err(not_text()),
        Some(_) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Invalid> {
    let (units, []) = bytes.as_chunks() else {
        return Err(not_text());
    };
    char::decode_utf16(units.iter().copied().map(unit))
        .collect::<Result<_, _>>()
        .map_err(|_| not_text())
}

fn not_text() -> Invalid {
    Invalid::new("this is not a text file, or it is cut short").help("save it as UTF-8 text")
}
