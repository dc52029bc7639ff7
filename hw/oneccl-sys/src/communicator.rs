//! Communicators, and the ops that are posted on them.

use std::ops::Range;
use std::{mem, ptr};

use crate::raw::{Api, Handle};
use crate::{CApi, Collective, Error, Memory, Operand, Stream};

/// The values of `ccl::datatype`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
#[repr(C)]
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
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Int32 | Self::Float32 => 4,
            Self::Int64 | Self::Float64 => 8,
        }
    }
}

/// A group of ranks that can send to each other.
pub struct Communicator {
    pub(crate) api: &'static Api,
    pub(crate) handle: Handle,
    pub(crate) size: usize,
    /// The C API, if that made it. The handle is then that API's, and not the shim's.
    pub(crate) c_api: Option<&'static CApi>,
}

/// Where `group_start` and `group_end` go among transfers that are posted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// Nowhere.
    None,
    /// Around them all.
    Once,
    /// Around them all, and again around each.
    Nested,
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
    /// Copies and ops of the C API have no events. They are done when this stream is.
    stream: Option<Handle>,
    in_use: Vec<Memory>,
}

impl Communicator {
    /// Posts the transfers in order.
    pub fn post<'a>(
        &self,
        stream: &Stream,
        transfers: impl IntoIterator<Item = Transfer<'a>>,
        grouping: Grouping,
    ) -> Result<Request, Error> {
        let mut request = self.request_on(stream);
        self.in_group(grouping != Grouping::None, || {
            transfers.into_iter().try_for_each(|transfer| {
                let is_nested = grouping == Grouping::Nested;
                self.in_group(is_nested, || self.post_one(stream, transfer, &mut request))
            })
        })?;
        Ok(request)
    }

    fn in_group(
        &self,
        is_grouped: bool,
        post: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !is_grouped {
            return post();
        }
        let mark = |start| match self.c_api {
            Some(c_api) => c_api.group(start),
            // SAFETY: it takes no pointer.
            None => unsafe { self.api.group(start) },
        };
        mark(true)?;
        post()?;
        mark(false)
    }

    fn post_one(
        &self,
        stream: &Stream,
        transfer: Transfer,
        request: &mut Request,
    ) -> Result<(), Error> {
        let Transfer { send, memory, bytes, datatype, peer } = transfer;
        let data = memory.address(&bytes);
        let count = bytes.len() / datatype.size();
        request.in_use.push(memory.clone());
        if let Some(c_api) = self.c_api {
            let queue = stream.queue()?;
            // SAFETY: the bytes are within the memory, which the request keeps.
            return unsafe {
                c_api.transfer(self.handle, queue, send, data, count, datatype, peer)
            };
        }
        let (datatype, peer) = (datatype as _, peer as _);
        // SAFETY: as above.
        request.add(|event| unsafe {
            self.api.transfer(self.handle, stream.handle, send, data, count, datatype, peer, event)
        })
    }

    /// Posts a collective call on elements of `datatype`.
    ///
    /// # Panics
    /// If the lengths of its operands don't fit each other and the number of ranks.
    pub fn collective(
        &self,
        stream: &Stream,
        collective: &Collective,
        datatype: Datatype,
    ) -> Result<Request, Error> {
        let call = collective.call(datatype, self.size);
        let mut request = self.request_on(stream);
        request.in_use.extend(collective.operands().map(|operand| operand.memory.clone()));
        match self.c_api {
            // SAFETY: the call's lengths were checked, and the request keeps its memory.
            Some(c_api) => unsafe { c_api.collective(self.handle, stream.queue()?, &call) }?,
            // SAFETY: as above.
            None => request.add(|event| unsafe {
                self.api.collective(self.handle, stream.handle, &call, event)
            })?,
        }
        Ok(request)
    }

    /// Posts a barrier. The C API has none.
    pub fn barrier(&self, stream: &Stream) -> Result<Request, Error> {
        if self.c_api.is_some() {
            return Err(Error::Missing("oneCCL's C API has no barrier".into()));
        }
        let mut request = self.request_on(stream);
        // SAFETY: the communicator and the stream live.
        request.add(|event| unsafe { self.api.barrier(self.handle, stream.handle, event) })?;
        Ok(request)
    }

    fn request_on(&self, stream: &Stream) -> Request {
        let stream = self.c_api.map(|_| stream.handle);
        Request { api: self.api, events: Vec::new(), stream, in_use: Vec::new() }
    }
}

impl Request {
    fn add(&mut self, post: impl FnOnce(&mut Handle) -> Result<(), Error>) -> Result<(), Error> {
        let mut event = ptr::null_mut();
        post(&mut event)?;
        self.events.push(event);
        Ok(())
    }

    /// Queues a copy within the device on `stream`, on which it was posted, as one more of its ops.
    ///
    /// # Panics
    /// If the two differ in length.
    pub fn add_copy(&mut self, stream: &Stream, from: &Operand, to: &Operand) -> Result<(), Error> {
        assert_eq!(from.bytes.len(), to.bytes.len());
        let len = from.bytes.len();
        let [source, target] = [from, to].map(|it| it.memory.address(&it.bytes));
        if len == 0 || source == target {
            return Ok(());
        }
        self.in_use.extend([from.memory.clone(), to.memory.clone()]);
        self.stream = Some(stream.handle);
        // SAFETY: both ends are within their memory, which is kept until the stream is past them.
        unsafe { self.api.stream_copy(stream.handle, target, source, len) }
    }

    /// Waits on each of its events, also if that has been done before.
    pub fn wait(&mut self) -> Result<(), Error> {
        // SAFETY: the events live.
        self.events.iter().try_for_each(|&event| unsafe { self.api.event_wait(event) })?;
        if let Some(stream) = self.stream {
            // SAFETY: streams live as long as the process.
            unsafe { self.api.stream_synchronize(stream) }?;
        }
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
