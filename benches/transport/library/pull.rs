//! How a receiver pulls a rendezvous message: in chunks through a staging buffer, or, if it is
//! long enough to be worth registering, directly from the sender's pages.

use p2pfuzz::schedule::Dtype;

use super::Buffer;
use crate::bugs::Bug;

/// Longer messages are read directly.
pub const DIRECT_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 16 << 10;
/// How many registrations are kept, unless more are in use.
const CACHED: usize = 4;

/// It grows on demand, up to a chunk.
#[derive(Default)]
pub struct Staging(Vec<u8>);

impl Staging {
    pub fn copy(&mut self, remote: &Buffer, into: &mut [u8], dtype: Dtype, bug: Option<Bug>) {
        let needed = remote.len.min(CHUNK_BYTES);
        if self.0.len() < needed && (self.0.is_empty() || bug != Some(Bug::StagingSizedOnce)) {
            self.0.resize(needed, 0);
        }
        let pages = remote.pages.borrow();
        let start =
            if bug == Some(Bug::SourceRoundedDown) { remote.start & !15 } else { remote.start };
        for at in (0..remote.len).step_by(CHUNK_BYTES) {
            let len = match remote.len - at {
                rest if rest > CHUNK_BYTES => CHUNK_BYTES,
                _ if bug == Some(Bug::LastChunkIsRemainder) => remote.len % CHUNK_BYTES,
                rest => rest,
            };
            let len = len.min(self.0.len());
            let chunk = &mut self.0[..len];
            chunk.copy_from_slice(&pages[start + at..][..len]);
            copy_kernel(dtype, chunk, &mut into[at..][..len], bug);
        }
    }
}

/// Moves whole elements, as a kernel for their dtype would.
fn copy_kernel(dtype: Dtype, from: &[u8], into: &mut [u8], bug: Option<Bug>) {
    let len = from.len() - from.len() % dtype.size() as usize;
    into[..len].copy_from_slice(&from[..len]);
    if bug == Some(Bug::KernelDropsSignOfZero) && dtype == Dtype::F32 {
        let elements = into.as_chunks_mut().0.iter_mut();
        elements.filter(|bytes| f32::from_le_bytes(**bytes) == 0.0).for_each(|zero| zero.fill(0));
    }
}

/// Pins the pages of a buffer, so that peers who have the key can read them.
struct Registration {
    key: u64,
    pinned: Buffer,
    users: usize,
}

/// A rank's cache of registrations, the oldest first.
#[derive(Default)]
pub struct Registrations {
    cache: Vec<Registration>,
    keys: u64,
}

impl Registrations {
    /// The key of a registration that covers `buffer`.
    pub fn acquire(&mut self, buffer: &Buffer, bug: Option<Bug>) -> u64 {
        let covers = |pinned: &Buffer| {
            pinned.address == buffer.address
                && (pinned.start..pinned.end()).contains(&buffer.start)
                && (buffer.end() <= pinned.end() || bug == Some(Bug::CacheHitOmitsLength))
        };
        if let Some(hit) = self.cache.iter_mut().find(|entry| covers(&entry.pinned)) {
            hit.users += 1;
            return hit.key;
        }
        let may_go = |entry: &Registration| entry.users == 0 || bug == Some(Bug::EvictsWhileInUse);
        if self.cache.len() >= CACHED
            && let Some(oldest) = self.cache.iter().position(may_go)
        {
            self.cache.remove(oldest);
        }
        self.keys += 1;
        self.cache.push(Registration { key: self.keys, pinned: buffer.clone(), users: 1 });
        self.keys
    }

    pub fn release(&mut self, key: u64) {
        self.cache.iter_mut().filter(|entry| entry.key == key).for_each(|entry| entry.users -= 1);
    }

    pub fn forget(&mut self, address: usize, bug: Option<Bug>) {
        if bug != Some(Bug::FreeKeepsRegistration) {
            self.cache.retain(|entry| entry.pinned.address != address);
        }
    }

    pub fn read(
        &self,
        key: u64,
        remote: &Buffer,
        into: &mut [u8],
        bug: Option<Bug>,
    ) -> Result<(), &'static str> {
        let entry = self.cache.iter().find(|entry| entry.key == key).ok_or("invalid remote key")?;
        let offset = remote.start - entry.pinned.start;
        let offset = if bug == Some(Bug::CacheHitOmitsOffset) { 0 } else { offset };
        let pinned = entry.pinned.bytes();
        into.copy_from_slice(pinned.get(offset..offset + remote.len).ok_or("remote access error")?);
        Ok(())
    }
}
