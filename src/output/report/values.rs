//! What a wrong read should have held and what it held, in its buffer's dtype.

use p2pfuzz_schedule::{Dtype, Invalid, Plan, Schedule};
use p2pfuzz_sim::Profile;
use p2pfuzz_sim::predict::predict;

use crate::fuzz::compare::Failure;
use crate::words::{count, decimal, thousands};

const ROWS_MAX: usize = 6;

/// The elements of a read, from the first wrong one on.
pub(crate) struct Values {
    /// Which read it is, and how much of it is wrong.
    pub heading: String,
    pub rows: Vec<Row>,
}

pub(crate) struct Row {
    /// Counted from the start of the buffer.
    pub element: u64,
    pub expected: String,
    pub actual: String,
    pub is_wrong: bool,
}

impl Values {
    /// None for a failure that isn't wrong data.
    pub fn of(
        schedule: &Schedule,
        profile: &Profile,
        failure: &Failure,
    ) -> Result<Option<Self>, Invalid> {
        let Some(diff) = failure.diff.and_then(|index| failure.observation.diffs.get(index)) else {
            return Ok(None);
        };
        let mut plan = Plan::lower(schedule)?;
        predict(&mut plan, profile)?;
        plan.renumber_writes(failure.first_write);
        let Some(extent) = plan.reads.get(diff.read.index()).map(|read| read.extent) else {
            return Ok(None);
        };
        let (slot, start) = (plan[extent.slot], diff.sample_offset().min(extent.len));
        let mut expected = diff.sample.clone();
        plan.expected(diff.read).correct(start, &mut expected);
        let size = slot.dtype.size();
        let pairs =
            expected.chunks_exact(size as usize).zip(diff.sample.chunks_exact(size as usize));
        let rows =
            pairs.zip((extent.offset + start) / size..).map(|((expected, actual), element)| Row {
                element,
                expected: value(slot.dtype, expected),
                actual: value(slot.dtype, actual),
                is_wrong: expected != actual,
            });
        let heading = format!(
            "rank {}, {} ({}): {} of {} wrong",
            slot.rank,
            schedule.names.buffer(slot.name),
            slot.dtype,
            thousands(diff.wrong_bytes),
            count(extent.len, "byte"),
        );
        Ok(Some(Self {
            heading,
            rows: rows.skip_while(|row| !row.is_wrong).take(ROWS_MAX).collect(),
        }))
    }

    /// The rows, under a line of column names.
    pub fn table(&self) -> Vec<[String; 3]> {
        let rows =
            self.rows.iter().map(|r| [r.element.to_string(), r.expected.clone(), r.actual.clone()]);
        [["element", "expected", "actual"].map(String::from)].into_iter().chain(rows).collect()
    }

    /// The heading and the table, aligned with spaces.
    pub fn text(&self) -> String {
        let table = self.table();
        let [first, second] =
            [0, 1].map(|at| table.iter().map(|row| row[at].len()).fold(0, usize::max));
        let rows = table.iter().map(|[a, b, c]| format!("\n{a:>first$}  {b:second$}  {c}"));
        super::escape::line(&self.heading) + &rows.collect::<String>()
    }
}

/// A float comes with its bits, since NaNs and near neighbours would look alike without them.
fn value(dtype: Dtype, bytes: &[u8]) -> String {
    if dtype.is_float() {
        let bits: Vec<_> = bytes.iter().rev().copied().collect();
        format!("{} (0x{})", decimal(dtype, bytes), hex::encode(bits))
    } else if dtype.is_integer() {
        decimal(dtype, bytes)
    } else {
        format!("bytes {}", hex::encode(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_read_in_their_dtype() {
        assert_eq!(value(Dtype::U8, &[0xFE]), "254");
        assert_eq!(value(Dtype::I8, &[0xFE]), "-2");
        assert_eq!(value(Dtype::I32, &[0, 1, 0, 0]), "256");
        assert_eq!(value(Dtype::F16, &[0x00, 0x3C]), "1.0 (0x3c00)");
        assert_eq!(value(Dtype::Bf16, &[0xC0, 0xBF]), "-1.5 (0xbfc0)");
        assert_eq!(value(Dtype::F32, &[1, 0, 0x80, 0x7F]), "NaN (0x7f800001)");
        assert_eq!(value(Dtype::C128, &[0xAB; 16]), format!("bytes {}", "ab".repeat(16)));
        assert_eq!(value(Dtype::F64, &[0; 8]), "0.0 (0x0000000000000000)");
    }
}
