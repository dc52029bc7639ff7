//! Lowers a collective with operands: checks it as torch would, and works out its messages.

use foldhash::{HashMap, HashSet};

use super::layout::Coverage;
use super::lower::{Lowerer, extent};
use super::{CollectiveCall, CollectiveId, Extent, Ids, Op, Operand, OperandId, Plan, PostKind};
use crate::{Collective, CollectiveKind as Kind, Direction, Invalid, Reduction, Ref, limits};

/// A call's inputs, or its outputs.
#[derive(Clone, Copy)]
struct Side {
    first: Operand,
    elements: u64,
    /// Whether it is one stretch of memory, so that its messages can be given their parts of it.
    is_contiguous: bool,
}

impl Lowerer<'_> {
    /// Adds `call` to the plan, with its operands and its messages.
    pub(super) fn collective(&mut self, call: &Collective) -> Result<CollectiveId, Invalid> {
        let group_rank = self.group_rank(call.group, self.rank, "poster")?;
        let root = call.root.map(|root| self.group_rank(call.group, root, "root")).transpose()?;
        let is_root = call.root == Some(self.rank);
        check_options(call)?;
        check_operands(call, is_root)?;

        let writes_input = match call.kind {
            Kind::AllReduce => call.outputs.is_empty(),
            Kind::Reduce => is_root && call.outputs.is_empty(),
            Kind::Broadcast => !is_root,
            _ => false,
        };
        let inputs = self.operands(&call.inputs, writes_input)?;
        let outputs = self.operands(&call.outputs, true)?;
        let mut dtypes = (inputs.iter().chain(outputs))
            .map(|operand| self.plan[self.plan[operand].extent.slot].dtype);
        let dtype = dtypes.next().expect("the operands have been checked");
        if let Some(other) = dtypes.find(|&other| other != dtype) {
            let kind = call.kind;
            let message =
                format!("the operands of `{kind}` must have one dtype, not {dtype} and {other}");
            return Err(Invalid::new(message));
        }
        let (input, output) = (self.side(inputs), self.side(outputs));
        let members = self.plan.world.size(call.group);
        check_sizes(call, input, output, members)?;

        let has_splits = call.sending.is_some() || call.receiving.is_some();
        self.any_splits |= has_splits;
        if let Some(input) = input.filter(|_| call.kind.reduces()) {
            if is_root || call.kind != Kind::Reduce {
                self.reduction_message(call, input, output.unwrap_or(input), group_rank);
            }
        } else if has_splits || self.has_room_for_messages() {
            self.messages(call, input, output, root);
        }
        self.plan.collectives.push(CollectiveCall {
            post: self.next_post(),
            kind: call.kind,
            reduction: call.kind.reduces().then(|| call.reduction.unwrap_or(Reduction::Sum)),
            root: call.root,
            group_root: root,
            group_rank,
            members,
            has_splits,
            dtype,
            inputs,
            outputs,
            input_elements: input.map_or(0, |side| side.elements),
            output_elements: output.map_or(0, |side| side.elements),
        });
        Ok(CollectiveId(self.plan.collectives.len() as u32 - 1))
    }

    fn operands(&mut self, operands: &[Ref], is_written: bool) -> Result<Ids<OperandId>, Invalid> {
        let (first, post) = (self.plan.operands.len(), self.next_post());
        for data in operands {
            let (slot, Coverage { elements, bytes, layout }) = self.resolve(data)?;
            let (extent, layout) = (extent(slot, &bytes), self.keep_layout(layout));
            self.plan.operands.push(Operand { post, is_written, elements, extent, layout });
        }
        Ok(Ids::new(first, self.plan.operands.len()))
    }

    fn side(&self, operands: Ids<OperandId>) -> Option<Side> {
        let operands = &self.plan.operands[operands.indices()];
        operands.first().map(|&first| Side {
            first,
            elements: operands.iter().map(|it| it.elements).fold(0, u64::saturating_add),
            is_contiguous: operands.len() == 1 && first.layout.is_none_or(|it| self.plan[it].dense),
        })
    }

    fn has_room_for_messages(&mut self) -> bool {
        let schedule = self.schedule;
        *self
            .lists_messages
            .get_or_insert_with(|| schedule.collective_messages() <= limits::COLLECTIVE_MESSAGES)
    }

    /// Adds its sends and then its receives, each by ascending peer. Matching relies on that order.
    fn messages(
        &mut self,
        call: &Collective,
        input: Option<Side>,
        output: Option<Side>,
        root: Option<u32>,
    ) {
        let everyone = 0..self.plan.world.size(call.group);
        match (call.kind, input, root) {
            (Kind::Broadcast, Some(data), Some(root)) if call.root == Some(self.rank) => {
                self.whole_messages(call, data, everyone.filter(|&member| member != root));
            }
            (Kind::Broadcast | Kind::Gather, Some(data), _) => {
                self.whole_messages(call, data, root);
            }
            (Kind::AllGather, Some(input), _) => self.whole_messages(call, input, everyone),
            (_, Some(input), _) => self.split_messages(call, input, call.sending.as_deref()),
            (_, None, _) => {}
        }
        match (call.kind, output) {
            (Kind::Scatter, Some(output)) => self.whole_messages(call, output, root),
            (_, Some(output)) => self.split_messages(call, output, call.receiving.as_deref()),
            (_, None) => {}
        }
    }

    /// Both ends of the message that brings a member its result.
    fn reduction_message(&mut self, call: &Collective, input: Side, output: Side, member: u32) {
        let part = if call.kind == Kind::ReduceScatter { member } else { 0 };
        let source = Side { first: Operand { is_written: false, ..input.first }, ..input };
        self.message(call, source, member, output.elements * u64::from(part), output.elements);
        self.message(call, output, member, 0, output.elements);
    }

    /// All of `side` goes to each of `peers`, or comes from it.
    fn whole_messages(
        &mut self,
        call: &Collective,
        side: Side,
        peers: impl IntoIterator<Item = u32>,
    ) {
        for peer in peers {
            self.message(call, side, peer, 0, side.elements);
        }
    }

    /// One part of `side` goes to each member, or comes from it.
    fn split_messages(&mut self, call: &Collective, side: Side, splits: Option<&[u64]>) {
        let members = self.plan.world.size(call.group);
        let even = side.elements / u64::from(members);
        let mut start = 0;
        for peer in 0..members {
            let elements = splits.map_or(even, |splits| splits[peer as usize]);
            self.message(call, side, peer, start, elements);
            start = start.saturating_add(elements);
        }
    }

    fn message(&mut self, call: &Collective, side: Side, peer: u32, start: u64, elements: u64) {
        let Operand { post, is_written, extent, .. } = side.first;
        let dtype = self.plan[extent.slot].dtype;
        let extent = if side.is_contiguous {
            let offset = extent.offset + start * dtype.size();
            Extent { offset, len: elements * dtype.size(), ..extent }
        } else {
            Extent { len: 0, ..extent }
        };
        self.plan.ops.push(Op {
            post,
            direction: if is_written { Direction::Recv } else { Direction::Send },
            rank: self.rank,
            peer: self.plan.world.member(call.group, peer),
            group_peer: peer,
            tag: 0,
            dtype,
            label: None,
            elements,
            extent,
            layout: None,
        });
    }
}

/// Gives every member of an all-to-all splits if one has them. A library may have another function
/// for even splits, and oneCCL's `alltoall` doesn't meet its `alltoallv`.
pub(super) fn share_splits(plan: &mut Plan) {
    let mut posted = HashMap::<_, u32>::default();
    let mut with_splits = HashSet::default();
    let mut even = Vec::new();
    for id in plan.post_ids().iter().filter(|&post| plan[post].is_collective()) {
        let count = posted.entry((plan[id].rank, plan[id].group)).or_default();
        *count += 1;
        let meeting = (plan[id].group, *count);
        let PostKind::Collective(call) = plan[id].kind else { continue };
        if plan[call].has_splits {
            with_splits.insert(meeting);
        } else if plan[call].kind == Kind::AllToAll && !plan[id].ops.is_empty() {
            // Splits are read from the messages, which only a plan too large to run lacks.
            even.push((call, meeting));
        }
    }
    for (call, meeting) in even {
        plan.collectives[call.index()].has_splits = with_splits.contains(&meeting);
    }
}

/// Only schedules built in Rust can fail here: the parser has checked the others.
fn check_options(call: &Collective) -> Result<(), Invalid> {
    let kind = call.kind;
    let fault = if kind.has_root() != call.root.is_some() {
        if kind.has_root() { "needs a root" } else { "has no root" }
    } else if call.reduction.is_some() && !kind.reduces() {
        "takes no `op`"
    } else if (call.sending.is_some() || call.receiving.is_some()) && kind != Kind::AllToAll {
        "takes no splits"
    } else {
        return Ok(());
    };
    Err(Invalid::new(format!("`{kind}` {fault}")))
}

fn check_operands(call: &Collective, is_root: bool) -> Result<(), Invalid> {
    let kind = call.kind;
    let needs_input = kind != Kind::Scatter || is_root;
    let (has_input, has_output) = (!call.inputs.is_empty(), !call.outputs.is_empty());
    let needs_output = match kind {
        Kind::AllReduce | Kind::Reduce => has_output,
        Kind::Broadcast => false,
        Kind::Gather => is_root,
        _ => true,
    };
    if (needs_input, needs_output) == (has_input, has_output) {
        return Ok(());
    }
    Err(match kind {
        Kind::Gather => Invalid::new("a `gather` has an output on its root, and only there")
            .help("write `gather a into x to R` on rank R, and `gather a to R` on the others"),
        Kind::Scatter => Invalid::new("a `scatter` has an input on its root, and only there").help(
            "write `scatter a into x from R` on rank R, and `scatter x from R` on the others",
        ),
        _ if kind.is_in_place() && !has_input => Invalid::new(format!("`{kind}` needs an operand")),
        Kind::Broadcast => Invalid::new("`broadcast` works in place, with no output"),
        _ => Invalid::new(format!("`{kind}` needs an input and an output")),
    })
}

fn check_sizes(
    call: &Collective,
    input: Option<Side>,
    output: Option<Side>,
    members: u32,
) -> Result<(), Invalid> {
    let (Some(input), Some(output)) = (input, output) else { return Ok(()) };
    let (input, output) = (("input", input.elements), ("output", output.elements));
    let ((whole_name, whole), (part_name, part)) = match call.kind {
        Kind::AllToAll => {
            check_splits("sending", call.sending.as_deref(), input, members)?;
            return check_splits("receiving", call.receiving.as_deref(), output, members);
        }
        Kind::AllReduce | Kind::Reduce if input.1 == output.1 => return Ok(()),
        Kind::AllReduce | Kind::Reduce => {
            let (kind, needed, given) = (call.kind, input.1, output.1);
            let message = format!("the output of `{kind}` needs {needed} elements, not {given}");
            return Err(Invalid::new(message).help("that is as many as the input has"));
        }
        Kind::AllGather | Kind::Gather => (output, input),
        _ => (input, output),
    };
    let needed = u128::from(part) * u128::from(members);
    if u128::from(whole) == needed {
        return Ok(());
    }
    let kind = call.kind;
    Err(Invalid::new(format!("the {whole_name} of `{kind}` needs {needed} elements, not {whole}"))
        .help(format!("that is the {part_name}'s {part} for each of the group's {members}")))
}

fn check_splits(
    option: &str,
    splits: Option<&[u64]>,
    (operand, elements): (&str, u64),
    members: u32,
) -> Result<(), Invalid> {
    let Some(splits) = splits else {
        if elements.is_multiple_of(members.into()) {
            return Ok(());
        }
        let message = format!("the {operand}'s length, {elements}, is no multiple of {members}");
        let help = format!("list a length for each member of the group, after `{option}`");
        return Err(Invalid::new(message).help(help));
    };
    if splits.len() != members as usize {
        let given = splits.len();
        let message = format!("`{option}` needs a length for each member: {members}, not {given}");
        return Err(Invalid::new(message));
    }
    let sum: u128 = splits.iter().map(|&split| u128::from(split)).sum();
    if sum != u128::from(elements) {
        let message =
            format!("`{option}` adds up to {sum}, but the {operand}'s length is {elements}");
        return Err(Invalid::new(message).help("splits count elements, not rows or bytes"));
    }
    Ok(())
}
