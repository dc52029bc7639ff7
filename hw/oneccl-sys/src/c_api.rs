//! oneCCL's C API, as `oneapi/ccl.h` declares it. It takes a SYCL queue and gives no events.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::collective::{Call, Kind};
use crate::kvs::Sockets;
use crate::raw::Handle;
use crate::{Communicator, Context, Datatype, Error, Install, Reduction};

const LIBRARY: &str = "lib/libccl.so.2";

/// An `onecclResult_t`.
type Status = c_int;
const SUCCESS: Status = 0;
const ALLOCATION_FAILURES: [Status; 2] = [9, 10];

/// What the members of a communicator share in order to meet.
#[derive(Clone)]
#[repr(C)]
pub struct UniqueId([u8; UniqueId::BYTES]);

impl UniqueId {
    /// Its length.
    pub const BYTES: usize = 4096;

    /// The id with these bytes.
    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }

    /// What to send to the other members.
    pub fn bytes(&self) -> &[u8; Self::BYTES] {
        &self.0
    }
}

macro_rules! functions {
    ($($field:ident = $symbol:literal: fn($($type:ty),*) -> $result:ty;)*) => {
        /// The C API of oneCCL 2021.17 and later, which torch calls from 2.14 on. It is for GPUs.
        pub struct CApi {
            $($field: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl CApi {
            /// # Safety
            /// `library` must be a `libccl.so.2` that is never unloaded.
            unsafe fn resolve(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the library, so these are its functions' types.
                unsafe { Ok(Self { $($field: *library.get($symbol)?,)* }) }
            }
        }
    };
}

type Data = *mut u8;

functions! {
    error_string = "onecclGetErrorString": fn(Status) -> *const c_char;
    last_error = "onecclGetLastError": fn(Handle) -> *const c_char;
    unique_id = "onecclGetUniqueId": fn(&mut UniqueId) -> Status;
    set_device = "onecclSetDevice": fn(u32) -> Status;
    init_rank = "onecclCommInitRank": fn(&mut Handle, usize, UniqueId, c_int) -> Status;
    group_start = "onecclGroupStart": fn() -> Status;
    group_end = "onecclGroupEnd": fn() -> Status;
    send = "onecclSend": fn(Data, usize, c_int, c_int, Handle, Handle) -> Status;
    recv = "onecclRecv": fn(Data, usize, c_int, c_int, Handle, Handle) -> Status;
    all_to_all = "onecclAllToAll": fn(Data, Data, usize, c_int, Handle, Handle) -> Status;
    all_gather = "onecclAllGather": fn(Data, Data, usize, c_int, Handle, Handle) -> Status;
    broadcast = "onecclBroadcast": fn(Data, Data, usize, c_int, c_int, Handle, Handle) -> Status;
    all_reduce = "onecclAllReduce": fn(Data, Data, usize, c_int, c_int, Handle, Handle) -> Status;
    reduce_scatter =
        "onecclReduceScatter": fn(Data, Data, usize, c_int, c_int, Handle, Handle) -> Status;
    reduce = "onecclReduce": fn(Data, Data, usize, c_int, c_int, c_int, Handle, Handle) -> Status;
}

impl CApi {
    /// Loads that of `install`, for good.
    pub fn load(install: &Install) -> Result<&'static Self, Error> {
        let path = install.root().join(LIBRARY);
        if !path.exists() {
            return Err(Error::Missing(format!(
                "oneCCL {} has no C API, which torch calls from 2.14 on; it came with 2021.17. \
                 Looked for {}",
                install.release(),
                path.display()
            )));
        }
        // SAFETY: it is the install's own libccl.so.2, and is never unloaded.
        let loaded = unsafe {
            Library::open(Some(&path), RTLD_NOW | RTLD_GLOBAL)
                .and_then(|library| Self::resolve(Box::leak(Box::new(library))))
        };
        let api = loaded.map_err(|cause| {
            let cause = std::error::Error::source(&cause).unwrap_or(&cause);
            Error::Missing(format!("cannot load {}: {cause}", path.display()))
        })?;
        Ok(Box::leak(Box::new(api)))
    }

    /// Makes the id of a new communicator. Its rank 0 does this.
    pub fn unique_id(&self) -> Result<UniqueId, Error> {
        let mut id = UniqueId([0; _]);
        let older_sockets = Sockets::now();
        // SAFETY: it writes one id.
        self.check(unsafe { (self.unique_id)(&mut id) })?;
        older_sockets.set_no_delay_on_newer();
        Ok(id)
    }

    /// Makes a communicator on the device of `context`, and waits until its other members have.
    pub fn communicator(
        &'static self,
        context: Context,
        size: u32,
        rank: u32,
        id: UniqueId,
    ) -> Result<Communicator, Error> {
        let (mut handle, size) = (ptr::null_mut(), size as usize);
        // SAFETY: it takes no pointer.
        self.check(unsafe { (self.set_device)(context.index) })?;
        // SAFETY: it writes one handle.
        self.check(unsafe { (self.init_rank)(&mut handle, size, id, rank as _) })?;
        Ok(Communicator { api: context.api, handle, size, c_api: Some(self) })
    }

    pub(crate) fn group(&self, start: bool) -> Result<(), Error> {
        let function = if start { self.group_start } else { self.group_end };
        // SAFETY: it takes no pointer.
        self.check(unsafe { function() })
    }

    /// # Safety
    /// The handles must be live, and `data` must hold `count` elements until the op is done.
    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn transfer(
        &self,
        communicator: Handle,
        queue: Handle,
        send: bool,
        data: Data,
        count: usize,
        datatype: Datatype,
        peer: u32,
    ) -> Result<(), Error> {
        let function = if send { self.send } else { self.recv };
        let datatype = datatype_code(datatype)?;
        // SAFETY: the caller keeps the contract.
        self.check(unsafe { function(data, count, datatype, peer as _, communicator, queue) })
    }

    /// # Safety
    /// The handles must be live, and so must the operands until the call is done.
    pub(crate) unsafe fn collective(
        &self,
        on: Handle,
        queue: Handle,
        call: &Call,
    ) -> Result<(), Error> {
        let Call { input, output, count, root, .. } = *call;
        let datatype = datatype_code(call.datatype)?;
        let op = reduction_code(call.reduction);
        // SAFETY: the caller keeps the contract.
        self.check(unsafe {
            match call.kind {
                Kind::AllToAll => (self.all_to_all)(input, output, count, datatype, on, queue),
                Kind::AllToAllV => return Err(lacks("an all-to-all with splits")),
                Kind::AllGather => (self.all_gather)(input, output, count, datatype, on, queue),
                Kind::Broadcast => {
                    (self.broadcast)(input, output, count, datatype, root, on, queue)
                }
                Kind::AllReduce => (self.all_reduce)(input, output, count, datatype, op, on, queue),
                Kind::ReduceScatter => {
                    (self.reduce_scatter)(input, output, count, datatype, op, on, queue)
                }
                Kind::Reduce => (self.reduce)(input, output, count, datatype, op, root, on, queue),
            }
        })
    }

    fn check(&self, status: Status) -> Result<(), Error> {
        if status == SUCCESS {
            return Ok(());
        }
        if ALLOCATION_FAILURES.contains(&status) {
            return Err(Error::OutOfMemory);
        }
        // SAFETY: each gives null or a string that lives until the next call.
        let texts = unsafe {
            [(self.error_string)(status), (self.last_error)(ptr::null_mut())]
                .map(|text| (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy()))
        };
        let texts: Vec<_> = texts.into_iter().flatten().filter(|text| !text.is_empty()).collect();
        Err(Error::Library(texts.join(": ").trim().into()))
    }
}

/// The `onecclDataType_t`, which isn't numbered as in the C++ API.
fn datatype_code(datatype: Datatype) -> Result<c_int, Error> {
    Ok(match datatype {
        Datatype::Int8 => 0,
        Datatype::Uint8 => 1,
        Datatype::Int16 => return Err(lacks("16-bit integers")),
        Datatype::Int32 => 2,
        Datatype::Int64 => 4,
        Datatype::Float16 => 6,
        Datatype::Float32 => 7,
        Datatype::Float64 => 8,
        Datatype::Bfloat16 => 9,
    })
}

/// The `onecclRedOp_t`.
fn reduction_code(reduction: Reduction) -> c_int {
    match reduction {
        Reduction::Sum => 0,
        Reduction::Product => 1,
        Reduction::Max => 2,
        Reduction::Min => 3,
        Reduction::Avg => 4,
    }
}

fn lacks(what: &str) -> Error {
    Error::Missing(format!("oneCCL's C API doesn't have {what}"))
}
