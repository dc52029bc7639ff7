//! Follows one trace, event by event, and lists the statements that it amounts to.

mod calls;
mod posts;
mod waits;

use std::io::BufRead;
use std::path::{Path, PathBuf};

use p2pfuzz_schedule::{Action, GroupId, Names, OriginId, Origins, Rank, Ref, limits, printable};
use rustc_hash::FxHashMap;

use super::buffers::{Buffers, Unplaced};
use super::event::{Access, Event, Id, SiteId, Start, events};
use super::groups::{Declared, NewGroup};
use super::list::{Kind, List, Listed};
use super::notes::{Notes, callers, place};
use super::recording::Cut;

/// What the traces of one command have in common.
#[derive(Default)]
pub(super) struct Shared {
    pub names: Names,
    pub origins: Origins,
    /// The folder that the user's files are named from.
    base: PathBuf,
}

impl Shared {
    pub fn new(base: &Path) -> Self {
        Self { base: base.into(), ..Self::default() }
    }

    /// Callers go by their files' names alone, which keeps a stack short.
    fn origin(&mut self, file: &str, line: u32, callers: &[(String, u32)]) -> OriginId {
        let caller =
            callers.iter().take(limits::CALLERS).rev().fold(None, |caller, (file, line)| {
                Some(self.origins.intern(file.rsplit('/').next().unwrap_or(file), *line, caller))
            });
        let file = Path::new(file);
        let file = file.strip_prefix(&self.base).unwrap_or(file);
        self.origins.intern(&file.to_string_lossy(), line, caller)
    }
}

/// One rank's part in one world.
pub(super) struct Replayed {
    pub start: Start,
    pub listed: Listed,
    pub test: Option<String>,
    /// The groups that the statements count as declared.
    pub groups: Vec<Declared>,
    pub new_groups: Vec<NewGroup>,
    pub notes: Notes,
    pub cut: Option<Cut>,
}

struct Replay<'a> {
    shared: &'a mut Shared,
    rank: Rank,
    ranks: u32,
    test: Option<String>,
    notes: Notes,
    list: List,
    buffers: Buffers,
    sites: FxHashMap<SiteId, OriginId>,
    group_ids: FxHashMap<Id, GroupId>,
    groups: Vec<Declared>,
    new_groups: Vec<NewGroup>,
    /// By a group's name: the `new_group` that asked for Gloo.
    on_gloo: FxHashMap<String, SiteId>,
    handles: FxHashMap<Id, Handle>,
    open_batches: Vec<usize>,
    half_waited: Vec<waits::HalfWaited>,
    /// Pending posts that count as waited once anything uses their buffers, or else at the end.
    waited_unseen: Vec<usize>,
    /// Posts that count as waited at the end, if not before.
    kept: Vec<usize>,
    /// The post that torch refused, if the program has posted nothing since.
    refused: Option<Handle>,
    progress: Progress,
}

/// What a `Work` stands for: a whole post, or on Gloo and MPI one op of it.
#[derive(Clone, Copy)]
struct Handle {
    post: usize,
    op: Option<usize>,
}

/// How far the rank has got.
#[derive(Default)]
struct Progress {
    /// The line of its latest post, wait or sync.
    at: Option<OriginId>,
    blocked: bool,
    /// The group that it is making, and is a member of.
    creating: Option<Declared>,
    /// What a call raised, if the program has posted nothing since.
    error: Option<String>,
    /// Whether a wait has ever failed, after which the program no longer runs its usual course.
    derailed: bool,
    end: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Finished,
    Failed,
}

/// Nothing if the trace ends before it has said whose it is.
pub(super) fn replay(trace: impl BufRead, shared: &mut Shared) -> Option<Replayed> {
    let mut events = events(trace);
    let Ok(Event::Start(start)) = events.next()? else { return None };
    if start.rank >= start.ranks || start.ranks > limits::RANKS {
        return None;
    }
    let mut replay = Replay::new(start, shared);
    for event in events {
        match event {
            Ok(_) if replay.list.len() > limits::STATEMENTS / start.ranks as usize => {
                replay.note(None, "the rest of the trace is left out: it is too long");
                break;
            }
            Ok(event) => replay.follow(event),
            Err(cause) => {
                replay.note(None, &format!("the rest of the trace is unreadable: {cause}"));
                break;
            }
        }
    }
    Some(replay.finish(start))
}

impl<'a> Replay<'a> {
    fn new(start: Start, shared: &'a mut Shared) -> Self {
        Self {
            rank: start.rank,
            ranks: start.ranks,
            test: None,
            notes: Notes::default(),
            list: List::default(),
            shared,
            buffers: Buffers::new(start.ranks),
            sites: FxHashMap::default(),
            group_ids: FxHashMap::default(),
            groups: Vec::new(),
            new_groups: Vec::new(),
            on_gloo: FxHashMap::default(),
            handles: FxHashMap::default(),
            open_batches: Vec::new(),
            half_waited: Vec::new(),
            waited_unseen: Vec::new(),
            kept: Vec::new(),
            refused: None,
            progress: Progress::default(),
        }
    }

    fn follow(&mut self, event: Event) {
        match event {
            Event::Start(_) => {}
            Event::Test(test) => self.test = Some(test),
            Event::Site { site, file, line, callers } => {
                self.sites.insert(site, self.shared.origin(&file, line, &callers));
            }
            Event::Group { group, name, members, description } => {
                self.declare_group(group, Declared { description, ..Declared::new(name, members) });
            }
            Event::NewGroup { site, name, members } => self.new_group(site, name, members),
            Event::OnGloo { site, name } => {
                self.on_gloo.insert(name, site);
            }
            Event::Storage { storage, bytes } => self.buffers.declare(storage, bytes),
            Event::Free(storage) => self.buffers.free(storage, &mut self.list),
            Event::Op(op) => self.op(&op),
            Event::Batch { post, site } => self.open_batch(post, site),
            Event::Posted(post) => self.close_batch(post),
            Event::Call(call) => self.call(call),
            Event::Collective { post, site, group } => {
                self.collective(Kind::Collective, post, site, group);
            }
            Event::Barrier { post, site, group } => {
                self.collective(Kind::Barrier, post, site, group);
            }
            Event::Wait { post, site } => self.wait(post, site),
            Event::Sync(site) => {
                let origin = self.enter(site, true);
                self.list.push(Action::Sync, origin);
            }
            Event::Returned => {
                self.progress.blocked = false;
                self.progress.creating = None;
            }
            Event::Raised { post, error } => self.raised(post, error),
            Event::Source { post, rank } => self.resolve_source(post, rank),
            Event::WaitedUnseen(post) => self.wait_unseen(post),
            Event::WaitedByTorch(post) => self.waited_unseen.extend(self.post_of(post)),
            Event::Kept(post) => self.kept.extend(self.post_of(post)),
            Event::Drop { post, site } => self.drop(post, site),
            Event::Read(access) => self.access(Action::Read, &access),
            Event::Write(access) => self.access(Action::Write, &access),
            Event::Note { site, text } => self.note(self.origin(site), &text),
            Event::Finished => self.progress.end = Some(End::Finished),
            Event::Failed => self.progress.end = Some(End::Failed),
        }
    }

    fn origin(&self, site: SiteId) -> Option<OriginId> {
        self.sites.get(&site).copied()
    }

    fn post_of(&self, handle: Id) -> Option<usize> {
        self.handles.get(&handle).map(|handle| handle.post)
    }

    /// The program makes a call at `site`, in which it stays until told otherwise if it `blocks`.
    fn enter(&mut self, site: SiteId, blocks: bool) -> Option<OriginId> {
        self.progress.at = self.origin(site);
        self.progress.blocked = blocks;
        self.progress.creating = None;
        self.progress.at
    }

    fn note(&mut self, origin: Option<OriginId>, message: &str) {
        self.notes.add(self.rank, origin, &self.shared.origins, message);
    }

    fn access(&mut self, action: fn(Ref) -> Action, Access { site, region, exact }: &Access) {
        self.finish_waits_for(region);
        let origin = self.origin(*site);
        let listed = self.buffers.access(action, (region, *exact), origin, &mut self.list);
        if let Err(Unplaced) = listed {
            let message = "this uses some elements of a buffer in flight, and there is no telling \
                           which; the use is left out";
            self.note(origin, message);
        }
    }

    fn finish(mut self, start: Start) -> Replayed {
        let finished = self.progress.end == Some(End::Finished) && !self.progress.derailed;
        if finished {
            self.withdraw_refused();
        }
        self.end_posts();
        self.end_waits(finished);
        let mut closing = [&self.waited_unseen[..], &self.kept].concat();
        closing.sort_unstable();
        if !finished {
            self.end_new_group();
            closing = (0..self.list.posts.len()).collect();
        }
        closing.retain(|&post| self.list.posts[post].is_pending());
        let listed = self.list.finish(&closing);
        let Progress { at, blocked, error, end, .. } = self.progress;
        let cut = (!finished).then(|| Cut {
            rank: self.rank,
            at: at.map(|origin| place(origin, &self.shared.origins)),
            called_from: at.map(|at| callers(at, &self.shared.origins)).unwrap_or_default(),
            traced: true,
            blocked,
            failed: end.is_some(),
            error: error.map(|error| printable(&error).into()),
        });
        let Self { test, groups, new_groups, notes, .. } = self;
        Replayed { start, listed, test, groups, new_groups, notes, cut }
    }
}
