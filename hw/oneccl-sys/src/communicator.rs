//! Communicators, and the ops that are posted on them.

use std::ops::Range;
use std::{mem, ptr};

use crate::raw::{Api, Handle};
use crate::{Context, Error, Memory, Stream};

/// The values of `ccl::datatype`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Datatype {
    Int8 = 0,
    Uint8 = 1,
    Int16 = 2,
    Int32 = 4,
    Int64 = 6,
    Float16 = 8,
    Float32 = 9,
    Float64 = 10,
    Bfloat16 = 11,
}

impl Datatype {
    fn size(self) -> usize {
        match self {
            Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Float32 => 4,
            Self::Int64 | Self::Float64 => 8,
        }
    }
}

/// The key-value store through which the members of one communicator meet.
pub struct Kvs {
    handle: Handle,
    address: [u8; Self::ADDRESS_BYTES],
}

/// A group of ranks that can send to each other.
pub struct Communicator {
    api: &'static Api,
    handle: Handle,
}

/// One send or receive.
pub struct Transfer<'a> {
    /// Whether it is a send.
    pub send: bool,
    /// Its buffer.
    pub memory: &'a Memory,
    /// Its part of the buffer.
    pub bytes: Range<usize>,
    /// The type of its elements.
    pub datatype: Datatype,
    /// The communicator's number for the other end.
    pub peer: u32,
}

/// Ops that were posted together. Dropped before it is waited for or detached, it leaks them.
pub struct Request {
    api: &'static Api,
    events: Vec<Handle>,
    in_use: Vec<Memory>,
}

impl Kvs {
    /// The length of an address.
    pub const ADDRESS_BYTES: usize = 256;

    /// What the other members need to join it.
    pub fn address(&self) -> [u8; Self::ADDRESS_BYTES] {
        self.address
    }
}

impl Context {
    /// Joins the store at `address`; or, without one, makes a store for others to join.
    pub fn kvs(self, address: Option<[u8; Kvs::ADDRESS_BYTES]>) -> Result<Kvs, Error> {
        let is_main = address.is_none();
        let mut kvs = Kvs { handle: ptr::null_mut(), address: address.unwrap_or([0; _]) };
        // SAFETY: the address has the length that the shim asserts.
        unsafe { self.api.kvs_create(is_main, &mut kvs.address, &mut kvs.handle) }.map(|()| kvs)
    }

    /// Makes a communicator, and waits until its other members have.
    pub fn communicator(self, size: u32, rank: u32, kvs: Kvs) -> Result<Communicator, Error> {
        let (api, mut handle) = (self.api, ptr::null_mut());
        // SAFETY: the context and the store live.
        unsafe {
            api.communicator_create(self.handle, size as _, rank as _, kvs.handle, &mut handle)
        }?;
        Ok(Communicator { api, handle })
    }
}

impl Communicator {
    /// Posts the transfers in order; if `grouped`, between `group_start` and `group_end`.
    pub fn transfer<'a>(
        &self,
        stream: &Stream,
        transfers: impl IntoIterator<Item = Transfer<'a>>,
        grouped: bool,
    ) -> Result<Request, Error> {
        // SAFETY: it takes no pointer.
        let group = |start| if grouped { unsafe { self.api.group(start) } } else { Ok(()) };
        let mut request = Request::new(self.api);
        group(true)?;
        for Transfer { send, memory, bytes, datatype, peer } in transfers {
            let (data, count) = (memory.address(&bytes), bytes.len() / datatype.size());
            let (datatype, peer) = (datatype as _, peer as _);
            // SAFETY: the bytes are within the memory, which the request keeps.
            request.add(Some(memory), |event| unsafe {
                self.api.transfer(
                    self.handle,
                    stream.handle,
                    send,
                    data,
                    count,
                    datatype,
                    peer,
                    event,
                )
            })?;
        }
        group(false).map(|()| request)
    }

    /// Posts an all-reduce of the `f32` at the start of `memory`.
    pub fn all_reduce(&self, stream: &Stream, memory: &Memory) -> Result<Request, Error> {
        let (mut request, data) = (Request::new(self.api), memory.address(&(0..size_of::<f32>())));
        // SAFETY: the bytes are within the memory, which the request keeps.
        let post =
            |event: &mut _| unsafe { self.api.all_reduce(self.handle, stream.handle, data, event) };
        request.add(Some(memory), post).map(|()| request)
    }

    /// Posts a barrier.
    pub fn barrier(&self, stream: &Stream) -> Result<Request, Error> {
        let mut request = Request::new(self.api);
        // SAFETY: the communicator and the stream live.
        let post = |event: &mut _| unsafe { self.api.barrier(self.handle, stream.handle, event) };
        request.add(None, post).map(|()| request)
    }
}

impl Request {
    fn new(api: &'static Api) -> Self {
        Self { api, events: Vec::new(), in_use: Vec::new() }
    }

    fn add(
        &mut self,
        memory: Option<&Memory>,
        post: impl FnOnce(&mut Handle) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.in_use.extend(memory.cloned());
        let mut event = ptr::null_mut();
        post(&mut event).map(|()| self.events.push(event))
    }

    /// Waits on each of its events, also if that has been done before.
    pub fn wait(&mut self) -> Result<(), Error> {
        // SAFETY: the events live.
        self.events.iter().try_for_each(|&event| unsafe { self.api.event_wait(event) })?;
        self.in_use.clear();
        Ok(())
    }

    /// Destroys its events unwaited, as torch does, and trusts `stream`, on which it was posted,
    /// to tell when the ops are done. oneCCL keeps to that on a GPU only.
    pub fn detach(mut self, stream: &mut Stream) {
        stream.in_use.append(&mut self.in_use);
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if !self.in_use.is_empty() {
            return mem::forget(mem::take(&mut self.in_use));
        }
        for &event in &self.events {
            // SAFETY: nothing else has this handle.
            let _ = unsafe { self.api.event_free(event) };
        }
    }
}
