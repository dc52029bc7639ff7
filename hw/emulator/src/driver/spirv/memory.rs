//! Memory, as a kernel reaches it.
//!
//! A GPU moves a cache line at once, so a program may put a flag into the same line as its data.
//! A CPU can't. Instead a sub-group stores its numbers in rising order and loads them in falling
//! order: a load that sees one number of a store also sees all those before it.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::module::number_of;
use crate::driver::allocation::Span;
use crate::driver::device::Device;

/// The allocations that a launch has touched, each with the application's address of it.
pub(super) struct Memory {
    device: &'static Device,
    known: Vec<(usize, Span)>,
}

/// Bytes that stay mapped while the launch lasts.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    start: *mut u8,
    len: usize,
    /// Whether they are a work item's own.
    pub is_private: bool,
}

impl Memory {
    pub fn new(device: &'static Device) -> Self {
        Self { device, known: Vec::new() }
    }

    /// The bytes at `address`, in `frames` or in an allocation. Anywhere else is a page fault.
    #[inline]
    pub fn find(&mut self, frames: &mut [u8], address: u64, len: usize) -> Bytes {
        let within = |start: usize, size: usize| {
            let offset = (address as usize).wrapping_sub(start);
            (offset <= size && len <= size - offset).then_some(offset)
        };
        if let Some(offset) = within(frames.as_ptr().addr(), frames.len()) {
            return Bytes { start: frames[offset..].as_mut_ptr(), len, is_private: true };
        }
        loop {
            for (start, span) in &self.known {
                if let Some(offset) = within(*start, span.len) {
                    return Bytes {
                        start: span.pointer().wrapping_add(offset),
                        len,
                        is_private: false,
                    };
                }
            }
            self.known.push(Span::allocation_around(self.device, address as usize, len));
        }
    }
}

impl Bytes {
    /// A pointer to `size` of them, and whether it is a multiple of that.
    #[inline]
    fn at(self, offset: usize, size: usize) -> (*mut u8, bool) {
        assert!(offset + size <= self.len);
        let pointer = self.start.wrapping_add(offset);
        (pointer, pointer.addr() & (size - 1) == 0)
    }

    /// The number at `offset`, of 1, 2, 4 or 8 bytes.
    #[inline]
    pub fn load(self, offset: usize, size: usize) -> u64 {
        let (at, is_aligned) = self.at(offset, size);
        // SAFETY: the bytes are mapped, and an atomic is aligned. Races are the application's.
        unsafe {
            match (size, is_aligned) {
                (1, _) => AtomicU8::from_ptr(at).load(Acquire).into(),
                (2, true) => AtomicU16::from_ptr(at.cast()).load(Acquire).into(),
                (4, true) => AtomicU32::from_ptr(at.cast()).load(Acquire).into(),
                (8, true) => AtomicU64::from_ptr(at.cast()).load(Acquire),
                _ => number_of(&*ptr::slice_from_raw_parts(at, size)),
            }
        }
    }

    #[inline]
    pub fn store(self, offset: usize, size: usize, number: u64) {
        let (at, is_aligned) = self.at(offset, size);
        // SAFETY: as in `load`.
        unsafe {
            match (size, is_aligned) {
                (1, _) => AtomicU8::from_ptr(at).store(number as u8, Release),
                (2, true) => AtomicU16::from_ptr(at.cast()).store(number as u16, Release),
                (4, true) => AtomicU32::from_ptr(at.cast()).store(number as u32, Release),
                (8, true) => AtomicU64::from_ptr(at.cast()).store(number, Release),
                _ => at.copy_from(number.to_le_bytes().as_ptr(), size.min(8)),
            }
        }
    }

    /// Adds to the number that they hold, and gives the old one. It is atomic if it is aligned.
    pub fn add(self, number: u64) -> u64 {
        match (self.len, self.at(0, self.len)) {
            (4, (at, true)) => {
                // SAFETY: as in `load`.
                unsafe { AtomicU32::from_ptr(at.cast()) }.fetch_add(number as u32, SeqCst).into()
            }
            // SAFETY: as in `load`.
            (8, (at, true)) => unsafe { AtomicU64::from_ptr(at.cast()) }.fetch_add(number, SeqCst),
            (size, _) => {
                let old = self.load(0, size);
                self.store(0, size, old.wrapping_add(number));
                old
            }
        }
    }

    pub fn copy_from(self, source: Self) {
        // SAFETY: both are mapped for at least this length.
        unsafe { self.start.copy_from(source.start, self.len.min(source.len)) };
    }
}
