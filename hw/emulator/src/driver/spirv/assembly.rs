//! Decoding inline vISA, the assembly of Intel's GPUs: loads, stores, moves between lanes, fences
//! and split barriers. There is no cache, so what an instruction says about caching is ignored.

use super::Id;
use super::decode::{Decoder, Value};
use super::module::Assembly;
use super::program::{Access, Action, Register};

/// A register of the GPU has 64 bytes. So with this many lanes, row `r` of a vector of 32-bit
/// numbers is its component `r`, and the columns are the lanes.
const COLUMNS: usize = 16;

impl Decoder<'_> {
    /// Gives the result, which is of the type `of`.
    pub fn assembly(
        &mut self,
        snippet: &Assembly,
        of: Id,
        arguments: &[Id],
    ) -> Option<Vec<Register>> {
        // The text calls these `$0`, `$1` and so on. The result comes first, if there is one.
        let mut operands = Vec::new();
        let mut arguments = arguments.iter();
        let constraints = snippet.constraints.split(',');
        for constraint in
            constraints.filter(|constraint| !constraint.is_empty() && !constraint.starts_with('~'))
        {
            if constraint.starts_with('=') {
                operands.push(Value {
                    of,
                    registers: vec![self.constant(0); self.module.fields(of)?.len()],
                });
                continue;
            }
            let argument = self.value(*arguments.next()?)?;
            // A number says that the result starts as this argument.
            if let Ok(result) = constraint.parse::<usize>() {
                operands.get_mut(result)?.registers.clone_from(&argument.registers);
            }
            operands.push(argument);
        }

        for line in snippet.text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            self.line(line, &mut operands)
                .or_else(|| self.refuse(format!("the GPU assembly `{line}`")))?;
        }
        let result = operands.into_iter().next().filter(|_| snippet.constraints.starts_with('='));
        Some(result.map(|value| value.registers).unwrap_or_default())
    }

    fn line(&mut self, line: &str, operands: &mut [Value]) -> Option<()> {
        let words = line.split(|c: char| c.is_whitespace() || "()[]<>,;:".contains(c));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let number = |word: &str| word.trim_start_matches('$').parse::<usize>().ok();
        let operand = |word: &str| operands.get(number(word)?).cloned();

        match words[..] {
            ["sbarrier.signal"] => _ = self.emit(Action::Signal, 0, []),
            ["sbarrier.wait"] => _ = self.emit(Action::Wait, 0, []),
            [name] if name.starts_with("lsc_fence.") => _ = self.emit(Action::Fence, 0, []),
            [name, "M1", lanes, data, shape, "flat", address, "a64"]
                if name.starts_with("lsc_load.ugm") =>
            {
                let access = self.access(shape, &operand(data)?, number(lanes)?)?;
                let (count, address) = (access.fields.len(), operand(address)?.registers);
                let loaded = self.emit(Action::Load(access), count, address);
                operands[number(data)?].registers[..count].copy_from_slice(&loaded);
            }
            [name, "M1", lanes, "flat", address, "a64", data, shape]
                if name.starts_with("lsc_store.ugm") =>
            {
                let data = operand(data)?;
                let access = self.access(shape, &data, number(lanes)?)?;
                let all =
                    [&operand(address)?.registers, &data.registers[..access.fields.len()]].concat();
                self.emit(Action::Store(access), 0, all);
            }
            [
                "mov",
                "M1",
                "1",
                to,
                row,
                column,
                "1",
                from,
                from_row,
                from_column,
                "0",
                "1",
                "0",
            ] if self.program.lane_count == COLUMNS => {
                let (old, to_lane) = self.cell(&operand(to)?, number(row)?, number(column)?)?;
                let (source, from_lane) =
                    self.cell(&operand(from)?, number(from_row)?, number(from_column)?)?;
                let new =
                    self.emit(Action::MoveLane { to: to_lane, from: from_lane }, 1, [old, source]);
                operands[number(to)?].registers[number(row)?] = new[0];
            }
            _ => return None,
        }
        Some(())
    }

    /// The components of `data` that a load or a store moves. `d32x2` is the first two, of 32 bits.
    fn access(&self, shape: &str, data: &Value, lane_limit: usize) -> Option<Access> {
        let (bits, count) = shape.split_once('x').unwrap_or((shape, "1"));
        let size = [("d32", 4), ("d64", 8)].iter().find(|&&(name, _)| name == bits)?.1;
        let fields = self.module.fields(data.of)?.get(..count.parse().ok()?)?.to_vec();
        // With fewer lanes than the sub-group has, a second component would lie in the first's row.
        let fits = lane_limit == self.program.lane_count || fields.len() == 1;
        let fits = fits && fields.iter().all(|field| field.size == size);
        fits.then_some(Access { fields, is_volatile: true, lane_limit })
    }

    /// The register and the lane that a row and a column of `value` stand for.
    fn cell(&self, value: &Value, row: usize, column: usize) -> Option<(Register, usize)> {
        let is_32_bits = self.module.fields(value.of)?.get(row)?.size == 4;
        (is_32_bits && column < COLUMNS).then(|| (value.registers[row], column))
    }
}
