//! Says what the remaining dumps prove, by brute force and with none of the product's code.
//!
//! A *world* fills in what the dumps leave out. Each rank without a dump has stopped, or has joined
//! an event that waits for it, with any size, or is in a message with any other rank. What is wrong
//! in a world can be read off it. The dumps prove what is wrong in every world.

use std::collections::BTreeSet;

use p2pfuzz::dumps::Cause;

use super::job::{Event, Kind, Post, Run};
use super::write::Format;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Mismatch,
    Deadlock,
    Stopped,
    Stall,
    /// Some post is open.
    Hang,
}

/// Each fault once with no rank, and once with each of its culprits.
type Faults = BTreeSet<(Fault, Option<usize>)>;

struct World<'a> {
    format: Format,
    events: Vec<Event>,
    /// By rank: its open posts.
    open: Vec<Vec<Post>>,
    missing: &'a [usize],
}

/// The answer for `run`, if the dumps of `missing` are gone.
pub fn answer(run: &Run, missing: &[usize], format: Format) -> (Cause, Vec<u32>) {
    let seen =
        |rank| if missing.contains(&rank) { Vec::new() } else { run.open_posts(rank).to_vec() };
    let open = (0..run.program.ranks()).map(seen).collect();
    let mut world = World { format, events: run.program.events.clone(), open, missing };
    let choices: Vec<_> = missing.iter().map(|&rank| world.choices(rank)).collect();
    let mut proven = world.faults();
    if proven.contains(&(Fault::Deadlock, None)) && world.fits_without_deadlock() {
        proven.retain(|&(fault, _)| fault != Fault::Deadlock);
    }
    let mut is_sound = true;
    for picks in combinations(choices.iter().map(Vec::len).collect()) {
        for ((&rank, choices), pick) in missing.iter().zip(&choices).zip(picks) {
            world.open[rank] = Vec::from_iter(choices[pick]);
        }
        let faults = world.faults();
        is_sound &= faults.is_empty();
        proven.retain(|fault| faults.contains(fault));
        if !is_sound && proven.iter().all(|&(fault, _)| fault == Fault::Hang) {
            break;
        }
    }
    let fault = proven.first().map(|&(fault, _)| fault);
    let cause = match fault {
        _ if is_sound => Cause::None,
        Some(Fault::Mismatch | Fault::Deadlock) => Cause::Schedule,
        Some(Fault::Stopped) => Cause::StoppedRank,
        Some(Fault::Stall) => Cause::Backend,
        Some(Fault::Hang) | None => Cause::Unknown,
    };
    let culprits = proven.iter().filter(|&&(other, _)| Some(other) == fault);
    (cause, culprits.filter_map(|&(_, rank)| Some(rank? as u32)).collect())
}

/// Every way to pick one number below each of `counts`.
fn combinations(counts: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    (0..counts.iter().product()).map(move |mut number: usize| {
        let pick = |&count: &usize| {
            let pick = number % count;
            number /= count;
            pick
        };
        counts.iter().map(pick).collect()
    })
}

/// The nodes from which `edges` lead back to themselves.
fn on_cycles(edges: &[(usize, usize)]) -> Vec<usize> {
    let mut reaches = [0_u64; 64];
    edges.iter().for_each(|&(from, to)| reaches[from] |= 1 << to);
    loop {
        let before = reaches;
        edges.iter().for_each(|&(from, to)| reaches[from] |= reaches[to]);
        if reaches == before {
            return (0..64).filter(|&node| reaches[node] >> node & 1 == 1).collect();
        }
    }
}

impl World<'_> {
    /// What a rank without a dump may have open.
    fn choices(&mut self, rank: usize) -> Vec<Option<Post>> {
        let seen =
            self.open.iter().flatten().filter(|p| self.events[p.event].members.contains(&rank));
        let joined: BTreeSet<_> =
            seen.flat_map(|p| [(p.event, p.elements), (p.event, 1)]).collect();
        let mut choices = vec![None];
        choices.extend(joined.into_iter().map(|(event, elements)| Some(Post { event, elements })));
        for peer in (0..self.open.len()).filter(|&peer| peer != rank) {
            choices.push(Some(Post { event: self.events.len(), elements: 1 }));
            self.events.push(Event { kind: Kind::Message, group: 0, members: vec![rank, peer] });
        }
        choices
    }

    fn post(&self, rank: usize, event: usize) -> Option<&Post> {
        self.open[rank].iter().find(|post| post.event == event)
    }

    /// What is wrong, if every rank waits for its first open post.
    fn faults(&self) -> Faults {
        let mut faults = Faults::new();
        let mut add = |fault, ranks: &[usize]| {
            faults.insert((fault, None));
            faults.extend(ranks.iter().map(|&rank| (fault, Some(rank))));
        };
        let first = |rank: usize| self.open[rank].first().map(|post| post.event);
        let (mut waits, mut stopped) = (Vec::new(), BTreeSet::new());
        for (rank, posts) in self.open.iter().enumerate() {
            for &Post { event, .. } in posts {
                add(Fault::Hang, &[]);
                let Event { kind, members, .. } = &self.events[event];
                let size = |&rank: &usize| Some(self.post(rank, event)?.elements);
                let sizes: Vec<_> = members.iter().filter_map(size).collect();
                let votes = |size| sizes.iter().filter(|&&other| other == size).count();
                let is_outvoted = |own| sizes.iter().any(|&s| s != own && votes(s) >= votes(own));
                let outvoted = members.iter().filter(|rank| size(rank).is_some_and(is_outvoted));
                let outvoted: Vec<_> = outvoted.copied().collect();
                // On Gloo the two ends of a message may have different tags.
                let may_not_meet = self.format.library() == "gloo" && *kind == Kind::Message;
                if !outvoted.is_empty() {
                    add(Fault::Mismatch, &outvoted);
                } else if members.iter().all(|&rank| first(rank) == Some(event)) && !may_not_meet {
                    add(Fault::Stall, if members.len() == 2 { members } else { &[] });
                }
                for &member in members {
                    if first(member).is_none() && !self.missing.contains(&rank) {
                        stopped.insert(member);
                    } else if first(rank) == Some(event) && first(member) != Some(event) {
                        waits.push((rank, member));
                    }
                }
            }
        }
        // If most ranks lack a call, the mistake may as well be the others' for making it.
        if (1..=self.open.len() / 2).contains(&stopped.len()) {
            add(Fault::Stopped, &Vec::from_iter(stopped));
        }
        let deadlocked = on_cycles(&waits);
        if !deadlocked.is_empty() {
            add(Fault::Deadlock, &deadlocked);
        }
        faults
    }

    fn share_a_queue(&self, a: usize, b: usize) -> bool {
        let queue = |event: usize| {
            let Event { kind, group, members } = &self.events[event];
            let has_own = *kind == Kind::Message && self.format == Format::Nccl;
            (group, has_own.then(|| (members[0].min(members[1]), members[0].max(members[1]))))
        };
        self.format.library() != "gloo" && queue(a) == queue(b)
    }

    /// Whether some choice of waits holds up every event, with no cycle. A post waits for an
    /// earlier one or for none, and what a rank has yet to post waits for one of its open posts.
    fn fits_without_deadlock(&self) -> bool {
        let of_rank = |posts: &Vec<Post>| (1..=posts.len()).chain([posts.len().max(1)]);
        let events: BTreeSet<_> = self.open.iter().flatten().map(|post| post.event).collect();
        combinations(self.open.iter().flat_map(of_rank).collect()).any(|picks| {
            let (mut picks, mut edges, mut held) = (&picks[..], Vec::new(), BTreeSet::new());
            for (rank, posts) in self.open.iter().enumerate() {
                let own = picks.split_off(..=posts.len()).unwrap();
                for &event in events.iter().filter(|&&e| self.events[e].members.contains(&rank)) {
                    let at = posts.iter().position(|post| post.event == event);
                    let at = at.unwrap_or(posts.len());
                    let holders = posts[..at].iter().enumerate().filter(|&(index, earlier)| {
                        index == own[at] || self.share_a_queue(earlier.event, event)
                    });
                    let before = edges.len();
                    edges.extend(holders.map(|(_, earlier)| (event, earlier.event)));
                    if posts.is_empty() || edges.len() > before {
                        held.insert(event);
                    }
                }
            }
            held == events && on_cycles(&edges).is_empty()
        })
    }
}
