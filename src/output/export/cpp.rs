//! Writes a program for oneCCL's C++ API. It counts in bytes, except where it calls oneCCL.

use minijinja::context;
use p2pfuzz_schedule::payload::special_values;
use p2pfuzz_schedule::plan::PostKind;
use p2pfuzz_schedule::{CollectiveKind, Direction, Dtype, GroupId, Reduction};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::{Call, Data, Field, Kind, Node, Stream, Sum, Transfer};
use super::program::{Program, Splits};
use super::source::{Source, Syntax, Writer};
use super::variables::Role;
use super::{Device, Frame, Options};
use crate::words::commas;

const TEMPLATE: &str = include_str!("repro.cpp.jinja");
/// Collects the ops of a group.
const GROUPED: &str = "work";

pub(super) const SYNTAX: Syntax = Syntax {
    comment: "//",
    indent: "  ",
    close: Some("}"),
    open_loop: |i, rounds| format!("for (long {i} = 0; {i} < {rounds}; {i}++) {{"),
    open_ranks: |first, last| match last - first {
        0 => format!("if (rank == {first}) {{"),
        _ => format!("if (rank >= {first} && rank <= {last}) {{"),
    },
};

pub(super) fn write(program: &Program, options: &Options, frame: &Frame) -> String {
    let Options { setup, profile, .. } = options;
    let plan = program.plan;
    let sycl = setup.device != Some(Device::Host);
    let gpu = sycl && setup.device != Some(Device::Cpu);
    let nests_groups = setup.as_torch.is_some_and(|torch| torch.nests_groups());
    let mut cpp = Cpp {
        source: Source::new(program, &SYNTAX),
        splits: &program.splits,
        streams: &program.streams,
        has_streams: plan.has_streams(),
        sycl,
        is_as_torch: profile.pair_communicators,
        groups_singles: setup.as_torch.is_some_and(|torch| torch.groups_unbatched_ops())
            && !nests_groups,
        undeclared: FxHashSet::default(),
    };
    let specials: Vec<_> = program.dtypes_with_specials().map(specials_constant).collect();
    let own = context! {
        statements => cpp.ranks(program),
        sycl,
        gpu,
        streams => plan.has_streams(),
        nests_groups,
        trusts_queue => gpu && profile.waits_on_stream,
        pairs => cpp.is_as_torch && plan.posts.iter().any(|post| post.kind == PostKind::Single),
        small_all_reduce => program.has(|kind| cpp.is_small_all_reduce(kind)),
        syncs => program.has(|kind| kind == Kind::Sync),
        frees => program.has(|kind| kind == Kind::Free),
        busy_bytes => program.longest_busy_work(),
        specials => specials.join("\n"),
    };
    frame.render(TEMPLATE, own)
}

/// oneCCL's type for `dtype`, and how many of those make one element.
fn datatype(dtype: Dtype) -> (String, u64) {
    match !dtype.is_basic() {
        true => ("ccl::datatype::uint8".into(), dtype.size()),
        false => (format!("ccl::datatype::{}", dtype.torch_name()), 1),
    }
}

fn specials_name(dtype: Dtype) -> String {
    format!("SPECIALS_{}", dtype.name().to_uppercase())
}

fn specials_constant(dtype: Dtype) -> String {
    let bits = commas(special_values(dtype).into_iter().flatten().map(|bits| format!("{bits:#x}")));
    format!("const Specials {} = {{{}, {{{bits}}}}};", specials_name(dtype), dtype.size())
}

struct Cpp<'a> {
    source: Source<'a>,
    splits: &'a [Splits],
    streams: &'a [String],
    has_streams: bool,
    sycl: bool,
    /// Whether it calls oneCCL as torch does, with two-rank communicators for unbatched ops.
    is_as_torch: bool,
    /// Whether each unbatched op gets a group of its own, as in some releases of torch.
    groups_singles: bool,
    /// The buffers of this rank that are to be declared where they are allocated, by number.
    undeclared: FxHashSet<i64>,
}

impl<'a> Writer<'a> for Cpp<'a> {
    fn source(&mut self) -> &mut Source<'a> {
        &mut self.source
    }

    fn declare(&mut self, body: &[Node]) {
        self.undeclared = first_allocated_outside_loops(body);
        let scope = &self.source.scope;
        let mut lines = Vec::new();
        for (number, name) in scope.named(Role::Buffer) {
            if !self.undeclared.contains(&number) {
                lines.push(format!("char* {name} = nullptr;"));
            }
        }
        if scope.needs_map(Role::Buffer) {
            lines.push("std::map<long, char*> bufs;".into());
        }
        let mut handles: Vec<_> = scope.named(Role::Handle).map(|(_, name)| name).collect();
        if Node::any(body, &|kind| self.is_group(kind)) {
            handles.push(GROUPED);
        }
        if !handles.is_empty() {
            lines.push(format!("Work {};", commas(handles)));
        }
        if scope.needs_map(Role::Handle) {
            lines.push("std::map<long, Work> handles;".into());
        }
        lines.into_iter().for_each(|line| self.source.line(line));
    }

    fn statement(&mut self, node: &Node) {
        let streams = self.streams;
        let queue = |Stream(index)| format!("queue_of(\"{}\")", streams[index]);
        let event = format!("events[{}]", self.source.value(node, Field::Event));
        let code = match node.kind {
            Kind::Alloc(data) => {
                self.allocate(node, data);
                return self.source.line(self.fill(node, data));
            }
            Kind::Fill(data) => self.fill(node, data),
            Kind::Stage(data) => {
                let bytes = self.bytes(node, Field::Count, data);
                format!("stage({bytes}, {});", self.content(node, data))
            }
            Kind::Expect(data) => {
                format!("expect({}, {});", self.memory(node, data), self.content(node, data))
            }
            Kind::Free if self.sycl => format!("release({});", self.source.buffer(node)),
            Kind::Free => format!("buffers.give_back({});", self.source.buffer(node)),
            Kind::Single { op, named } if self.groups_singles => {
                let call = self.call(node, op);
                let push = format!("{GROUPED}.push_back({call});");
                return self.group(node, named, |cpp| cpp.source.line(push));
            }
            Kind::Single { op, named } => self.posted(node, named, self.call(node, op)),
            Kind::Batch { named } => {
                return self.group(node, named, |cpp| cpp.statements(&node.body));
            }
            Kind::Member(op) => format!("{GROUPED}.push_back({});", self.call(node, op)),
            Kind::Collective { group, named } => {
                let call = format!("post_small_all_reduce({})", self.communicator(group));
                self.posted(node, named, call)
            }
            Kind::Call(call) => self.posted(node, call.named, self.collective(node, call)),
            Kind::Barrier(group) => return self.barrier(node, group),
            Kind::Wait { .. } => format!("wait_for({});", self.source.handle(node)),
            Kind::Drop => format!("{}.clear();", self.source.handle(node)),
            Kind::Sync => "synchronize();".into(),
            Kind::Use(it) => format!("use_stream({});", queue(it)),
            Kind::Record => format!("{event} = mark(queue);"),
            Kind::WaitEvent => format!("queue.ext_oneapi_submit_barrier({{{event}}});"),
            Kind::WaitStream(it) => {
                format!("queue.ext_oneapi_submit_barrier({{mark({})}});", queue(it))
            }
            Kind::SyncEvent => format!("{event}.wait();"),
            Kind::SyncStream(it) => format!("{}.wait();", queue(it)),
            Kind::Sleep { micros } => format!("usleep({micros});"),
            Kind::Loop { .. } | Kind::Rank { .. } => unreachable!("the source writes blocks"),
        };
        self.source.noted(code, node);
    }
}

impl Cpp<'_> {
    fn is_group(&self, kind: Kind) -> bool {
        matches!(kind, Kind::Batch { .. })
            || (self.groups_singles && matches!(kind, Kind::Single { .. }))
    }

    fn is_small_all_reduce(&self, kind: Kind) -> bool {
        matches!(kind, Kind::Collective { .. })
            || (self.is_as_torch && matches!(kind, Kind::Barrier(_)))
    }

    fn allocate(&mut self, node: &Node, data: Data) {
        let buffer = self.source.buffer(node);
        let is_new = self.undeclared.remove(&node.numbers[Field::Buffer as usize]);
        let declaration = if is_new && !buffer.ends_with(']') { "char* " } else { "" };
        let bytes = self.bytes(node, Field::Count, data);
        self.source.noted(format!("{declaration}{buffer} = buffers.take({bytes});"), node);
    }

    fn fill(&self, node: &Node, data: Data) -> String {
        match data.is_busy_work {
            true => format!("keep_busy({});", self.memory(node, data)),
            false => format!("fill({}, {});", self.memory(node, data), self.content(node, data)),
        }
    }

    /// `call` with its op named, or else waited for.
    fn posted(&self, node: &Node, named: bool, call: String) -> String {
        match named {
            true => format!("{} = {{{call}}};", self.source.handle(node)),
            false => format!("wait_for({{{call}}});"),
        }
    }

    /// A group around what `members` writes, which adds its ops to [`GROUPED`].
    fn group(&mut self, node: &Node, named: bool, members: impl FnOnce(&mut Self)) {
        self.source.noted("ccl::group_start();", node);
        members(self);
        self.source.line("ccl::group_end();");
        self.source.line(match named {
            true => format!("{} = {GROUPED};", self.source.handle(node)),
            false => format!("wait_for({GROUPED});"),
        });
        self.source.line(format!("{GROUPED}.clear();"));
    }

    fn barrier(&mut self, node: &Node, group: GroupId) {
        if !self.is_as_torch {
            return self.source.noted(format!("ccl::barrier({}).wait();", self.place(group)), node);
        }
        // torch's barrier is an all-reduce, for which the host waits.
        let communicator = self.communicator(group);
        self.source.noted(format!("wait_for({{post_small_all_reduce({communicator})}});"), node);
        if self.sycl {
            self.source.line("queue.wait();");
        }
    }

    fn call(&self, node: &Node, op: Transfer) -> String {
        let function = match op.direction {
            Direction::Send => "post_send",
            Direction::Recv => "post_recv",
        };
        let communicator = match node.kind {
            Kind::Single { .. } if self.is_as_torch => {
                let peer = self.source.value(node, Field::Peer);
                self.in_order(format!(
                    "pair_with({peer}, \"{}\")",
                    self.source.scope.group(op.group)
                ))
            }
            _ => self.communicator(op.group),
        };
        let (datatype, per_element) = datatype(op.data.dtype);
        let pointer = self.pointer(node, op.data);
        let count = self.source.value(node, Field::Count) * per_element;
        let peer = self.source.value(node, Field::CommPeer);
        format!("{function}({pointer}, {count}, {datatype}, /*peer*/ {peer}, {communicator})")
    }

    fn collective(&self, node: &Node, call: Call) -> String {
        let operands: Vec<_> = node.operands().collect();
        let pointer = |(node, op): (&Node, Transfer)| self.pointer(node, op.data);
        let input = pointer(operands[0]);
        let output = pointer(operands[operands.len() - 1]);
        let (datatype, per_element) = datatype(operands[0].1.data.dtype);
        let count = self.source.value(node, Field::Count) * per_element;
        let data = format!("{input}, {output}, {count}, {datatype}");
        let root = format!("/*root*/ {}", self.source.value(node, Field::CommPeer));
        let reduction = match call.reduction.unwrap_or(Reduction::Sum) {
            Reduction::Product => "ccl::reduction::prod".into(),
            other => format!("ccl::reduction::{}", other.name()),
        };
        let counts = |splits: &[u64]| {
            format!("std::vector<size_t>{{{}}}", commas(splits.iter().map(|n| n * per_element)))
        };
        let start = match (call.kind, call.splits) {
            (_, Some(index)) => {
                let Splits { sending, receiving } = &self.splits[index];
                let (sending, receiving) = (counts(sending), counts(receiving));
                format!("alltoallv({input}, {sending}, {output}, {receiving}, {datatype}")
            }
            (CollectiveKind::AllToAll, _) => format!("alltoall({data}"),
            (CollectiveKind::AllGather, _) => format!("allgather({data}"),
            (CollectiveKind::Broadcast, _) => {
                format!("broadcast({input}, {count}, {datatype}, {root}")
            }
            (CollectiveKind::AllReduce, _) => format!("allreduce({data}, {reduction}"),
            (CollectiveKind::ReduceScatter, _) => format!("reduce_scatter({data}, {reduction}"),
            (CollectiveKind::Reduce, _) => format!("reduce({data}, {reduction}, {root}"),
            _ => unreachable!("the others are written as sends and receives"),
        };
        format!("post(ccl::{start}, {}))", self.place(call.group))
    }

    fn communicator(&self, group: GroupId) -> String {
        self.in_order(match group {
            GroupId::WORLD => "world".into(),
            _ => format!("groups.at(\"{}\")", self.source.scope.group(group)),
        })
    }

    fn in_order(&self, communicator: String) -> String {
        if self.has_streams { format!("after_last_post({communicator})") } else { communicator }
    }

    /// The last arguments of a collective.
    fn place(&self, group: GroupId) -> String {
        self.communicator(group) + if self.sycl { ", stream" } else { "" }
    }

    fn content(&self, node: &Node, data: Data) -> String {
        let seed = self.source.value(node, Field::Seed);
        let from = self.bytes(node, Field::SeedStart, data);
        if data.specials {
            format!("{{/*seed*/ {seed}, /*from*/ {from}, &{}}}", specials_name(data.dtype))
        } else if from.is_zero() {
            format!("{{/*seed*/ {seed}}}")
        } else {
            format!("{{/*seed*/ {seed}, /*from*/ {from}}}")
        }
    }

    /// A pointer, and a length in bytes.
    fn memory(&self, node: &Node, data: Data) -> String {
        format!("{}, {}", self.pointer(node, data), self.bytes(node, Field::Count, data))
    }

    fn pointer(&self, node: &Node, data: Data) -> String {
        let (buffer, offset) = (self.source.buffer(node), self.bytes(node, Field::Start, data));
        if offset.is_zero() { buffer } else { format!("{buffer} + {offset}") }
    }

    fn bytes(&self, node: &Node, elements: Field, data: Data) -> Sum {
        self.source.value(node, elements) * data.dtype.size()
    }
}

fn first_allocated_outside_loops(body: &[Node]) -> FxHashSet<i64> {
    fn visit(nodes: &[Node], in_loop: bool, first: &mut FxHashMap<i64, bool>) {
        for node in nodes {
            if matches!(node.kind, Kind::Alloc(_)) {
                first.entry(node.numbers[Field::Buffer as usize]).or_insert(in_loop);
            }
            visit(&node.body, true, first);
        }
    }
    let mut first = FxHashMap::default();
    visit(body, false, &mut first);
    first.into_iter().filter_map(|(number, in_loop)| (!in_loop).then_some(number)).collect()
}
