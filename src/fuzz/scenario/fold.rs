//! From a scenario to the script nearest to it.
//!
//! A script can't say exactly when a post is waited for, nor give each rank any order of its own in
//! a batch. So a script folded from a failing scenario has to be run to see if it still fails.

use std::cmp::Reverse;

use p2pfuzz_schedule::GroupId;
use rustc_hash::FxHashMap;

use super::{Delivery, Item, Line, MessageId, Op, Scenario, Script, Side, Wait};

/// What ties the posts of different ranks together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Link {
    Message(MessageId),
    /// A group, and the number of its collectives and barriers before this one.
    Meeting(GroupId, u32),
}

/// A rank, and the index of one of its posts.
type Place = (usize, usize);

struct Post<'a> {
    items: &'a [Item],
    wait: Wait,
    links: Vec<Link>,
    is_folded: bool,
}

struct Folder<'a> {
    scenario: &'a Scenario,
    /// By rank. A barrier counts as a post.
    posts: Vec<Vec<Post<'a>>>,
    /// By rank: its first post that hasn't been looked at.
    next: Vec<usize>,
    places: FxHashMap<Link, Vec<Place>>,
    lines: Vec<Line>,
}

impl Scenario {
    pub fn fold(&self) -> Script {
        let scenario = &self.edited(|_| {});
        let posts: Vec<_> = scenario.programs.iter().map(|program| posts(program)).collect();
        let mut places = FxHashMap::<Link, Vec<Place>>::default();
        for (rank, posts) in posts.iter().enumerate() {
            for (index, post) in posts.iter().enumerate() {
                post.links.iter().for_each(|&it| places.entry(it).or_default().push((rank, index)));
            }
        }
        let next = vec![0; posts.len()];
        let mut folder = Folder { scenario, posts, next, places, lines: Vec::new() };
        for rank in 0..scenario.programs.len() {
            folder.fold_before((rank, folder.posts[rank].len()));
        }
        Script::new(self.world.clone(), folder.lines).edited(|script| {
            (script.allocate_late, script.sleep_millis) = (self.allocate_late, self.sleep_millis);
        })
    }
}

fn posts(program: &[Item]) -> Vec<Post<'_>> {
    let mut posts = Vec::<Post>::new();
    let (mut by_key, mut turns) = (FxHashMap::default(), FxHashMap::<GroupId, u32>::default());
    for items in program.chunk_by(Item::same_post) {
        if let Item::Wait(key) = items[0] {
            let index: usize = by_key[&key];
            posts[index].wait = if index + 1 == posts.len() { Wait::Now } else { Wait::Later };
            continue;
        }
        by_key.extend(items[0].posted().map(|key| (key, posts.len())));
        let messages = items.iter().filter_map(Item::end).map(|end| Link::Message(end.message));
        let meeting = items[0].meets().map(|group| {
            Link::Meeting(group, *turns.entry(group).and_modify(|turn| *turn += 1).or_default())
        });
        let links = messages.chain(meeting).collect();
        posts.push(Post { items, wait: Wait::Never, links, is_folded: false });
    }
    posts
}

impl Folder<'_> {
    fn fold_before(&mut self, (rank, end): Place) {
        while self.next[rank] < end {
            let index = self.next[rank];
            self.next[rank] += 1;
            let linked = self.take_linked((rank, index));
            linked.iter().for_each(|&place| self.fold_before(place));
            self.add_lines(linked);
        }
    }

    /// The post and all that are linked to it, unless they have been taken before.
    fn take_linked(&mut self, start: Place) -> Vec<Place> {
        let (mut linked, mut open) = (Vec::new(), vec![start]);
        while let Some((rank, index)) = open.pop() {
            let post = &mut self.posts[rank][index];
            if !std::mem::replace(&mut post.is_folded, true) {
                linked.push((rank, index));
                open.extend(post.links.iter().filter_map(|it| self.places.remove(it)).flatten());
            }
        }
        linked
    }

    fn add_lines(&mut self, mut linked: Vec<Place>) {
        // The largest batch gives the order of the lines, and so is listed exactly as it was.
        linked.sort_by_key(|&(rank, index)| {
            (Reverse(self.posts[rank][index].items.len()), rank, index)
        });
        let mut order = FxHashMap::default();
        for end in linked
            .iter()
            .flat_map(|&(rank, index)| self.posts[rank][index].items)
            .filter_map(Item::end)
        {
            let next = order.len();
            order.entry(end.message).or_insert(next);
        }
        let mut ends = Vec::new();
        for (rank, index) in linked {
            let Post { items, wait, .. } = self.posts[rank][index];
            let op = match items[0] {
                Item::Barrier(group) => Op::Barrier(group),
                Item::Collective(_, group) => Op::Collective(group, wait),
                Item::Call(_, call) => Op::Call(call, wait),
                Item::Wait(_) => unreachable!("a wait is no post"),
                Item::End(head) => {
                    let own = || items.iter().filter_map(Item::end);
                    let is_in_order =
                        own().is_sorted_by_key(|end| (order[&end.message], end.direction));
                    for end in own() {
                        let first = !is_in_order && end.direction == head.direction;
                        let side = Side { batched: end.batched, wait, first, usage: end.usage };
                        ends.push((end.message, end.direction, side));
                    }
                    continue;
                }
            };
            return self.lines.push(Line { op, count: 1 });
        }
        ends.sort_unstable_by_key(|&(message, direction, _)| (order[&message], direction));
        let batch = Some(self.lines.len() as u32);
        for pair in ends.chunks_exact(2) {
            let (message, sides) = (*self.scenario.message(pair[0].0), [pair[0].2, pair[1].2]);
            self.lines.push(Delivery { message, sides, batch }.times(1));
        }
    }
}
