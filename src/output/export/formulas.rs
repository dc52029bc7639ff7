//! The tables in which a program looks up the operands and the results of its reductions.

use minijinja::{Value, context};
use p2pfuzz_schedule::payload::{Formula, Numbers, Reduced};
use p2pfuzz_schedule::{Dtype, Plan};

/// `operands` and `results`, for a template. Both are empty if nothing is reduced.
pub(super) fn tables(plan: &Plan) -> Value {
    let (mut operands, mut results) = (Vec::new(), Vec::new());
    for (id, formula) in &plan.formulas.0 {
        let dtype = type_of(formula.dtype());
        match *formula {
            Formula::Numbers(Numbers { seed, member, choices, first, step, .. }) => {
                operands.push(context! { id, dtype, seed, member, choices, first, step });
            }
            Formula::Reduced(Reduced { op, ref terms, .. }) => {
                let terms = terms.iter().map(|it| context! { seed => it.write, shift => it.shift });
                let terms = Value::from_iter(terms);
                results.push(context! { id, dtype, op => op.name(), terms });
            }
        }
    }
    context! { operands => Value::from_iter(operands), results => Value::from_iter(results) }
}

fn type_of(dtype: Dtype) -> Value {
    context! { size => dtype.size(), fraction_bits => dtype.fraction_bits().unwrap_or(0) }
}
