//! What a read must hold.

use std::ops::{Deref, Range};

use super::{CHUNK_BYTES, Formulas, Run, Write};

/// Runs that are laid end to end, and the formulas of their writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Expected<'a> {
    pub runs: &'a [Run],
    pub formulas: &'a Formulas,
}

impl<'a, Runs: AsRef<[Run]> + ?Sized> From<&'a Runs> for Expected<'a> {
    fn from(runs: &'a Runs) -> Self {
        Self { runs: runs.as_ref(), formulas: Formulas::NONE }
    }
}

impl Deref for Expected<'_> {
    type Target = [Run];

    fn deref(&self) -> &[Run] {
        self.runs
    }
}

impl<'a> Expected<'a> {
    /// The parts of its runs that fall in `range`, each with its distance from the range's start.
    pub fn within(self, range: Range<u64>) -> impl Iterator<Item = (u64, Run)> + 'a {
        let mut end = 0;
        self.runs.iter().filter_map(move |run| {
            let start = end;
            end += run.len;
            let (from, to) = (range.start.max(start), range.end.min(end));
            (from < to).then(|| {
                let part = Run { offset: run.offset + (from - start), len: to - from, ..*run };
                (from - range.start, part)
            })
        })
    }

    /// Puts right the `bytes` that were found from `offset` on. Those that may be anything stay.
    pub fn correct(self, offset: u64, bytes: &mut [u8]) {
        let parts = self.within(offset..offset + bytes.len() as u64);
        for (at, run) in parts.filter(|(_, run)| run.write != Write::UNKNOWN) {
            let part = &mut bytes[at as usize..][..run.len as usize];
            self.formulas.fill(run.write, run.offset, part);
        }
    }

    /// Hands `visit` each piece of `actual` that is wrong: its offset, what it should hold, and
    /// what it does.
    pub(crate) fn for_each_wrong_chunk(
        self,
        actual: &[u8],
        mut visit: impl FnMut(u64, &[u8], &[u8]),
    ) {
        let mut wanted = [0; CHUNK_BYTES];
        for (start, run) in self.within(0..u64::MAX).filter(|(_, run)| run.write != Write::UNKNOWN)
        {
            let is_random = self.formulas.get(run.write.id).is_none();
            let chunks = actual[start as usize..][..run.len as usize].chunks(CHUNK_BYTES);
            for (found, done) in chunks.zip((0..).step_by(CHUNK_BYTES)) {
                if is_random && run.write.is_plainly(run.offset + done, found) {
                    continue;
                }
                let wanted = &mut wanted[..found.len()];
                self.formulas.fill(run.write, run.offset + done, wanted);
                if wanted != found {
                    visit(start + done, wanted, found);
                }
            }
        }
    }
}

/// The bytes of `expected` that fall in `range`, with zeros for those that may be anything.
pub fn bytes_of<'a>(expected: impl Into<Expected<'a>>, range: Range<u64>) -> Vec<u8> {
    let expected = expected.into();
    let len = expected.within(range.clone()).map(|(_, run)| run.len).sum::<u64>();
    let mut bytes = vec![0; len as usize];
    expected.correct(range.start, &mut bytes);
    bytes
}
