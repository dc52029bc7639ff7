//! The edits that mutating and steering are made of.

use p2pfuzz_schedule::{Direction, GroupId};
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

    /// Moves the messages and calls of a declared group to `world`, and removes it with its other
    /// collectives.
    fn dissolve_group(&mut self, gone: GroupId) {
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
    fn split_batches(&mut self) {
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
