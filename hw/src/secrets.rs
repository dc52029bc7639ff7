//! Keeping credentials out of reports.

/// What an [`Environment`](p2pfuzz_schedule::Environment) has in place of a value that may be a
/// credential.
pub const REDACTED: &str = "REDACTED";
const TELLTALES: [&str; 7] =
    ["SECRET", "TOKEN", "PASSW", "PASSPHRASE", "CREDENTIAL", "COOKIE", "APIKEY"];
const TELLTALE_WORDS: [&str; 5] = ["KEY", "KEYS", "AUTH", "PASS", "PWD"];

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    TELLTALES.iter().any(|telltale| name.contains(telltale))
        || name.split(['_', '-']).any(|word| TELLTALE_WORDS.contains(&word))
}

/// The value of a variable as a report may show it.
pub(crate) fn redact(name: &str, value: &str) -> String {
    if is_secret_name(name) {
        return REDACTED.into();
    }
    let url =
        value.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
    match url {
        Some((scheme, (_, host))) => format!("{scheme}://{REDACTED}@{host}"),
        None => value.into(),
    }
}

/// A command line as a report may show it. It knows `NAME=value`, `--name value` and
/// `-env NAME value`.
pub(crate) fn redact_words(words: &[String]) -> Vec<String> {
    let word = |at: usize| words[at].as_str();
    let names_next_word = |at: usize| {
        let is_variable = at > 0 && matches!(word(at - 1).trim_start_matches('-'), "env" | "genv");
        (word(at).starts_with('-') || is_variable) && !word(at).contains('=')
    };
    let redacted = |at: usize| match at.checked_sub(1).filter(|&before| names_next_word(before)) {
        Some(before) if is_secret_name(word(before)) => REDACTED.to_owned(),
        _ => word(at).split_inclusive([',', ' ']).map(redact_assignment).collect(),
    };
    (0..words.len()).map(redacted).collect()
}

fn redact_assignment(piece: &str) -> String {
    let text = piece.trim_end_matches([',', ' ']);
    let shown = match text.split_once('=') {
        Some((name, _)) if is_secret_name(name) => format!("{name}={REDACTED}"),
        Some((name, value)) => format!("{name}={}", redact_assignment(value)),
        None => redact("", text),
    };
    shown + &piece[text.len()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_hidden_by_their_name_or_their_form() {
        assert_eq!(redact("TORCH_HUB_TOKEN", "abc"), "REDACTED");
        assert_eq!(redact("FI_PSM3_AUTH_KEY", "abc"), "REDACTED");
        assert_eq!(redact("TORCH_URL", "https://me:pw@host/x"), "https://REDACTED@host/x");
        assert_eq!(redact("CCL_KVS_IFACE", "lo"), "lo");
        assert_eq!(redact("NCCL_IB_PKEY", "1"), "1");
    }

    #[test]
    fn commands_lose_only_their_secrets() {
        let command = "run -genv API_KEY a --token b --export=ALL,HF_TOKEN=c,X=1 -x MY_SECRET -n 2";
        let words: Vec<_> = command.split(' ').map(String::from).collect();
        assert_eq!(
            redact_words(&words).join(" "),
            "run -genv API_KEY REDACTED --token REDACTED --export=ALL,HF_TOKEN=REDACTED,X=1 \
             -x MY_SECRET -n 2"
        );
    }
}
