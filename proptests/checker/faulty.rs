//! Random schedules that are valid, and mostly faulty.

use std::fmt::Write;

use p2pfuzz::schedule::ProfileName;
use proptest::prelude::*;
use proptest::sample::select;

use super::calls::{Call, call};

/// One end of a message, or one member's collective.
#[derive(Clone, Debug)]
struct End {
    /// Empty for a fresh buffer of its own.
    data: &'static str,
    options: &'static str,
    is_named: bool,
    /// Joins the batch before it, if there is one.
    is_batched: bool,
    /// How many statements early it is listed.
    early: usize,
    is_missing: bool,
}

#[derive(Clone, Debug)]
enum Item {
    Message { from: usize, step: usize, in_pair: bool, tag: u32, ends: [End; 2] },
    Collective { in_pair: bool, is_barrier: bool, ends: [End; 3] },
    Call { in_pair: bool, call: Box<Call>, ends: [End; 3] },
    Local { rank: usize, statement: &'static str },
}

fn rarely(
    usual: &'static str,
    odds: u32,
    others: &'static [&str],
) -> impl Strategy<Value = &'static str> {
    prop_oneof![odds => Just(usual), 1 => select(others)]
}

fn end() -> impl Strategy<Value = End> {
    let odd_data = &[
        "s[0..3]",
        "s[2..2]",
        "s[offset=0 shape=2,2 strides=1,2]",
        "s[offset=1 shape=4 strides=2]",
    ];
    let data = prop_oneof![
        24 => Just(""),
        12 => select(&["s[0..4]", "s[2..6]", "s[4..8]"][..]),
        1 => select(&odd_data[..]),
    ];
    let options = rarely("", 8, &[" as a", " as b"]);
    let early = prop_oneof![3 => Just(0), 1 => 1..3_usize];
    (data, options, any::<bool>(), prop::bool::weighted(0.15), early, prop::bool::weighted(0.02))
        .prop_map(|(data, options, is_named, is_batched, early, is_missing)| End {
            data,
            options,
            is_named,
            is_batched,
            early,
            is_missing,
        })
}

fn item() -> impl Strategy<Value = Item> {
    let step = prop_oneof![1 => Just(0), 30 => 1..3_usize];
    let in_pair = || prop::bool::weighted(0.25);
    let tag = prop_oneof![5 => Just(0), 1 => Just(1)];
    let statements = &[
        "wait oldest",
        "wait oldest",
        "wait newest",
        "wait newest",
        "drop oldest",
        "sync",
        "read s[0..2]",
        "read s[5..8]",
        "write s[3..5]",
        "write s[7..8]",
        "free s; buf s f32[8]",
    ];
    prop_oneof![
        6 => (0..3_usize, step, in_pair(), tag, [end(), end()]).prop_map(
            |(from, step, in_pair, tag, ends)| Item::Message { from, step, in_pair, tag, ends }
        ),
        1 => (in_pair(), any::<bool>(), [end(), end(), end()]).prop_map(
            |(in_pair, is_barrier, ends)| Item::Collective { in_pair, is_barrier, ends }
        ),
        2 => (in_pair(), call(), [end(), end(), end()]).prop_map(
            |(in_pair, call, ends)| Item::Call { in_pair, call: Box::new(call), ends }
        ),
        3 => (0..3_usize, select(&statements[..]))
            .prop_map(|(rank, statement)| Item::Local { rank, statement }),
    ]
}

/// The text of a schedule on two or three ranks, with up to `items` messages and other things.
pub fn schedules(items: usize) -> impl Strategy<Value = String> {
    let pair_profile = prop::option::weighted(0.3, select(ProfileName::ALL));
    (2..=3_usize, pair_profile, any::<bool>(), prop::collection::vec(item(), 1..=items)).prop_map(
        |(ranks, profile, mostly_batched, items)| write(ranks, profile, mostly_batched, &items),
    )
}

#[derive(Clone)]
struct Line {
    text: String,
    is_named: bool,
    /// For a batch: whether it is in the group `pair`.
    batch_in_pair: Option<bool>,
}

fn write(
    ranks: usize,
    pair_profile: Option<ProfileName>,
    mostly_batched: bool,
    items: &[Item],
) -> String {
    let mut lists = vec![Vec::<Line>::new(); ranks];
    let mut buffers = vec![String::new(); ranks];
    let group = |in_pair| if in_pair { " in pair" } else { "" };
    for (number, item) in items.iter().enumerate() {
        match *item {
            Item::Message { from, step, in_pair, tag, ref ends } => {
                let from = from % ranks;
                let to = (from + step.min(ranks - 1)) % ranks;
                let in_pair = in_pair && from < 2 && to < 2;
                let sides = [(from, "send", "to", to), (to, "recv", "from", from)];
                for (end, (rank, verb, preposition, peer)) in ends.iter().zip(sides) {
                    let data = if end.data.is_empty() {
                        format!("{verb}{number}")
                    } else {
                        end.data.into()
                    };
                    let options = format!("tag {tag}{}{}", group(in_pair), end.options);
                    let text = format!("{verb} {data} {preposition} {peer} {options}");
                    let batch_in_pair = (end.is_batched != mostly_batched).then_some(in_pair);
                    insert(
                        &mut lists[rank],
                        end,
                        Line { text, is_named: end.is_named, batch_in_pair },
                    );
                }
            }
            Item::Collective { in_pair, is_barrier, ref ends } => {
                for (list, end) in lists.iter_mut().zip(ends).take(if in_pair { 2 } else { 3 }) {
                    let is_barrier = is_barrier != (end.options == " as a");
                    let text = if is_barrier { "barrier" } else { "collective" }.to_owned()
                        + group(in_pair);
                    insert(
                        list,
                        end,
                        Line { text, is_named: end.is_named && !is_barrier, batch_in_pair: None },
                    );
                }
            }
            Item::Call { in_pair, ref call, ref ends } => {
                let members = if in_pair { 2 } else { ranks };
                for (rank, end) in ends.iter().enumerate().take(members) {
                    let (declarations, text) = call.text(number, rank, members);
                    buffers[rank] += &declarations;
                    let text = text + group(in_pair);
                    insert(
                        &mut lists[rank],
                        end,
                        Line { text, is_named: end.is_named, batch_in_pair: None },
                    );
                }
            }
            Item::Local { rank, statement } => {
                let line = Line { text: statement.into(), is_named: false, batch_in_pair: None };
                lists[rank % ranks].push(line);
            }
        }
    }
    let sections = lists
        .iter()
        .enumerate()
        .map(|(rank, list)| section(rank, &buffers[rank], list, items.len()));
    let on = pair_profile.map(|profile| format!(" on {profile}")).unwrap_or_default();
    format!("ranks {ranks}\ngroup pair = 0 1{on}\n{}", sections.collect::<String>())
}

fn insert(list: &mut Vec<Line>, end: &End, line: Line) {
    let index = list.len().saturating_sub(end.early);
    let joins = |before: &&mut Line| {
        line.batch_in_pair.is_some() && before.batch_in_pair == line.batch_in_pair && !end.is_named
    };
    match list[..index].last_mut().filter(joins) {
        _ if end.is_missing => {}
        Some(batch) => batch.text = format!("{}; {}", batch.text, line.text),
        None => list.insert(index, line),
    }
}

fn section(rank: usize, buffers: &str, list: &[Line], items: usize) -> String {
    let mut text = format!("rank {rank}:\n  buf s f32[8]\n{buffers}");
    let own_buffers =
        (0..items).flat_map(|number| [format!("send{number}"), format!("recv{number}")]);
    for buffer in own_buffers {
        if list.iter().any(|line| line.text.contains(&format!("{buffer} "))) {
            writeln!(text, "  buf {buffer} f32[4]").unwrap();
        }
    }
    let mut pending = Vec::new();
    for (number, line) in list.iter().enumerate() {
        let statement = match line.text.split_once(' ') {
            Some(("wait" | "drop", _)) if pending.is_empty() => continue,
            Some((verb, "oldest")) => format!("{verb} h{}", pending.remove(0)),
            Some((verb, "newest")) => format!("{verb} h{}", pending.pop().unwrap()),
            _ if line.batch_in_pair.is_some() => format!("batch {{ {} }}", line.text),
            _ => line.text.clone(),
        };
        let naming = if line.is_named { format!("h{number} = ") } else { String::new() };
        pending.extend(line.is_named.then_some(number));
        writeln!(text, "  {naming}{statement}").unwrap();
    }
    text + &pending.iter().map(|handle| format!("  wait h{handle}\n")).collect::<String>()
}
