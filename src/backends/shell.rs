//! Commands that a shell reads back word for word.

use p2pfuzz_schedule::printable;

/// A command that a shell splits back into exactly these words.
pub fn command<Word: AsRef<str>>(words: impl IntoIterator<Item = Word>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| shell_word(word.as_ref())).collect();
    words.join(" ")
}

/// One word of a shell command, on one line.
pub fn shell_word(word: &str) -> String {
    if printable(word) == word
        && let Ok(quoted) = shlex::try_quote(word)
    {
        return quoted.into();
    }
    // Only this form can spell a control character. It has no quote inside, so a shell that lacks
    // the form still takes it for one word.
    let bytes = word.bytes().map(|byte| match byte {
        b' '..=b'~' if !b"\\'!".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("$'{}'", bytes.collect::<String>())
}

/// What comes before a command to run it on the emulated GPUs with these options.
pub(crate) fn under_emulator(options: &[String]) -> String {
    command(["p2pfuzz", "emulate"].into_iter().chain(options.iter().map(String::as_str))) + " -- "
}

/// A path as a word that no command takes for an option.
pub(crate) fn path_word(path: &str) -> String {
    shell_word(&format!("{}{path}", if path.starts_with('-') { "./" } else { "" }))
}

/// As in `A=1 B='two words'`.
pub(crate) fn assignments(variables: &[(String, String)]) -> String {
    let assign = |(name, value): &(String, String)| shell_word(name) + "=" + &shell_word(value);
    variables.iter().map(assign).collect::<Vec<_>>().join(" ")
}
