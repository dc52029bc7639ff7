//! What a cell says: `<stage><action><microbatch>`.

use std::fmt;

use p2pfuzz_schedule::{Invalid, Span, did_you_mean, limits};

use super::cells::{self, Cell};

/// Activations flow forward, and gradients backward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Forward,
    Backward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Verb {
    /// Compute that takes the pass's input and gives its output.
    Compute(Pass),
    Send(Pass),
    Recv(Pass),
    WaitSend(Pass),
    /// Work that no message between stages depends on.
    Local,
}

const WITH_MICROBATCH: [(&str, Verb); 11] = [
    ("F", Verb::Compute(Pass::Forward)),
    ("B", Verb::Compute(Pass::Backward)),
    ("I", Verb::Compute(Pass::Backward)),
    ("BW", Verb::Compute(Pass::Backward)),
    ("W", Verb::Local),
    ("SEND_F", Verb::Send(Pass::Forward)),
    ("SEND_B", Verb::Send(Pass::Backward)),
    ("RECV_F", Verb::Recv(Pass::Forward)),
    ("RECV_B", Verb::Recv(Pass::Backward)),
    ("WAIT_SEND_F", Verb::WaitSend(Pass::Forward)),
    ("WAIT_SEND_B", Verb::WaitSend(Pass::Backward)),
];
const WITHOUT_MICROBATCH: [&str; 4] = ["UNSHARD", "RESHARD", "REDUCE_GRAD", "WAIT_REDUCE_GRAD"];
const OVERLAP: &str = "OVERLAP_F_B";

/// The most characters of a bad cell that a message repeats.
const QUOTED_CHARS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Action {
    pub stage: u32,
    pub verb: Verb,
    pub microbatch: u32,
}

/// One rank's actions, each with its cell.
pub(super) type Row = Vec<(Action, Span)>;

impl Action {
    /// The same stage's `verb` for the same microbatch.
    pub fn with(self, verb: Verb) -> Self {
        Self { verb, ..self }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spelling = WITH_MICROBATCH.iter().find(|(_, verb)| *verb == self.verb);
        write!(f, "{}{}{}", self.stage, spelling.map_or("", |(word, _)| word), self.microbatch)
    }
}

pub(super) fn read_rows(text: &str) -> Result<Vec<Row>, Invalid> {
    let mut rows = Vec::new();
    let mut actions = 0;
    for cells in cells::rows(text) {
        let mut row = Row::new();
        for cell in cells {
            read_cell(cell, &mut row).map_err(|invalid| invalid.at(cell.span))?;
            // An action becomes up to three statements.
            if 3 * (actions + row.len()) > limits::STATEMENTS {
                let most = limits::STATEMENTS / 3;
                return Err(Invalid::new(format!("a pipeline may have {most} actions at most")));
            }
        }
        actions += row.len();
        rows.push(row);
        if rows.len() > limits::RANKS as usize {
            let most = limits::RANKS;
            return Err(Invalid::new(format!("a pipeline may have {most} rows at most")));
        }
    }
    Ok(rows)
}

fn read_cell(cell: Cell, row: &mut Row) -> Result<(), Invalid> {
    let Some(bracketed) = cell.text.strip_prefix('(') else {
        row.push((read_action(cell.text)?, cell.span));
        return Ok(());
    };
    let (inside, _) = (bracketed.split_once(')'))
        .filter(|(_, after)| after.trim().eq_ignore_ascii_case(OVERLAP))
        .ok_or_else(|| {
            not_an_action(cell.text).help(format!("two actions overlap as `(0F7;7B3){OVERLAP}`"))
        })?;
    for part in inside.split(';') {
        row.push((read_action(part.trim())?, cell.span));
    }
    Ok(())
}

fn read_action(text: &str) -> Result<Action, Invalid> {
    let is_digit = |c: char| c.is_ascii_digit();
    let (stage, rest) = text.split_at(text.find(|c| !is_digit(c)).unwrap_or(text.len()));
    let (word, microbatch) = rest.split_at(rest.trim_end_matches(is_digit).len());
    if stage.is_empty() || word.is_empty() {
        let help = "a cell is a stage, an action and a microbatch, as in `2RECV_B0`, \
                    and the file has no header";
        return Err(not_an_action(text).help(help));
    }
    let stage = number(stage, "stage")?;
    if WITHOUT_MICROBATCH.iter().any(|known| known.eq_ignore_ascii_case(word)) {
        return Ok(Action { stage, verb: Verb::Local, microbatch: 0 });
    }
    let (_, verb) = (WITH_MICROBATCH.into_iter())
        .find(|(known, _)| known.eq_ignore_ascii_case(word))
        .ok_or_else(|| not_an_action(text).help(advice_on(word)))?;
    if microbatch.is_empty() {
        return Err(Invalid::new(format!("`{}` names no microbatch", excerpt(text))));
    }
    Ok(Action { stage, verb, microbatch: number(microbatch, "microbatch")? })
}

fn number(digits: &str, what: &str) -> Result<u32, Invalid> {
    (digits.parse::<i32>().map(i32::cast_unsigned))
        .map_err(|_| Invalid::new(format!("{what} {} is too large", excerpt(digits))))
}

fn advice_on(word: &str) -> String {
    let known = || WITH_MICROBATCH.into_iter().map(|(word, _)| word).chain(WITHOUT_MICROBATCH);
    // Any short word is near a one-letter action.
    let long: Vec<_> = known().filter(|known| known.len() > 2).map(str::to_lowercase).collect();
    match did_you_mean(word, long.iter().map(String::as_str)) {
        Some(near) => format!("did you mean `{}`?", near.to_uppercase()),
        None => format!("the actions are {}", known().collect::<Vec<_>>().join(" ")),
    }
}

fn not_an_action(text: &str) -> Invalid {
    Invalid::new(format!("`{}` is not a pipeline action", excerpt(text)))
}

fn excerpt(text: &str) -> String {
    let start = text.chars().take(QUOTED_CHARS).flat_map(char::escape_debug);
    start.chain(text.chars().nth(QUOTED_CHARS).map(|_| '…')).collect()
}
