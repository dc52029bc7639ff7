//! How a receiver pulls a rendezvous message: in chunks through a staging buffer, or, if it is
//! long enough to be worth registering, directly from the sender's pages.

use p2pfuzz::schedule::{Dtype, Rank};

use super::Buffer;
use crate::bugs::Bug;

/// Longer messages are read directly.
pub const DIRECT_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 16 << 10;
/// How many registrations are kept, unless more are in use.
const CACHED: usize = 4;
/// How many memory regions the adapter has besides those of the cache.
const SPARE_REGIONS: usize = 12;
/// How many of its peers' registrations a rank keeps mapped.
const MAPPED: usize = 4;
/// What a copy kernel stores at once.
const VECTOR_BYTES: usize = 16;
const RANKS_PER_HOST: Rank = 2;

#[derive(Default)]
pub struct Staging {
    /// They grow on demand, up to a chunk.
    bytes: Vec<u8>,
    /// The destinations of the copy kernels that are launched, but haven't run.
    pending: Vec<(Buffer, Dtype)>,
}

impl Staging {
    /// Leaves the last chunk pending.
    pub fn copy(&mut self, remote: &Buffer, into: &Buffer, dtype: Dtype, bug: Option<Bug>) {
        let needed = remote.len.min(CHUNK_BYTES);
        if self.bytes.len() < needed
            && (self.bytes.is_empty() || bug != Some(Bug::StagingSizedOnce))
        {
            self.bytes.resize(needed, 0);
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
            let len = len.min(self.bytes.len());
            if at > 0 || bug != Some(Bug::StagedOverPendingCopy) {
                self.flush(bug);
            }
            self.bytes[..len].copy_from_slice(&pages[start + at..][..len]);
            let base =
                if at > 0 && bug == Some(Bug::LaterChunksOmitOffset) { 0 } else { into.start };
            self.pending.push((Buffer { start: base + at, len, ..into.clone() }, dtype));
        }
    }

    /// Waits for the pending copies. The library does so before it returns to its user.
    pub fn flush(&mut self, bug: Option<Bug>) {
        for (into, dtype) in self.pending.drain(..) {
            copy_kernel(dtype, &self.bytes[..into.len], &mut into.bytes(), bug);
            if bug == Some(Bug::TailStoresWholeVector) {
                let excess = into.len.next_multiple_of(VECTOR_BYTES) - into.len;
                into.pages.borrow_mut()[into.end()..]
                    .iter_mut()
                    .take(excess)
                    .for_each(|byte| *byte = 0);
            }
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
    leaked_regions: usize,
}

impl Registrations {
    /// The key of a registration that covers `buffer`.
    pub fn acquire(&mut self, buffer: &Buffer, bug: Option<Bug>) -> Result<u64, &'static str> {
        let covers = |pinned: &Buffer| {
            pinned.address == buffer.address
                && (pinned.start..pinned.end()).contains(&buffer.start)
                && (buffer.end() <= pinned.end() || bug == Some(Bug::CacheHitOmitsLength))
        };
        if let Some(hit) = self.cache.iter_mut().find(|entry| covers(&entry.pinned)) {
            if bug != Some(Bug::CacheHitNotCounted) {
                hit.users += 1;
            }
            return Ok(hit.key);
        }
        if self.leaked_regions >= SPARE_REGIONS {
            return Err("out of memory regions");
        }
        if bug == Some(Bug::OverlapReplacesRegistration) {
            self.cache.retain(|Registration { pinned, .. }| {
                pinned.address != buffer.address
                    || pinned.end() <= buffer.start
                    || buffer.end() <= pinned.start
            });
        }
        let may_go = |entry: &Registration| entry.users == 0 || bug == Some(Bug::EvictsWhileInUse);
        if self.cache.len() >= CACHED
            && let Some(oldest) = self.cache.iter().position(may_go)
        {
            self.cache.remove(oldest);
        }
        self.keys += 1;
        self.cache.push(Registration { key: self.keys, pinned: buffer.clone(), users: 1 });
        Ok(self.keys)
    }

    pub fn release(&mut self, key: u64) {
        if let Some(entry) = self.cache.iter_mut().find(|entry| entry.key == key) {
            entry.users = entry.users.saturating_sub(1);
        }
    }

    pub fn forget(&mut self, address: usize, bug: Option<Bug>) {
        let before = self.cache.len();
        if bug != Some(Bug::FreeKeepsRegistration) {
            self.cache.retain(|entry| entry.pinned.address != address);
        }
        if bug == Some(Bug::FreeForgetsNeighbour) {
            self.cache.retain(|entry| entry.pinned.address != address + 1);
        }
        if bug == Some(Bug::FreeLeaksRegion) {
            self.leaked_regions += before - self.cache.len();
        }
    }

    /// What `key` pins, and where `remote` starts in that.
    pub fn locate(
        &self,
        key: u64,
        remote: &Buffer,
        bug: Option<Bug>,
    ) -> Result<(Buffer, usize), &'static str> {
        let entry = self.cache.iter().find(|entry| entry.key == key).ok_or("invalid remote key")?;
        let offset = remote.start - entry.pinned.start;
        let offset = if bug == Some(Bug::CacheHitOmitsOffset) { 0 } else { offset };
        Ok((entry.pinned.clone(), offset))
    }
}

/// The registrations that a rank has mapped, each with its owner and key, the oldest first.
#[derive(Default)]
pub struct Mappings(Vec<(Rank, u64, Buffer)>);

impl Mappings {
    /// Maps `pinned`, unless it already is.
    pub fn open(&mut self, owner: Rank, key: u64, pinned: Buffer, bug: Option<Bug>) -> &Buffer {
        let is_hit = |entry: &(Rank, u64, Buffer)| {
            entry.1 == key && (entry.0 == owner || bug == Some(Bug::MappingOmitsOwner))
        };
        let index = self.0.iter().position(is_hit).unwrap_or_else(|| {
            if self.0.len() == MAPPED {
                self.0.remove(0);
            }
            self.0.push((owner, key, pinned));
            self.0.len() - 1
        });
        &self.0[index].2
    }
}

/// How many paths share a direct read between two ranks.
pub fn rails(from: Rank, to: Rank) -> usize {
    if from / RANKS_PER_HOST == to / RANKS_PER_HOST { 1 } else { 2 }
}

/// Fills `into` from `offset` of a mapping on, with a stripe for each rail from `first` on.
pub fn read(
    mapped: &Buffer,
    offset: usize,
    into: &mut [u8],
    dtype: Dtype,
    rails: usize,
    first: usize,
    bug: Option<Bug>,
) -> Result<(), &'static str> {
    let (mapped, size) = (mapped.bytes(), dtype.size() as usize);
    let from = mapped.get(offset..offset + into.len()).ok_or("remote access error")?;
    let stripe = match bug {
        Some(Bug::RailsDropOddElement) => into.len() / size / rails * size,
        _ => into.len().div_ceil(size * rails) * size,
    };
    let stripes = into.chunks_mut(stripe).zip(from.chunks(stripe));
    stripes.take(rails).for_each(|(into, from)| into.copy_from_slice(from));
    if bug == Some(Bug::StripesLandInRailOrder) {
        into.rotate_left((first * stripe).min(into.len()));
    }
    Ok(())
}
