//! The text form, on arbitrary schedules with hostile names, and on damaged text.

use p2pfuzz::schedule::{
    Action, Buffer, Collective, CollectiveKind, Direction, Dtype, Group, GroupId, Member, Name,
    Names, Origins, Part, ProfileName, Reduction, Ref, Schedule, Source, Span, Statement, Transfer,
    View, is_printable, limits, text,
};
use proptest::collection::{hash_set, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use proptest::{option, prop_compose};

const NAMES: usize = 6;
const GROUPS: usize = 2;
const RANKS: u32 = 3;

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn hostile_text() -> impl Strategy<Value = String> {
    let keyword = select(&["send", "rank", "to", "as", "in", "specials", "batch", "World"][..]);
    let syntax = r#"[-a1 ;#{}"'\\@:=,.\[\]\n\r\t\x00\x1b\x7f\u{85}\u{a0}\u{202e}\u{feff}é💥]{0,6}"#;
    prop_oneof![keyword.prop_map(String::from), syntax, any::<String>()]
}

/// Interning gives the same names and origins in the same order, whatever their texts are.
fn name() -> impl Strategy<Value = Name> {
    let mut names = Names::default();
    select((0..NAMES).map(|index| names.intern(&index.to_string())).collect::<Vec<_>>())
}

fn group() -> impl Strategy<Value = GroupId> {
    (0..=GROUPS as u32).prop_map(GroupId)
}

fn source() -> impl Strategy<Value = Source> {
    let mut origins = Origins::default();
    let origin =
        select((0..NAMES as u32).map(|line| origins.intern("", line, None)).collect::<Vec<_>>());
    option::of(origin).prop_map(|origin| Source { span: Span::NONE, origin })
}

fn reference() -> impl Strategy<Value = Ref> {
    let view = (any::<u64>(), vec(any::<(u64, u64)>(), 1..4)).prop_map(|(offset, dimensions)| {
        let (shape, strides) = dimensions.into_iter().unzip();
        Part::View(Box::new(View { offset, shape, strides }))
    });
    let range = any::<(u64, u64)>().prop_map(|(start, end)| Part::Range(start..end));
    (name(), prop_oneof![Just(Part::Whole), range, view])
        .prop_map(|(buffer, part)| Ref { buffer, part })
}

prop_compose! {
    fn transfer()(
        direction in select(&[Direction::Send, Direction::Recv][..]),
        data in reference(),
        peer in 0..RANKS,
        tag in prop_oneof![Just(0), any::<u32>()],
        group in group(),
        label in option::of(name()),
    ) -> Transfer {
        Transfer { direction, data, peer, tag, group, label }
    }
}

prop_compose! {
    fn collective()(
        kind in select(CollectiveKind::ALL),
        [inputs, outputs] in [vec(reference(), 1..3), vec(reference(), 1..3)],
        [sending, receiving] in [splits(), splits()],
        reduction in select(Reduction::ALL),
        root in 0..RANKS,
        is_root in any::<bool>(),
        group in group(),
        label in option::of(name()),
    ) -> Collective {
        let mut call = Collective::new(kind, inputs, outputs).in_group(group);
        call.label = label;
        call.root = kind.has_root().then_some(root);
        call.reduction = kind.reduces().then_some(reduction);
        match kind {
            CollectiveKind::AllToAll => (call.sending, call.receiving) = (sending, receiving),
            CollectiveKind::Scatter if !is_root => call.inputs.clear(),
            CollectiveKind::Gather if !is_root => call.outputs.clear(),
            CollectiveKind::Broadcast => call.outputs.clear(),
            // Half of these reductions are in place.
            _ if kind.is_in_place() && is_root => call.outputs.clear(),
            _ => {}
        }
        call
    }
}

fn splits() -> impl Strategy<Value = Option<Vec<u64>>> {
    option::of(vec(any::<u64>(), 1..=RANKS as usize))
}

fn action() -> impl Strategy<Value = Action> {
    let handle = || option::of(name());
    let member = (transfer(), source()).prop_map(|(transfer, source)| Member { transfer, source });
    let buffer = (name(), select(Dtype::ALL), any::<u64>(), any::<[bool; 2]>()).prop_map(
        |(name, dtype, len, [specials, empty])| Buffer { name, dtype, len, specials, empty },
    );
    prop_oneof![
        buffer.prop_map(Action::Buf),
        (handle(), transfer()).prop_map(|(handle, transfer)| Action::Single { handle, transfer }),
        (handle(), vec(member, 1..4))
            .prop_map(|(handle, members)| Action::Batch { handle, members }),
        (handle(), group(), handle()).prop_map(|(handle, group, label)| Action::BareCollective {
            handle,
            group,
            label
        }),
        (handle(), collective()).prop_map(|(handle, call)| call.action(handle)),
        group().prop_map(Action::Barrier),
        name().prop_map(Action::Wait),
        name().prop_map(Action::Drop),
        reference().prop_map(Action::Read),
        reference().prop_map(Action::Write),
        name().prop_map(Action::Free),
        Just(Action::Sync),
        name().prop_map(Action::Record),
        name().prop_map(Action::WaitEvent),
        name().prop_map(Action::WaitStream),
        name().prop_map(Action::SyncEvent),
        name().prop_map(Action::SyncStream),
        (0..=limits::SLEEP_MICROS).prop_map(|micros| Action::Sleep { micros }),
    ]
}

/// Any syntax, whether or not its names and bounds make sense. Each rank runs a loop.
fn schedule() -> impl Strategy<Value = Schedule> {
    let statement = (action(), source(), option::weighted(0.3, name()))
        .prop_map(|(action, source, stream)| Statement { action, source, stream });
    let rank = (vec(statement, 0..8), 1..4_usize).prop_map(|(body, n)| vec![body; n].concat());
    let profiles = vec(option::of(select(ProfileName::ALL)), GROUPS);
    (hash_set(hostile_text(), NAMES), vec(rank, RANKS as usize), profiles).prop_map(
        |(texts, ranks, profiles)| {
            let mut texts = Vec::from_iter(texts);
            texts.sort();
            let mut schedule = Schedule { ranks, ..Schedule::default() };
            for text in &texts {
                schedule.names.intern(text);
            }
            (texts.iter().zip(0..)).fold(None, |caller, (file, index)| {
                let origin = schedule.origins.intern(file, u32::MAX - index, caller);
                (index % 3 != 2).then_some(origin)
            });
            for (text, profile) in texts[NAMES - GROUPS..].iter().zip(profiles) {
                let name = schedule.names.intern(text);
                schedule.groups.push(Group { name, members: vec![0, 2], profile });
            }
            schedule
        },
    )
}

/// The schedule as plain data that can be compared without the printer: no spans, and its names
/// and origins renumbered as the given tables have them.
fn structure(
    mut schedule: Schedule,
    (names, origins): &mut (Names, Origins),
) -> (Vec<Group>, Vec<Vec<Statement>>) {
    let mut rename = |name: &mut Name| *name = names.intern(&schedule.names.label(*name));
    schedule.groups.iter_mut().for_each(|group| rename(&mut group.name));
    for Statement { action, source, stream } in schedule.ranks.iter_mut().flatten() {
        let mut sources = vec![source];
        stream.iter_mut().for_each(&mut rename);
        action.transfers_mut().flat_map(|transfer| &mut transfer.label).for_each(&mut rename);
        action.edit_refs(|data| rename(&mut data.buffer));
        match action {
            Action::Batch { handle, members } => {
                handle.iter_mut().for_each(&mut rename);
                sources.extend(members.iter_mut().map(|member| &mut member.source));
            }
            Action::Single { handle, .. } => handle.iter_mut().for_each(&mut rename),
            Action::Collective { handle, collective } => {
                handle.iter_mut().chain(&mut collective.label).for_each(&mut rename);
            }
            Action::BareCollective { handle, label, .. } => {
                handle.iter_mut().chain(label).for_each(&mut rename);
            }
            Action::Buf(Buffer { name, .. }) | Action::Free(name) => rename(name),
            Action::Wait(name)
            | Action::Drop(name)
            | Action::Record(name)
            | Action::WaitEvent(name)
            | Action::WaitStream(name)
            | Action::SyncEvent(name)
            | Action::SyncStream(name) => rename(name),
            Action::Read(_)
            | Action::Write(_)
            | Action::Barrier(_)
            | Action::Sync
            | Action::Sleep { .. } => {}
        }
        for Source { span, origin } in sources {
            *span = Span::NONE;
            *origin = origin.map(|origin| {
                let callers = schedule.origins.callers(origin).map(|it| schedule.origins.place(it));
                let stack: Vec<_> = callers.chain([schedule.origins.place(origin)]).collect();
                origins.intern(&format!("{stack:?}"), 0, None)
            });
        }
    }
    (schedule.groups, schedule.ranks)
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn print_then_parse_is_the_identity(schedule in schedule()) {
        let printed = schedule.to_string();
        prop_assert!(printed.chars().all(|c| c == '\n' || is_printable(c)));
        let parsed = text::parse(&text::decode(printed.into_bytes())?)?;
        let names = &mut Default::default();
        prop_assert_eq!(structure(parsed, names), structure(schedule, names));
    }

    #[test]
    fn damaged_text_is_read_or_refused_with_a_place(
        schedule in schedule(),
        (from, to) in any::<(Index, Index)>(),
        inserted in hostile_text(),
    ) {
        let mut text = schedule.to_string();
        let [from, to] = [from, to].map(|at| text.floor_char_boundary(at.index(text.len())));
        text.replace_range(from.min(to)..from.max(to), &inserted);
        if let Err(invalid) = text::parse_and_lower(&text) {
            prop_assert!(invalid.span().is_some_and(|span| text.get(span.range()).is_some()));
        }
    }
}
