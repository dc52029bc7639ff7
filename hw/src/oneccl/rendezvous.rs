//! Making communicators. Their members meet through the supervisor's key-value store.

use hex::FromHex;
use oneccl_sys::{CApi, Communicator, Context, Error, Kvs, UniqueId};

use crate::protocol::Reply;
use crate::worker::Connection;

/// A device, and the API through which its communicators are made.
#[derive(Clone, Copy)]
pub(super) struct Rendezvous {
    pub context: Context,
    /// Without it, the C++ API.
    pub c_api: Option<&'static CApi>,
}

impl Rendezvous {
    /// Makes a communicator with the others who use `key`.
    pub fn meet(
        self,
        key: &str,
        size: u32,
        rank: u32,
        connection: &mut Connection,
    ) -> Result<Communicator, Error> {
        let Self { context, c_api } = self;
        match (c_api, rank) {
            (None, 0) => {
                let kvs = context.kvs(None)?;
                put(key, &kvs.address(), connection);
                context.communicator(size, rank, kvs)
            }
            (None, _) => {
                let address: [u8; Kvs::ADDRESS_BYTES] = get(key, connection);
                context.communicator(size, rank, context.kvs(Some(address))?)
            }
            (Some(c_api), 0) => {
                let id = c_api.unique_id()?;
                put(key, id.bytes(), connection);
                c_api.communicator(context, size, rank, id)
            }
            (Some(c_api), _) => {
                let id = UniqueId::from_bytes(get(key, connection));
                c_api.communicator(context, size, rank, id)
            }
        }
    }
}

fn put(key: &str, bytes: &[u8], connection: &Connection) {
    connection.send(&Reply::Put { key: key.into(), value: hex::encode(bytes) });
}

fn get<Bytes: FromHex>(key: &str, connection: &mut Connection) -> Bytes {
    Bytes::from_hex(connection.get(key)).ok().expect("rank 0 put as many bytes")
}
