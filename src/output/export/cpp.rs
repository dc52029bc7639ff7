//! Writes a program for oneCCL's C++ API. It counts in bytes, except where it calls oneCCL.

use std::collections::BTreeSet;

use p2pfuzz_schedule::payload::special_values;
use p2pfuzz_schedule::plan::PostKind;
use p2pfuzz_schedule::{Direction, Dtype, Invalid, Plan};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::{Data, Field, Kind, Node, Sum, Transfer};
use super::program::Program;
use super::source::{Source, Syntax, Writer, listed};
use super::variables::Role;
use super::{Device, Frame, Options};

const TEMPLATE: &str = include_str!("repro.cpp.in");
/// Holds the events of a post that has no handle.
const UNNAMED: &str = "events";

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

pub(super) fn write(
    program: &Program,
    options: &Options,
    frame: &Frame,
) -> Result<String, Invalid> {
    let plan = program.plan;
    if plan.ops.iter().filter_map(|op| op.layout).any(|layout| !plan[layout].dense) {
        return Err(Invalid::new(
            "oneCCL takes a pointer and a count, so it can't send a view with gaps",
        )
        .help("export it with `--to torch`, or copy the view into a buffer of its own"));
    }
    let sycl = options.setup.device != Some(Device::Host);
    let gpu = matches!(options.setup.device, None | Some(Device::Gpu));
    let mut cpp = Cpp {
        source: Source::new(program, &SYNTAX, if frame.attempts > 1 { 2 } else { 1 }),
        plan,
        sycl,
        trusts_stream: gpu && options.profile.waits_on_stream,
        pairs: options.profile.pair_communicators,
        groups_singles: options.setup.groups_unbatched_ops,
        undeclared: FxHashSet::default(),
        drops: program.has(|kind| kind == Kind::Drop),
    };
    let ranks = cpp.ranks(program);
    let specials: BTreeSet<_> = plan.slots.iter().filter_map(|slot| slot.write.specials).collect();
    let specials: Vec<_> = specials.into_iter().map(specials_constant).collect();
    let features = [
        ("sycl", sycl),
        ("gpu", gpu),
        ("trusts", cpp.trusts_stream),
        ("pairs", cpp.pairs && plan.posts.iter().any(|post| post.kind == PostKind::Single)),
        ("events", program.has(|kind| cpp.keeps_events(kind).is_some())),
        ("drop", cpp.drops),
        ("free", program.has(|kind| kind == Kind::Free)),
        ("specials", !specials.is_empty()),
        ("groups", !plan.world.groups.is_empty()),
        ("repeats", frame.attempts > 1),
        ("statements", !ranks.is_empty()),
    ];
    let (parameter, argument) = match specials.is_empty() {
        true => ("", ""),
        false => (", Specials specials = {}", ", specials"),
    };
    let own = [
        ("RANKS", &*ranks),
        ("GROUPS", &cpp.communicators()),
        ("SPECIALS", &specials.join("\n")),
        ("STREAM", cpp.stream()),
        ("SPECIALS_PARAMETER", parameter),
        ("SPECIALS_ARGUMENT", argument),
    ];
    Ok(frame.fill(TEMPLATE, &features, &own))
}

fn specials_name(dtype: Dtype) -> String {
    format!("SPECIALS_{}", dtype.name().to_uppercase())
}

fn specials_constant(dtype: Dtype) -> String {
    let bits = listed(special_values(dtype).into_iter().flatten().map(|bits| format!("{bits:#x}")));
    format!("const Specials {} = {{{}, {{{bits}}}}};", specials_name(dtype), dtype.size())
}

struct Cpp<'a> {
    source: Source<'a>,
    plan: &'a Plan,
    sycl: bool,
    /// Whether a wait leaves it to the GPU's stream, as torch's does.
    trusts_stream: bool,
    /// Whether unbatched ops use two-rank communicators.
    pairs: bool,
    /// Whether each unbatched op gets a group of its own, as in some releases of torch.
    groups_singles: bool,
    drops: bool,
    /// The buffers of this rank that are to be declared where they are allocated, by number.
    undeclared: FxHashSet<i64>,
}

impl<'a> Writer<'a> for Cpp<'a> {
    fn source(&mut self) -> &mut Source<'a> {
        &mut self.source
    }

    fn declare(&mut self, body: &[Node]) {
        let scope = &self.source.scope;
        self.undeclared = first_allocated_outside_loops(body);
        let in_loops =
            scope.named(Role::Buffer).filter(|(number, _)| !self.undeclared.contains(number));
        let buffers = listed(in_loops.map(|(_, name)| format!("*{name}")));
        let handles = listed(scope.named(Role::Handle).map(|(_, name)| name));
        let lines = [
            (!buffers.is_empty()).then(|| format!("char {buffers};")),
            scope.needs_map(Role::Buffer).then(|| "std::map<long, char *> bufs;".into()),
            (!handles.is_empty()).then(|| format!("Events {handles};")),
            scope.needs_map(Role::Handle).then(|| "std::map<long, Events> handles;".into()),
        ];
        lines.into_iter().flatten().for_each(|line| self.source.line(line));
    }

    fn statement(&mut self, node: &Node) {
        let stream = self.stream();
        let code = match node.kind {
            Kind::Alloc(data) => self.allocate(node, data),
            Kind::Fill(data) if self.sycl => format!("fill({});", self.content(node, data)),
            Kind::Fill(data) => format!("payload({});", self.content(node, data)),
            Kind::Expect(data) => format!("expect({});", self.content(node, data)),
            Kind::Free if self.sycl => format!("release({});", self.source.buffer(node)),
            Kind::Free => format!("delete[] {};", self.source.buffer(node)),
            Kind::Single { op, .. } => return self.post(node, &self.call(node, op)),
            Kind::Batch { named } => return self.batch(node, named),
            Kind::Member(op) => format!("{UNNAMED}.push_back({});", self.call(node, op)),
            Kind::Collective { group, .. } => {
                let (what, comm) = (
                    "1, ccl::datatype::int32, ccl::reduction::sum",
                    self.source.scope.group(group),
                );
                return self.post(
                    node,
                    &format!("ccl::allreduce(buf(4, 0), buf(4, 0), {what}, *{comm}{stream})"),
                );
            }
            Kind::Barrier(group) => {
                format!("ccl::barrier(*{}{stream}).wait();", self.source.scope.group(group))
            }
            Kind::Wait { .. } => format!("wait({});", self.source.handle(node)),
            Kind::Drop => format!("drop({});", self.source.handle(node)),
            Kind::Sync => self.sync(),
            Kind::Sleep { micros } => format!("usleep({micros});"),
            Kind::Loop { .. } | Kind::Rank { .. } => unreachable!("the source writes blocks"),
        };
        self.source.noted(code, node);
    }
}

impl Cpp<'_> {
    /// For a post whose events go into a list: whether that list is a named handle.
    fn keeps_events(&self, kind: Kind) -> Option<bool> {
        match kind {
            Kind::Batch { named } => Some(named),
            Kind::Single { named, .. } | Kind::Collective { named, .. } => {
                (named || self.trusts_stream || self.groups_singles).then_some(named)
            }
            _ => None,
        }
    }

    fn allocate(&mut self, node: &Node, data: Data) -> String {
        let (buffer, seed) = (self.source.buffer(node), self.source.value(node, Field::Seed));
        let is_new = self.undeclared.remove(&node.numbers[Field::Buffer as usize]);
        let declaration = if is_new && !buffer.ends_with(']') { "char *" } else { "" };
        let bytes = self.bytes(node, Field::Count, data);
        format!("{declaration}{buffer} = buf({bytes}, /*seed*/ {seed}{});", specials(data))
    }

    fn post(&mut self, node: &Node, call: &str) {
        let Some(named) = self.keeps_events(node.kind) else {
            return self.source.noted(format!("{call}.wait();"), node);
        };
        let in_group = self.groups_singles && matches!(node.kind, Kind::Single { .. });
        if named && !in_group && !self.source.scope.handles_are_given_again() {
            return self
                .source
                .noted(format!("{}.push_back({call});", self.source.handle(node)), node);
        }
        let push = format!("{UNNAMED}.push_back({call});");
        match in_group {
            true => {
                self.source.noted(format!("ccl::group_start(); {push} ccl::group_end();"), node)
            }
            false => self.source.noted(push, node),
        }
        self.name_or_wait(node, named);
    }

    fn batch(&mut self, node: &Node, named: bool) {
        self.source.noted("ccl::group_start();", node);
        self.statements(&node.body);
        self.source.line("ccl::group_end();");
        self.name_or_wait(node, named);
    }

    fn name_or_wait(&mut self, node: &Node, named: bool) {
        self.source.line(match named {
            true => format!("{} = std::move({UNNAMED});", self.source.handle(node)),
            false => format!("wait({UNNAMED}), {UNNAMED}.clear();"),
        });
    }

    fn sync(&self) -> String {
        match (self.drops, self.sycl) {
            (true, true) => "wait(dropped), queue.wait();".into(),
            (true, false) => "wait(dropped);".into(),
            (false, true) => "queue.wait();".into(),
            (false, false) => "// host memory has no queue to synchronize".into(),
        }
    }

    fn call(&self, node: &Node, op: Transfer) -> String {
        let function = match op.direction {
            Direction::Send => "ccl::send",
            Direction::Recv => "ccl::recv",
        };
        let group = self.source.scope.group(op.group);
        let comm = match node.kind {
            Kind::Single { .. } if self.pairs => {
                format!("pair(\"{group}\", {})", self.source.value(node, Field::Peer))
            }
            _ => group.into(),
        };
        format!(
            "{function}({}, {}, ccl::datatype::{}, {}, ON({comm}))",
            self.pointer(node, op.data),
            self.source.value(node, Field::Count),
            op.data.dtype.torch_name(),
            self.source.value(node, Field::CommPeer),
        )
    }

    fn content(&self, node: &Node, data: Data) -> String {
        let (pointer, bytes) = (self.pointer(node, data), self.bytes(node, Field::Count, data));
        let (seed, from) =
            (self.source.value(node, Field::Seed), self.bytes(node, Field::SeedStart, data));
        let from = if from.is_zero() && !data.specials {
            String::new()
        } else {
            format!(", /*from*/ {from}")
        };
        format!("{pointer}, {bytes}, /*seed*/ {seed}{from}{}", specials(data))
    }

    fn pointer(&self, node: &Node, data: Data) -> String {
        let (buffer, offset) = (self.source.buffer(node), self.bytes(node, Field::Start, data));
        if offset.is_zero() { buffer } else { format!("{buffer} + {offset}") }
    }

    fn bytes(&self, node: &Node, elements: Field, data: Data) -> Sum {
        self.source.value(node, elements) * data.dtype.size()
    }

    fn stream(&self) -> &'static str {
        if self.sycl { ", stream" } else { "" }
    }

    fn communicators(&self) -> String {
        let lines = self.plan.world.group_ids().map(|group| {
            let (name, members) = (self.source.scope.group(group), self.plan.world.members(group));
            format!("  auto {name} = connect(\"{name}\", {{{}}});", listed(members))
        });
        lines.collect::<Vec<_>>().join("\n")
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

fn specials(data: Data) -> String {
    if data.specials { format!(", {}", specials_name(data.dtype)) } else { String::new() }
}
