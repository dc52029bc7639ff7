//! What a dump says of its rank's groups.

use std::sync::{Arc, Mutex, PoisonError};

use p2pfuzz_schedule::{Rank, limits};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Unread;
use super::format::{Dump, Entry, Function, GroupStatus};
use super::posts::Run;
use crate::input::dumps::history::{DEFAULT_GROUP, DEFAULT_NAME, History, Membership};
use crate::input::dumps::recorder::Recorder;

/// Each list of members is kept once, though every member's dump has it.
#[derive(Default)]
pub(super) struct MemberLists(Mutex<FxHashMap<String, Arc<[Rank]>>>);

impl MemberLists {
    fn parse(&self, text: &str) -> Result<Option<Arc<[Rank]>>, Unread> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(members) = known.get(text) {
            return Ok(Some(members.clone()));
        }
        let members: Vec<Rank> = serde_json::from_str(text).map_err(Unread::damaged)?;
        if members.iter().any(|&member| member >= limits::RANKS) {
            return Err(Unread::OverLimit(crate::words::count(limits::RANKS, "rank")));
        }
        if FxHashSet::from_iter(&members).len() < members.len() {
            return Err(Unread::damaged("a group lists a rank twice"));
        }
        Ok((!members.is_empty())
            .then(|| known.entry(text.into()).or_insert(members.into()).clone()))
    }
}

/// A rank's groups, numbered as they come.
pub(super) struct Groups<'d> {
    memberships: Vec<Membership>,
    pub statuses: Vec<Option<GroupStatus>>,
    by_name: FxHashMap<&'d str, u32>,
    dump: &'d Dump<'d>,
}

impl<'d> Groups<'d> {
    pub fn new(dump: &'d Dump<'d>, lists: &MemberLists) -> Result<Self, Unread> {
        let by_name = FxHashMap::default();
        let mut groups = Self { memberships: Vec::new(), statuses: Vec::new(), by_name, dump };
        for (name, config) in &dump.pg_config {
            let Some(members) = lists.parse(&config.ranks)? else { continue };
            // Gloo lists its default group before that has a name, and XCCL before a description.
            let (name, description) = if name.is_empty() || &**name == DEFAULT_NAME {
                (DEFAULT_NAME, DEFAULT_GROUP)
            } else {
                (&**name, &*config.desc)
            };
            let group = groups.number(name, description);
            groups.memberships[group as usize].members = Some(members);
        }
        groups.guess_statuses();
        Ok(groups)
    }

    fn number(&mut self, name: &'d str, description: &str) -> u32 {
        *self.by_name.entry(name).or_insert_with(|| {
            let (name, description) = (name.into(), description.into());
            self.memberships.push(Membership { name, description, ..Membership::default() });
            self.statuses.push(None);
            self.memberships.len() as u32 - 1
        })
    }

    /// Only an entry ties a group's name to its `pg_id`. But both count up as groups are made, so
    /// where there are as many of one as of the other, they are in the same order.
    fn guess_statuses(&mut self) {
        let names = self.memberships.iter().enumerate();
        let names = names.map(|(index, group)| Some((group.name.parse::<u32>().ok()?, index)));
        let ids = self.dump.pg_status.iter();
        let ids = ids.map(|(id, status)| Some((id.parse::<u32>().ok()?, *status)));
        let names: Option<Vec<_>> = names.collect();
        let ids: Option<Vec<_>> = ids.collect();
        let Some((mut names, mut ids)) = names.zip(ids).filter(|(a, b)| a.len() == b.len()) else {
            return;
        };
        names.sort_unstable();
        ids.sort_by_key(|&(id, _)| id);
        for ((_, index), (_, status)) in names.into_iter().zip(ids) {
            self.statuses[index] = Some(status);
        }
    }

    /// Takes what `entry` tells of its group, and gives the group's number.
    pub fn note(&mut self, entry: &'d Entry<'_>, function: Function) -> Result<u32, Unread> {
        let (name, description) = &entry.process_group;
        let number = self.number(name, description);
        let group = &mut self.memberships[number as usize];
        if group.collectives == 0 && group.transfer_posts == 0 {
            let status = self.dump.pg_status.get(entry.pg_id.to_string().as_str());
            self.statuses[number as usize] = status.copied();
        }
        group.collectives = group.collectives.max(entry.collective_seq_id);
        group.transfer_posts = group.transfer_posts.max(entry.p2p_seq_id);
        if let Function::Transfer { own, .. } = function
            && *group.own_rank.get_or_insert(own) != own
        {
            return Err(Unread::damaged("it has two ranks in one group"));
        }
        Ok(number)
    }

    pub fn finish(mut self, runs: &[Run<'_, '_>], history: &History) -> Vec<Membership> {
        let status_number = |run: &Run<'_, '_>| {
            if history.recorder.is_hook() { run.last().op_id } else { run.counts().0 }
        };
        let last_seqs: FxHashMap<_, _> =
            runs.iter().map(|run| (run.group, status_number(run))).collect();
        for ((number, group), status) in (0..).zip(&mut self.memberships).zip(self.statuses) {
            // Gloo's status counts in another way than its entries do.
            let status = status.filter(|_| history.recorder != Recorder::Gloo);
            group.last_enqueued = status.and_then(|s| s.last_enqueued_collective.try_into().ok());
            group.is_counted = match last_seqs.get(&number) {
                Some(&seq) => !history.is_filtered || group.last_enqueued == Some(seq),
                None => {
                    !history.is_filtered && !history.is_wrapped && group.last_enqueued.is_none()
                }
            };
        }
        self.memberships
    }
}
