//! The text of faults and conditions, read and printed.

use std::fmt;
use std::str::FromStr;

use p2pfuzz_schedule::{CollectiveKind, Direction, Invalid, did_you_mean, printable};

use super::{Comparison, Condition, Conditions, Defect, Effect, Fault, Flag, Quantity, catalogue};

/// The units that sizes are printed in, the largest first.
const BINARY_UNITS: [(&str, u64); 4] =
    [("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
const DECIMAL_UNITS: [(&str, u64); 5] =
    [("GB", 1_000_000_000), ("MB", 1_000_000), ("KB", 1_000), ("B", 1), ("", 1)];
const ENDS: [(&str, Direction); 2] = [("send", Direction::Send), ("recv", Direction::Recv)];

impl FromStr for Fault {
    type Err = Invalid;

    /// A defect's name may be followed by conditions too, which narrow it.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (name, rest) = first_word(text);
        let mut fault = match Defect::named(name) {
            Some(defect) => defect.fault(),
            None => Self::new(name.parse()?, []),
        };
        match first_word(rest) {
            ("", _) => {}
            (word, "") if word.eq_ignore_ascii_case("if") => {
                return Err(Invalid::new("`if` needs a condition after it").help(example(name)));
            }
            (word, conditions) if word.eq_ignore_ascii_case("if") => {
                fault.conditions.0.extend(conditions.parse::<Conditions>()?.0);
            }
            (word, _) => {
                let message = format!("expected `if` after `{name}`, found {}", quoted(word));
                return Err(Invalid::new(message).help(example(name)));
            }
        }
        Ok(fault)
    }
}

fn example(effect: &str) -> String {
    format!("a fault reads like `{effect} if batched, bytes>64KiB`")
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

impl FromStr for Effect {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known = Self::ALL.iter().find(|effect| effect.name().eq_ignore_ascii_case(text));
        known.copied().ok_or_else(|| {
            let effects: Vec<_> = Self::ALL.iter().map(|effect| effect.name()).collect();
            let defects = catalogue().iter().map(|defect| defect.name);
            let begun = defects.clone().find(|name| text.len() >= 3 && name.starts_with(text));
            let help = match did_you_mean(text, effects.iter().copied().chain(defects)).or(begun) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!(
                    "give an effect ({}) or a name that `p2pfuzz faults` lists",
                    effects.join(", ")
                ),
            };
            Invalid::new(format!("unknown fault {}", quoted(text))).help(help)
        })
    }
}

impl FromStr for Conditions {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.trim().is_empty() {
            Ok(Self::default())
        } else {
            text.split(',').map(str::parse).collect()
        }
    }
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_operator = |c| matches!(c, '=' | '!' | '<' | '>');
        let (name, rest) = text.split_at(text.find(is_operator).unwrap_or(text.len()));
        let value = rest.trim_start_matches(is_operator);
        let operator = &rest[..rest.len() - value.len()];
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());

        if let Some(&quantity) = Quantity::ALL.iter().find(|quantity| quantity.name() == name) {
            return Ok(Self::Compare(
                quantity,
                comparison(&name, operator)?,
                bound(quantity, value)?,
            ));
        }
        if let Some(step) = name.strip_prefix("bytes%") {
            return match (bound(Quantity::Bytes, step.trim())?, operator, value) {
                (step @ 1.., "=" | "==", "0") => Ok(Self::MultipleOf(step)),
                _ => Err(Invalid::new("a multiple is written as in `bytes%4096=0`")),
            };
        }
        match (name.as_str(), operator) {
            ("dtype", "=" | "==") => Ok(Self::Dtype(value.parse()?)),
            ("op", "=" | "==") => Ok(Self::Reduction(value.parse()?)),
            ("p", "=" | "==") => chance(value).map(Self::Chance),
            ("dtype", _) => Err(Invalid::new("`dtype` takes `=` and a type, as in `dtype=bf16`")),
            ("op", _) => Err(Invalid::new("`op` takes `=` and a reduction, as in `op=avg`")),
            ("p", _) => Err(Invalid::new("`p` takes `=` and a chance, as in `p=0.05`")),
            ("", _) => Err(Invalid::new("a condition is missing").help(example("hang"))),
            (_, "") => word(&name),
            _ => word(&name).and_then(|_| Err(Invalid::new(format!("`{name}` takes no value")))),
        }
    }
}

/// A condition that takes no value.
fn word(text: &str) -> Result<Condition, Invalid> {
    let keyword = text.replace('-', "_");
    match CollectiveKind::ALL.iter().find(|kind| kind.name() == keyword) {
        Some(&kind) => Ok(Condition::Collective(kind)),
        None => flag(text),
    }
}

fn flag(text: &str) -> Result<Condition, Invalid> {
    let at_end = |&(word, end)| Some((Some(end), text.strip_prefix(word)?.strip_prefix('.')?));
    let (end, name) = ENDS.iter().find_map(at_end).unwrap_or((None, text));
    if let Some(&flag) = Flag::ALL.iter().find(|flag| flag.name() == name) {
        return Ok(end.map_or(Condition::Flag(flag), |end| Condition::FlagAt(end, flag)));
    }
    let kinds: Vec<_> =
        CollectiveKind::ALL.iter().map(|&kind| Condition::Collective(kind).to_string()).collect();
    let mut names: Vec<_> = Flag::ALL.iter().map(|flag| flag.name()).collect();
    if end.is_none() {
        names.extend(
            Quantity::ALL.iter().map(|quantity| quantity.name()).chain(["dtype", "op", "p"]),
        );
        names.extend(kinds.iter().map(String::as_str));
    }
    let help = match did_you_mean(name, names.iter().copied()) {
        Some(near) => format!("did you mean `{near}`?"),
        None if name.contains(char::is_whitespace) => "put commas between conditions".to_owned(),
        None => format!("choose from {}", names.join(", ")),
    };
    Err(Invalid::new(format!("unknown condition {}", quoted(text))).help(help))
}

fn comparison(name: &str, operator: &str) -> Result<Comparison, Invalid> {
    let symbol = if operator == "==" { "=" } else { operator };
    Comparison::ALL.iter().copied().find(|known| known.symbol() == symbol).ok_or_else(|| {
        Invalid::new(format!("`{name}` needs one of = != < <= > >= and a number"))
            .help(format!("write it like `{name}>=2`"))
    })
}

fn bound(quantity: Quantity, text: &str) -> Result<u64, Invalid> {
    match quantity {
        Quantity::Bytes => parse_bytes(text),
        _ => scaled(text, &[("", 1)]),
    }
}

/// Reads a size such as `4096`, `64KiB` or `1GiB`.
pub fn parse_bytes(text: &str) -> Result<u64, Invalid> {
    scaled(text.trim(), &[&BINARY_UNITS[..], &DECIMAL_UNITS].concat())
        .map_err(|invalid| invalid.help("a size reads like `4096`, `64KiB`, `2MiB` or `1GiB`"))
}

fn scaled(text: &str, units: &[(&str, u64)]) -> Result<u64, Invalid> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '_').unwrap_or(text.len());
    let (number, unit) = (text[..digits].replace('_', ""), text[digits..].trim_start());
    let scale = units.iter().find(|(known, _)| known.eq_ignore_ascii_case(unit));
    let Some((_, scale)) = scale.filter(|_| !number.is_empty()) else {
        return Err(Invalid::new(format!("expected a whole number, found {}", quoted(text))));
    };
    (number.parse::<u64>().ok())
        .and_then(|number| number.checked_mul(*scale))
        .ok_or_else(|| Invalid::new(format!("{} is too large", quoted(text))))
}

fn chance(text: &str) -> Result<f64, Invalid> {
    text.parse().ok().filter(|chance| (0.0..=1.0).contains(chance)).ok_or_else(|| {
        Invalid::new(format!("`p` needs a chance from 0 to 1, not {}", quoted(text)))
    })
}

/// The user's words, cut short and with no control characters.
fn quoted(text: &str) -> String {
    const MOST_CHARS: usize = 60;
    let shown: String = text.chars().take(MOST_CHARS).collect();
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("`{}{more}`", printable(&shown))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.conditions.0.as_slice() {
            [] => write!(f, "{}", self.effect),
            _ => write!(f, "{} if {}", self.effect, self.conditions),
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<_> = self.0.iter().map(Condition::to_string).collect();
        f.write_str(&texts.join(", "))
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Flag(flag) => f.write_str(flag.name()),
            Self::FlagAt(Direction::Send, flag) => write!(f, "send.{}", flag.name()),
            Self::FlagAt(Direction::Recv, flag) => write!(f, "recv.{}", flag.name()),
            Self::Compare(quantity, comparison, bound) => {
                let (unit, scale) = (BINARY_UNITS.into_iter())
                    .filter(|_| quantity == Quantity::Bytes && bound > 0)
                    .find(|&(_, scale)| bound.is_multiple_of(scale))
                    .unwrap_or(("", 1));
                write!(f, "{}{}{}{unit}", quantity.name(), comparison.symbol(), bound / scale)
            }
            Self::MultipleOf(bytes) => write!(f, "bytes%{bytes}=0"),
            Self::Dtype(dtype) => write!(f, "dtype={dtype}"),
            Self::Reduction(op) => write!(f, "op={op}"),
            Self::Chance(chance) => write!(f, "p={chance}"),
            Self::Collective(kind) => f.write_str(&kind.name().replace('_', "-")),
        }
    }
}
