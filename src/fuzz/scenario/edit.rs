//! The edits that mutating, shrinking and explaining are made of.

use p2pfuzz_schedule::{Direction, GroupId, Rank};
use rustc_hash::FxHashMap;

use super::{Call, End, Item, MessageId, PostKey, SLEEP_MILLIS, Scenario};

impl Scenario {
    /// A normalized copy with `edit` made to it.
    pub fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut copy = self.clone();
        edit(&mut copy);
        copy.normalize();
        copy
    }

    /// Forgets messages with no ends and waits with no post, and numbers what is left in order of
    /// appearance. Two scenarios with the same schedule are then equal.
    pub fn normalize(&mut self) {
        let mut new_ids = vec![None; self.messages.len()];
        let mut messages = Vec::with_capacity(self.messages.len());
        for program in &mut self.programs {
            renumber_posts(program);
            for end in program.iter_mut().filter_map(Item::end_mut) {
                let old = end.message as usize;
                end.message = *new_ids[old].get_or_insert_with(|| {
                    messages.push(self.messages[old]);
                    messages.len() as MessageId - 1
                });
            }
        }
        self.messages = messages;
        if !self.ends().any(|end| end.usage.late) {
            self.sleep_millis = SLEEP_MILLIS;
        }
    }

    pub fn retain_items(&mut self, keep: impl Fn(&Item) -> bool) {
        self.programs.iter_mut().for_each(|program| program.retain(&keep));
    }

    /// Leaves the scenario to be normalized.
    pub fn retain_messages(&mut self, keep: impl Fn(MessageId) -> bool) {
        self.retain_items(|item| item.end().is_none_or(|end| keep(end.message)));
    }

    /// Runs `later` after this one, in the same world, with a `sync` in between.
    pub fn append(&mut self, later: &Self) {
        let first_message = self.messages.len() as MessageId;
        self.messages.extend(&later.messages);
        for (program, more) in self.programs.iter_mut().zip(&later.programs) {
            let mut more = more.clone();
            more.iter_mut().filter_map(Item::end_mut).for_each(|end| end.message += first_message);
            if let Some(first) = more.iter_mut().find_map(Item::end_mut) {
                first.usage.synced = true;
            }
            extend_program(program, more);
        }
    }

    /// Moves rank `r` to `places[r]` in a world of `ranks`. A rank with no place is removed, and
    /// so are its messages.
    pub fn move_ranks(&mut self, ranks: u32, places: &[Option<Rank>]) {
        let place = |rank: Rank| places[rank as usize];
        let stays: Vec<_> = (self.messages.iter())
            .map(|message| place(message.source).and(place(message.destination)).is_some())
            .collect();
        self.retain_messages(|id| stays[id as usize]);
        for message in &mut self.messages {
            message.source = place(message.source).unwrap_or(0);
            message.destination = place(message.destination).unwrap_or(0);
        }
        let old = std::mem::replace(&mut self.programs, vec![Vec::new(); ranks as usize]);
        for (program, place) in old.into_iter().zip(places) {
            if let Some(place) = *place {
                self.programs[place as usize] = program;
            }
        }
        self.world.ranks = ranks;
        for members in &mut self.world.groups {
            *members = members.iter().filter_map(|&rank| place(rank)).collect();
            members.sort_unstable();
        }
        while let Some(empty) = self.world.groups.iter().position(Vec::is_empty) {
            self.dissolve_group(GroupId::declared(empty));
        }
    }

    pub fn remove_rank(&mut self, gone: Rank) {
        let place = |rank: Rank| (rank != gone).then(|| rank - Rank::from(rank > gone));
        let places: Vec<_> = (0..self.world.ranks).map(place).collect();
        self.move_ranks(self.world.ranks - 1, &places);
    }

    /// Moves the messages and calls of a declared group to `world`, and removes it with its other
    /// collectives.
    pub fn dissolve_group(&mut self, gone: GroupId) {
        self.retain_items(|item| matches!(item, Item::Call(..)) || item.meets() != Some(gone));
        if self.world.size(gone) < self.world.ranks {
            // Some ranks of `world` don't make its calls.
            self.remove_collectives(|group, _| group == gone);
        }
        self.world.groups.remove(gone.declared_index().expect("`world` can't be dissolved"));
        let renumber = |group: &mut GroupId| {
            group.0 = if *group == gone { 0 } else { group.0 - u32::from(*group > gone) };
        };
        self.messages.iter_mut().for_each(|message| renumber(&mut message.group));
        for item in self.programs.iter_mut().flatten() {
            if let Item::Collective(_, group)
            | Item::Barrier(group)
            | Item::Call(_, Call { group, .. }) = item
            {
                renumber(group);
            }
        }
    }

    /// Moves every message to `world`, and removes the other groups.
    pub fn dissolve_groups(&mut self) {
        while !self.world.groups.is_empty() {
            self.dissolve_group(GroupId::declared(0));
        }
    }

    /// Makes every rank a member of every group, so that group ranks equal global ranks.
    pub fn fill_groups(&mut self) {
        self.remove_collectives(|group, _| group != GroupId::WORLD);
        self.world.groups.fill((0..self.world.ranks).collect());
    }

    /// Removes the collectives and barriers that `remove` picks by group and position.
    pub fn remove_collectives(&mut self, remove: impl Fn(GroupId, usize) -> bool) {
        for program in &mut self.programs {
            let mut turns = vec![0; self.world.groups.len() + 1];
            program.retain(|item| {
                let Some(group) = item.meets() else { return true };
                turns[group.0 as usize] += 1;
                !remove(group, turns[group.0 as usize] - 1)
            });
        }
    }

    /// Starts with a barrier in each group that has a batch, which creates a lazy communicator
    /// although some members have nothing to post.
    pub fn create_communicators_first(&mut self) {
        let batched = self.ends().filter(|end| end.batched);
        let mut groups: Vec<_> = batched.map(|end| self.message(end.message).group).collect();
        groups.sort_unstable();
        groups.dedup();
        for &group in groups.iter().rev() {
            for rank in self.world.members(group) {
                self.programs[rank as usize].insert(0, Item::Barrier(group));
            }
        }
    }

    /// Sorts each batch. A `key` that is the same all along a channel keeps the matching.
    pub fn sort_batches<K: Ord>(&mut self, key: impl Fn(&End) -> K) {
        for program in &mut self.programs {
            for post in program.chunk_by_mut(Item::same_post) {
                post.sort_by_key(|item| item.end().map(&key));
            }
        }
    }

    pub fn list_first(&mut self, first: Direction) {
        self.sort_batches(|end| end.direction != first);
    }

    /// Makes a post of each member of a batch, in an order that all ranks share, and waits for
    /// them where the batch was waited.
    pub fn split_batches(&mut self) {
        self.sort_batches(|end| end.message);
        for program in &mut self.programs {
            let mut parts = FxHashMap::<PostKey, Vec<PostKey>>::default();
            for (mut item, key) in std::mem::take(program).into_iter().zip(0..) {
                if let Item::Wait(post) = item {
                    program.extend(parts.get(&post).into_iter().flatten().copied().map(Item::Wait));
                    continue;
                }
                if let Some(post) = post_mut(&mut item) {
                    parts.entry(*post).or_default().push(key);
                    *post = key;
                }
                program.push(item);
            }
        }
    }

    pub fn unbatch(&mut self) {
        self.split_batches();
        self.ends_mut().for_each(|end| end.batched = false);
    }

    /// Makes a batch of each unbatched op.
    pub fn batch_singles(&mut self) {
        self.ends_mut().for_each(|end| end.batched = true);
    }

    /// Waits at once for the posts that `chosen` picks by rank and key.
    pub fn wait_at_once(&mut self, chosen: impl Fn(Rank, PostKey) -> bool) {
        for (program, rank) in self.programs.iter_mut().zip(0..) {
            for items in std::mem::take(program).chunk_by(Item::same_post) {
                match items[0] {
                    Item::Wait(post) if chosen(rank, post) => {}
                    _ => program.extend(items),
                }
                let posted = items[0].posted().filter(|&post| chosen(rank, post));
                program.extend(posted.map(Item::Wait));
            }
        }
    }
}

/// Appends `more` to a program whose keys ascend, with keys that follow those.
pub(crate) fn extend_program(program: &mut Vec<Item>, mut more: Vec<Item>) {
    let first_post = program.iter().rev().find_map(Item::posted).map_or(0, |last| last + 1);
    renumber_posts(&mut more);
    more.iter_mut().filter_map(post_mut).for_each(|post| *post += first_post);
    program.append(&mut more);
}

fn post_mut(item: &mut Item) -> Option<&mut PostKey> {
    match item {
        Item::End(End { post, .. })
        | Item::Collective(post, _)
        | Item::Call(post, _)
        | Item::Wait(post) => Some(post),
        Item::Barrier(_) => None,
    }
}

fn renumber_posts(program: &mut Vec<Item>) {
    let mut new_keys = FxHashMap::<PostKey, PostKey>::default();
    program.retain_mut(|item| {
        if let Some(post) = item.posted() {
            let next = new_keys.len() as PostKey;
            new_keys.entry(post).or_insert(next);
        }
        post_mut(item).is_none_or(|post| new_keys.get(post).map(|&new| *post = new).is_some())
    });
}
