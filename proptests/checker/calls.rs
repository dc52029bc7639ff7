//! Random collectives with operands, on which the members mostly agree.

use p2pfuzz::schedule::CollectiveKind as Kind;
use proptest::prelude::*;
use proptest::sample::select;

#[derive(Clone, Debug)]
pub struct Call {
    kind: Kind,
    root: usize,
    /// For an all-to-all with splits: the elements from each member to each.
    splits: Option<[[usize; 3]; 3]>,
    members: [Member; 3],
}

#[derive(Clone, Debug)]
struct Member {
    /// Where in the shared buffer `s` its input and its output start. Else each has its own buffer.
    starts: [Option<usize>; 2],
    mistake: Option<Mistake>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mistake {
    Kind,
    Root,
    Op,
    Dtype,
    Size,
    Bare,
    List,
    Gaps,
}

pub fn call() -> impl Strategy<Value = Call> {
    use Mistake::{Bare, Dtype, Gaps, List, Op, Root, Size};
    let member = || {
        let start = || prop::option::weighted(0.35, 0..3_usize);
        let mistakes = vec![Mistake::Kind, Root, Op, Dtype, Size, Size, Bare, List, Gaps];
        ([start(), start()], prop::option::weighted(0.15, select(mistakes)))
            .prop_map(|(starts, mistake)| Member { starts, mistake })
    };
    let kind = prop_oneof![1 => Just(Kind::AllToAll), 3 => select(Kind::ALL)];
    let splits = prop::array::uniform3(prop::array::uniform3(0..2_usize));
    (kind, 0..3_usize, prop::option::of(splits), [member(), member(), member()])
        .prop_map(|(kind, root, splits, members)| Call { kind, root, splits, members })
}

impl Call {
    /// The `buf` statements and the call of rank `me`, in a group of ranks 0 to `members - 1`.
    /// `number` makes its buffers' names unique.
    pub fn text(&self, number: usize, me: usize, members: usize) -> (String, String) {
        let Member { starts, mistake } = self.members[me];
        let makes = |it| mistake == Some(it);
        if makes(Mistake::Bare) {
            return (String::new(), "collective".into());
        }
        let next_kind = Kind::ALL[(self.kind as usize + 1) % Kind::ALL.len()];
        let kind = if makes(Mistake::Kind) { next_kind } else { self.kind };
        let root = (self.root + usize::from(makes(Mistake::Root))) % members;
        let part = 1 + usize::from(makes(Mistake::Size));
        let whole = part * members;

        let mut options = String::new();
        let lengths = match (kind, self.splits) {
            (Kind::AllToAll, Some(splits)) => {
                let mut sending: Vec<_> = (0..members).map(|to| splits[me][to]).collect();
                let receiving: Vec<_> = (0..members).map(|from| splits[from][me]).collect();
                sending[root] += part - 1;
                for (option, splits) in [("sending", &sending), ("receiving", &receiving)] {
                    if splits.iter().any(|&split| split != splits[0]) {
                        let splits: Vec<_> = splits.iter().map(usize::to_string).collect();
                        options += &format!(" {option} {}", splits.join(","));
                    }
                }
                [Some(sending.iter().sum()), Some(receiving.iter().sum())]
            }
            (Kind::AllToAll, None) => [Some(whole), Some(whole)],
            (Kind::AllGather, _) => [Some(part), Some(whole)],
            (Kind::Gather, _) => [Some(part), (me == root).then_some(whole)],
            (Kind::ReduceScatter, _) => [Some(whole), Some(part)],
            (Kind::Scatter, _) => [(me == root).then_some(whole), Some(part)],
            _ => [Some(part + 1), None],
        };
        match kind {
            Kind::Broadcast | Kind::Scatter => options += &format!(" from {root}"),
            Kind::Reduce | Kind::Gather => options += &format!(" to {root}"),
            _ => {}
        }
        if kind.reduces() && makes(Mistake::Op) {
            options += " op max";
        }

        let mut buffers = String::new();
        let mut operands = Vec::new();
        for ((len, start), side) in lengths.into_iter().zip(starts).zip(["in", "out"]) {
            let Some(len) = len else { continue };
            let (name, start) = match start.filter(|_| !makes(Mistake::Dtype)) {
                Some(start) if !makes(Mistake::Gaps) => ("s".to_owned(), start),
                _ => {
                    let dtype = if makes(Mistake::Dtype) { "i32" } else { "f32" };
                    buffers += &format!("  buf {side}{number} {dtype}[8]\n");
                    (format!("{side}{number}"), 0)
                }
            };
            operands.push(match mistake {
                Some(Mistake::Gaps) => format!("{name}[shape={len} strides=2]"),
                Some(Mistake::List) if len > 1 => {
                    format!("{name}[{start}..{0}], {name}[{0}..{1}]", start + 1, start + len)
                }
                _ => format!("{name}[{start}..{}]", start + len),
            });
        }
        (buffers, format!("{kind} {}{options}", operands.join(" into ")))
    }
}
