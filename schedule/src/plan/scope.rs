//! What the names of the rank being lowered mean at the moment.

use super::{PostId, SlotId};
use crate::{Invalid, Name, Names};

#[derive(Clone, Copy, Debug, Default)]
enum BufferState {
    #[default]
    Unknown,
    Live(SlotId),
    Freed,
}

#[derive(Clone, Copy, Debug, Default)]
enum HandleState {
    #[default]
    Unknown,
    Pending(PostId),
    Waited(PostId),
    Dropped,
}

#[derive(Clone, Copy, Debug, Default)]
struct Meaning {
    buffer: BufferState,
    handle: HandleState,
    is_group: bool,
}

#[derive(Debug, Default)]
pub(super) struct Scope {
    /// By [`Name::index`].
    meanings: Vec<Meaning>,
    /// The names in use. Only their entries are reset for the next rank, which keeps that cheap.
    given: Vec<Name>,
}

impl Scope {
    pub fn clear(&mut self) {
        for name in self.given.drain(..) {
            self.meanings[name.index()] = Meaning::default();
        }
    }

    fn meaning(&self, name: Name) -> Meaning {
        self.meanings.get(name.index()).copied().unwrap_or_default()
    }

    fn give(&mut self, name: Name) -> &mut Meaning {
        if self.meanings.len() <= name.index() {
            self.meanings.resize(name.index() + 1, Meaning::default());
        }
        self.given.push(name);
        &mut self.meanings[name.index()]
    }

    /// Only schedules built in Rust can fail here: the parser has checked the others.
    pub fn declare_group(&mut self, name: Name, names: &Names) -> Result<(), Invalid> {
        let is_world = name.number().is_none() && names.group(name) == "world";
        if std::mem::replace(&mut self.give(name).is_group, true) || is_world {
            return Err(Invalid::new(format!("group `{}` already exists", names.group(name))));
        }
        Ok(())
    }

    pub fn is_live(&self, name: Name, slot: SlotId) -> bool {
        matches!(self.meaning(name).buffer, BufferState::Live(live) if live == slot)
    }

    pub fn allocate(&mut self, name: Name, slot: SlotId, names: &Names) -> Result<(), Invalid> {
        if let BufferState::Live(_) = self.meaning(name).buffer {
            let name = names.buffer(name);
            return Err(Invalid::new(format!("buffer `{name}` already exists on this rank"))
                .help(format!("`free {name}` first, or pick another name")));
        }
        self.give(name).buffer = BufferState::Live(slot);
        Ok(())
    }

    #[inline(always)]
    pub fn slot(&self, name: Name, names: &Names) -> Result<SlotId, Invalid> {
        match self.meaning(name).buffer {
            BufferState::Live(slot) => Ok(slot),
            state => Err(not_live(&names.buffer(name), state)),
        }
    }

    pub fn free(&mut self, name: Name, names: &Names) -> Result<SlotId, Invalid> {
        let slot = self.slot(name, names)?;
        self.meanings[name.index()].buffer = BufferState::Freed;
        Ok(slot)
    }

    pub fn post(&mut self, name: Name, post: PostId, names: &Names) -> Result<(), Invalid> {
        if let HandleState::Pending(_) = self.meaning(name).handle {
            let name = names.handle(name);
            return Err(Invalid::new(format!("handle `{name}` is given again too early"))
                .help(format!("`wait {name}` or `drop {name}` first, or pick another name")));
        }
        self.give(name).handle = HandleState::Pending(post);
        Ok(())
    }

    pub fn wait(&mut self, name: Name, names: &Names) -> Result<PostId, Invalid> {
        let post = match self.meaning(name).handle {
            HandleState::Pending(post) | HandleState::Waited(post) => post,
            HandleState::Dropped => {
                let name = names.handle(name);
                return Err(Invalid::new(format!("handle `{name}` has been dropped")));
            }
            HandleState::Unknown => {
                let name = names.handle(name);
                return Err(Invalid::new(format!("unknown handle `{name}`"))
                    .help(format!("name a post of this rank first, as in `{name} = send ...`")));
            }
        };
        self.meanings[name.index()].handle = HandleState::Waited(post);
        Ok(post)
    }

    pub fn drop(&mut self, name: Name, names: &Names) -> Result<PostId, Invalid> {
        let post = self.wait(name, names)?;
        self.meanings[name.index()].handle = HandleState::Dropped;
        Ok(post)
    }
}

#[cold]
fn not_live(buffer: &str, state: BufferState) -> Invalid {
    match state {
        BufferState::Freed => Invalid::new(format!("buffer `{buffer}` has been freed")),
        _ => Invalid::new(format!("unknown buffer `{buffer}`"))
            .help("each rank declares its own buffers with `buf`, before using them"),
    }
}
