//! Puts the ranks' histories together.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use p2pfuzz_schedule::{Invalid, Rank};
use p2pfuzz_sim::Profile;
use rustc_hash::FxHashMap;

use super::history::{DEFAULT_GROUP, DEFAULT_NAME, Frame, History, Membership, Post, PostKind};
use super::meetings::{Attendance, Meeting};
use super::messages::Pairing;
use super::read::{self, Folder, Skipped};
use super::recorder::Recorder;
use crate::LoadError;

/// The Flight Recorder dumps of one job, with their ops matched across the ranks.
#[derive(Debug)]
pub struct Job {
    /// What messages call it: its folder.
    pub(crate) name: String,
    /// As in `nccl`. It is empty if no dump has an entry.
    pub(crate) library: String,
    pub(crate) recorder: Recorder,
    pub(crate) profile: &'static Profile,
    /// By global rank. A missing rank has none.
    pub(crate) histories: Vec<Option<History>>,
    /// Those of missing ranks come first.
    pub(crate) skipped: Vec<Skipped>,
    pub(crate) groups: Vec<Group>,
    pub(crate) meetings: Vec<Meeting>,
    pub(crate) pairing: Pairing,
    /// Every post read as finished. Those now open lack a peer, but may have been buffered.
    pub(crate) has_only_leftovers: bool,
}

#[derive(Debug)]
pub(crate) struct Group {
    pub name: String,
    pub description: String,
    /// Global ranks, in the group's order.
    pub members: Arc<[Rank]>,
    /// No dump lists the members, so they are the ranks that were seen to use it.
    pub is_inferred: bool,
    /// The members that have a dump, ascending.
    pub(super) attendance: Vec<Attendance>,
}

/// A post, as its rank and its index there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PostRef {
    pub rank: Rank,
    pub index: u32,
}

/// A group, and the ascending ranks of a two-rank communicator in it.
pub(crate) type Communicator = (u32, Option<[Rank; 2]>);

impl Job {
    /// Reads the dumps in `folder`.
    ///
    /// They name their backend, but don't say whether NCCL was set up eagerly. That is worked out
    /// from their ops, unless `profiles` has just one of NCCL's two.
    pub fn load(folder: &Path, profiles: &[&'static Profile]) -> Result<Self, LoadError> {
        let name = folder.display().to_string();
        match read::read_folder(folder) {
            Ok(dumps) => Self::new(name, dumps, profiles),
            Err(source) => Err(LoadError::Unreadable { name, source }),
        }
    }

    /// Reads dumps that are in memory: rank 0's, then rank 1's, and so on.
    pub fn parse<'a>(
        name: impl Into<String>,
        dumps: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Self, LoadError> {
        Self::new(name.into(), read::read_files(dumps), &[])
    }

    fn new(
        name: String,
        folder: Result<Folder, Invalid>,
        profiles: &[&'static Profile],
    ) -> Result<Self, LoadError> {
        let mut job = match folder.and_then(|folder| Self::assemble(&name, folder)) {
            Ok(job) => job,
            Err(invalid) => return Err(LoadError::Invalid { name, text: String::new(), invalid }),
        };
        let possible: &[_] = match &*job.library {
            "gloo" => &[Profile::GLOO],
            "xccl" => &[Profile::XCCL],
            "nccl-lazy" => &[Profile::NCCL],
            _ if job.recorder.is_hook() => &[Profile::NCCL_EAGER],
            _ => &[Profile::NCCL, Profile::NCCL_EAGER],
        };
        let chosen: Vec<_> = possible.iter().copied().filter(|p| profiles.contains(p)).collect();
        job.find_meetings();
        job.settle(if chosen.is_empty() { possible } else { &chosen });
        Ok(job)
    }

    fn assemble(
        name: &str,
        Folder { mut histories, mut skipped }: Folder,
    ) -> Result<Self, Invalid> {
        if histories.is_empty() {
            let example = skipped
                .first()
                .map_or(String::new(), |first| format!(": `{}` {}", first.file, first.reason));
            return Err(Invalid::new(format!("none of the dumps can be read{example}")));
        }
        let library = one_library(&histories)?;
        // A dump with few entries may not show that the hook wrote it.
        let with_entries = histories.values().filter(|(_, history)| !history.library.is_empty());
        let recorders = with_entries.map(|(_, history)| history.recorder);
        let recorder = recorders.max_by_key(|recorder| recorder.is_hook()).unwrap_or_default();
        let mut groups = number_groups(&mut histories);
        let listed = groups.iter().flat_map(|group| group.members.iter());
        let last = listed.chain(histories.keys()).max().copied().unwrap_or(0);
        let is_world_listed = groups.iter().any(|group| group.is_default() && !group.is_inferred);
        let last_lost =
            skipped.iter().filter_map(|file| file.rank).max().filter(|_| !is_world_listed);
        let size = last.max(last_lost.unwrap_or(0)) + 1;
        skipped.iter_mut().for_each(|file| file.rank = file.rank.filter(|&rank| rank < size));
        skipped.sort_by_key(|file| (file.rank.is_none(), file.rank));
        for group in groups.iter_mut().filter(|group| group.is_default() && group.is_inferred) {
            group.members = (0..size).collect();
        }
        let mut by_rank: Vec<_> = (0..size).map(|_| None).collect();
        for (rank, (file, mut history)) in histories {
            make_global(&mut history, rank, &groups).map_err(|how| {
                Invalid::new(format!("`{file}` is named for rank {rank}, but {how}"))
                    .help("keep one job's dumps in a folder, named for their global ranks from 0")
            })?;
            by_rank[rank as usize] = Some(history);
        }
        Ok(Self {
            name: name.into(),
            library,
            recorder,
            profile: Profile::NCCL,
            histories: by_rank,
            skipped,
            groups,
            meetings: Vec::new(),
            pairing: Pairing::default(),
            has_only_leftovers: false,
        })
    }

    pub(crate) fn history(&self, rank: Rank) -> Option<&History> {
        self.histories[rank as usize].as_ref()
    }

    /// The ranks that have a dump.
    pub(crate) fn present(&self) -> impl Iterator<Item = (Rank, &History)> {
        (0..).zip(&self.histories).filter_map(|(rank, history)| Some((rank, history.as_ref()?)))
    }

    pub(crate) fn ranks_where(&self, holds: impl Fn(&History) -> bool) -> Vec<Rank> {
        self.present().filter(|(_, history)| holds(history)).map(|(rank, _)| rank).collect()
    }

    pub(crate) fn missing(&self) -> Vec<Rank> {
        (0..self.histories.len() as Rank).filter(|&rank| self.history(rank).is_none()).collect()
    }

    pub(crate) fn posts(&self) -> impl Iterator<Item = (PostRef, &Post)> {
        self.present().flat_map(|(rank, history)| {
            (0..).zip(&history.posts).map(move |(index, post)| (PostRef { rank, index }, post))
        })
    }

    pub(crate) fn open_posts(&self) -> impl Iterator<Item = (PostRef, &Post)> {
        self.posts().filter(|(_, post)| post.is_open())
    }

    /// The history that `at` is in.
    pub(crate) fn owner(&self, at: PostRef) -> &History {
        self.history(at.rank).expect("a post is in a dump")
    }

    pub(crate) fn post(&self, at: PostRef) -> &Post {
        &self.owner(at).posts[at.index as usize]
    }

    pub(super) fn post_mut(&mut self, at: PostRef) -> &mut Post {
        let history = self.histories[at.rank as usize].as_mut().expect("a post is in a dump");
        &mut history.posts[at.index as usize]
    }

    /// The user's frames, the innermost first.
    pub(crate) fn stack(&self, at: PostRef) -> &[Frame] {
        &self.owner(at).stacks[self.post(at).stack as usize]
    }

    pub(crate) fn communicator(&self, at: PostRef) -> Communicator {
        let post = self.post(at);
        let has_own = post.kind == PostKind::Single && self.profile.pair_communicators;
        let pair = has_own.then(|| {
            let peer = self.owner(at).ops_of(post)[0].peer;
            [at.rank.min(peer), at.rank.max(peer)]
        });
        (post.group, pair)
    }
}

impl Group {
    pub fn is_default(&self) -> bool {
        self.description == DEFAULT_GROUP
    }
}

fn one_library(histories: &BTreeMap<Rank, (String, History)>) -> Result<String, Invalid> {
    let mut dumps = histories.values().filter(|(_, history)| !history.library.is_empty());
    let Some((file, History { library, .. })) = dumps.next() else { return Ok(String::new()) };
    match dumps.find(|(_, history)| history.library != *library) {
        None => Ok(library.clone()),
        Some((other_file, History { library: other, .. })) => {
            let message = format!("`{file}` is a dump of {library}, and `{other_file}` of {other}");
            Err(Invalid::new(message).help("keep each backend's dumps in a folder of its own"))
        }
    }
}

/// Groups that one call split off share a name, so it takes the members to tell them apart.
fn number_groups(histories: &mut BTreeMap<Rank, (String, History)>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut users: Vec<Vec<Rank>> = Vec::new();
    let mut numbers = FxHashMap::default();
    for (&rank, (_, history)) in histories {
        for Membership { name, description, members, group, .. } in &mut history.groups {
            // Equal lists are one allocation. Gloo lists the default group only in some dumps.
            let list = members.as_ref().filter(|_| name != DEFAULT_NAME).map(Arc::as_ptr);
            *group = *numbers.entry((name.clone(), list)).or_insert_with(|| {
                groups.push(Group {
                    name: name.clone(),
                    description: description.clone(),
                    members: Arc::default(),
                    is_inferred: true,
                    attendance: Vec::new(),
                });
                users.push(Vec::new());
                groups.len() as u32 - 1
            });
            let known = &mut groups[*group as usize];
            if let Some(members) = members.as_ref().filter(|_| known.is_inferred) {
                known.members = members.clone();
                known.is_inferred = false;
            }
            users[*group as usize].push(rank);
        }
    }
    for (group, users) in groups.iter_mut().zip(users).filter(|(group, _)| group.is_inferred) {
        group.members = users.into();
    }
    groups
}

/// Gives the posts the job's numbers for their groups, and the ops global ranks for their peers.
fn make_global(history: &mut History, rank: Rank, groups: &[Group]) -> Result<(), String> {
    for Membership { name, group, own_rank, members: listed, .. } in &history.groups {
        let members = &groups[*group as usize].members;
        if listed.as_ref().is_some_and(|listed| !Arc::ptr_eq(listed, members)) {
            return Err(format!("its group `{name}` has other members than the other dumps give"));
        }
        let is_member = match own_rank {
            Some(own_rank) => members.get(*own_rank as usize) == Some(&rank),
            None => members.contains(&rank),
        };
        if !is_member {
            return Err(format!("its place in group `{name}` is another rank's"));
        }
    }
    for post in &mut history.posts {
        let Membership { name, group, .. } = &history.groups[post.group as usize];
        post.group = *group;
        for op in &mut history.ops[post.ops.start as usize..post.ops.end as usize] {
            let peer = groups[*group as usize].members.get(op.peer as usize);
            op.peer = *peer.ok_or_else(|| format!("its group `{name}` has no rank {}", op.peer))?;
        }
    }
    Ok(())
}
