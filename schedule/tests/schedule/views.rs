//! Every small view, against listing its elements one by one.

use std::collections::BTreeSet;

use p2pfuzz_schedule::{Dtype, Part, Plan, Ref, Schedule, Transfer, View};

const BUFFER_LEN: u64 = 20;
const DTYPE: Dtype = Dtype::F16;

fn small_views() -> impl Iterator<Item = View> {
    let dimensions = || (0..4).flat_map(|size| [0, 1, 2, 3, 4, 6].map(|stride| (size, stride)));
    let pairs = move || dimensions().flat_map(move |a| dimensions().map(move |b| [a, b]));
    dimensions().flat_map(move |first| {
        pairs().map(move |[second, third]| {
            let (shape, strides) = [first, second, third].into_iter().unzip();
            View { offset: 1, shape, strides }
        })
    })
}

/// In the order that torch iterates them.
fn elements(view: &View) -> Vec<u64> {
    view.shape.iter().zip(&view.strides).fold(vec![view.offset], |outer, (&size, stride)| {
        outer.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect()
    })
}

fn send_and_write(view: &View) -> Option<Plan> {
    let mut schedule = Schedule::new(1);
    let mut rank = schedule.rank(0);
    let buffer = rank.buf("a", DTYPE, BUFFER_LEN);
    let data = Ref { buffer, part: Part::View(Box::new(view.clone())) };
    rank.transfer(Transfer::send(data.clone(), 0)).write(data);
    Plan::lower(&schedule).ok()
}

#[test]
fn a_view_covers_exactly_its_elements() {
    for view in small_views() {
        let listed = elements(&view);
        let plan = send_and_write(&view);
        assert_eq!(plan.is_some(), listed.iter().all(|&index| index < BUFFER_LEN), "{view:?}");
        let Some(plan) = plan else { continue };

        let distinct: BTreeSet<u64> = listed.iter().copied().collect();
        let bytes =
            distinct.iter().flat_map(|index| index * DTYPE.size()..(index + 1) * DTYPE.size());
        assert!(plan.fills.iter().flat_map(|fill| fill.extent.range()).eq(bytes), "{view:?}");

        let op = plan.ops[0];
        let hull = distinct.last().map_or(0, |last| last + 1 - view.offset);
        assert_eq!((op.elements, op.extent.len), (listed.len() as u64, hull * DTYPE.size()));

        let contiguous = listed.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let dense = distinct.len() == listed.len() && hull == op.elements;
        let layout = op.layout.map(|layout| &plan[layout]);
        assert_eq!(layout.map(|layout| layout.dense), (!contiguous).then_some(dense), "{view:?}");
        if let Some(layout) = layout {
            assert!(!layout.shape.contains(&1), "{view:?}");
            assert!(layout.pieces.windows(2).all(|pair| pair[0].end < pair[1].start), "{view:?}");
        }
    }
}
