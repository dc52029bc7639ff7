//! How the members of a communicator meet.

use std::collections::BTreeSet;
use std::os::fd::{BorrowedFd, RawFd};
use std::{fs, ptr};

use crate::raw::Handle;
use crate::{Communicator, Context, Error};

/// The key-value store through which the members of one communicator meet.
pub struct Kvs {
    handle: Handle,
    address: [u8; Self::ADDRESS_BYTES],
    older_sockets: Sockets,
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
        let mut address = address.unwrap_or([0; _]);
        let mut handle = ptr::null_mut();
        let older_sockets = Sockets::now();
        // SAFETY: the address has the length that the shim asserts.
        unsafe { self.api.kvs_create(is_main, &mut address, &mut handle) }?;
        older_sockets.set_no_delay_on_newer();
        Ok(Kvs { handle, address, older_sockets })
    }

    /// Makes a communicator, and waits until its other members have.
    pub fn communicator(self, size: u32, rank: u32, kvs: Kvs) -> Result<Communicator, Error> {
        // The store's thread may have accepted a connection since.
        kvs.older_sockets.set_no_delay_on_newer();
        let (api, mut handle) = (self.api, ptr::null_mut());
        // SAFETY: the context and the store live.
        unsafe {
            api.communicator_create(self.handle, size as _, rank as _, kvs.handle, &mut handle)
        }?;
        Ok(Communicator { api, handle, size: size as usize, c_api: None })
    }
}

/// The sockets that this process had at some moment.
pub(crate) struct Sockets(BTreeSet<RawFd>);

impl Sockets {
    pub fn now() -> Self {
        let socket = |entry: fs::DirEntry| {
            let is_socket = fs::read_link(entry.path()).ok()?.to_str()?.starts_with("socket:");
            entry.file_name().to_str()?.parse().ok().filter(|_| is_socket)
        };
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        Self(entries.filter_map(socket).collect())
    }

    /// The store writes twice before it reads, so Nagle's algorithm stalls it for 40 ms, several
    /// times for each communicator. No message of a schedule travels on its sockets.
    pub fn set_no_delay_on_newer(&self) {
        for &socket in Self::now().0.difference(&self.0) {
            // SAFETY: a store keeps its sockets open. On any other file the call merely fails.
            let socket = unsafe { BorrowedFd::borrow_raw(socket) };
            let _ = rustix::net::sockopt::set_tcp_nodelay(socket, true);
        }
    }
}
