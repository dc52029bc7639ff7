//! Writes a program for `torch.distributed`.

use std::collections::BTreeSet;

use p2pfuzz_schedule::payload::special_values;
use p2pfuzz_schedule::plan::{Post, PostKind, RankPlan};
use p2pfuzz_schedule::{Direction, Dtype, GroupId, Plan};

use super::node::{Data, Field, Kind, Node, Transfer};
use super::program::Program;
use super::source::{Source, Syntax, Writer, listed};
use super::variables::Role;
use super::{Frame, Options};

const TEMPLATE: &str = include_str!("repro.py.in");
/// A batch with more members gets a line for each.
const MEMBERS_ON_ONE_LINE: usize = 2;

pub(super) const SYNTAX: Syntax = Syntax {
    comment: "#",
    indent: "    ",
    close: None,
    open_loop: |counter, rounds| format!("for {counter} in range({rounds}):"),
    open_ranks: |first, last| match last - first {
        0 => format!("if rank == {first}:"),
        _ => format!("if {first} <= rank <= {last}:"),
    },
};

pub(super) fn write(program: &Program, options: &Options, frame: &Frame) -> String {
    let plan = program.plan;
    let frees = program.has(|kind| kind == Kind::Free);
    let mut python = Python { source: Source::new(program, &SYNTAX, 1), plan, frees };
    let ranks = python.ranks(program);
    let groups = plan.world.group_ids().skip(1).map(|group| {
        let (name, members) = (python.source.scope.group(group), plan.world.members(group));
        format!("groups[\"{name}\"] = dist.new_group([{}])", listed(members))
    });
    let groups: Vec<_> = ["groups = {}".into()].into_iter().chain(groups).collect();
    let specials: BTreeSet<_> = plan.slots.iter().filter_map(|slot| slot.write.specials).collect();
    let specials: Vec<_> = specials.into_iter().map(specials_entry).collect();
    let features = [
        ("sleep", program.has(|kind| matches!(kind, Kind::Sleep { .. }))),
        ("cpu", options.is_for_gloo()),
        ("eager", options.profile.lazy_connections && !options.profile.lazy_communicators),
        ("specials", !specials.is_empty()),
        ("groups", !plan.world.groups.is_empty()),
        ("partial", !first_communicator_has_every_rank(plan)),
        ("shares_gpu", options.setup.shares_gpu),
        ("repeats", frame.attempts > 1),
        ("statements", !ranks.is_empty()),
    ];
    let (world, groups, specials) =
        (plan.world.ranks.to_string(), groups.join("\n"), specials.join("\n"));
    let own = [("RANKS", &*ranks), ("WORLD", &world), ("GROUPS", &groups), ("SPECIALS", &specials)];
    frame.fill(TEMPLATE, &features, &own)
}

fn first_communicator_has_every_rank(plan: &Plan) -> bool {
    let size = |post: &Post| match post.kind {
        PostKind::Single => 1 + u32::from(plan[post.ops.start()].peer != post.rank),
        _ => plan.world.size(post.group),
    };
    let first_size = |rank: &RankPlan| rank.posts.iter().next().map(|post| size(&plan[post]));
    plan.ranks.iter().all(|rank| first_size(rank) == Some(plan.world.ranks))
}

/// As signed integers, which torch copies and indexes on every device.
fn specials_entry(dtype: Dtype) -> String {
    let bits = dtype.size() * 8;
    let values = special_values(dtype).into_iter().flatten().map(|value| {
        let signed = (value << (64 - bits)).cast_signed() >> (64 - bits);
        format!("{}{:#x}", if signed < 0 { "-" } else { "" }, signed.unsigned_abs())
    });
    let (name, values) = (dtype.torch_name(), listed(values));
    format!("    torch.{name}: torch.tensor([{values}], dtype=torch.int{bits}, device=device),")
}

struct Python<'a> {
    source: Source<'a>,
    plan: &'a Plan,
    /// Whether a list of ops must let go of its tensors, so that `del` frees them.
    frees: bool,
}

impl<'a> Writer<'a> for Python<'a> {
    fn source(&mut self) -> &mut Source<'a> {
        &mut self.source
    }

    fn declare(&mut self, _: &[Node]) {
        for role in [Role::Buffer, Role::Handle] {
            if self.source.scope.needs_map(role) {
                self.source.line(format!("{} = {{}}", role.map()));
            }
        }
    }

    fn statement(&mut self, node: &Node) {
        let source = &self.source;
        let code = match node.kind {
            Kind::Alloc(data) => format!("{} = {}", source.buffer(node), self.payload(node, data)),
            Kind::Fill(data) => {
                format!("{}.copy_({})", self.tensor(node, data), self.payload(node, data))
            }
            Kind::Expect(data) => {
                format!("expect({}, {})", self.tensor(node, data), self.content(node, data))
            }
            Kind::Free => format!("del {}", source.buffer(node)),
            Kind::Single { op, named } => {
                self.posted(node, named, format!("{}({})", function(op), self.arguments(node, op)))
            }
            Kind::Batch { named } => return self.batch(node, named),
            Kind::Member(_) => format!("ops.append({})", self.member(node)),
            Kind::Collective { group, named } => {
                let group = self.group(group);
                let call =
                    format!("dist.all_reduce(torch.ones(1, device=device){group}, async_op=True)");
                self.posted(node, named, call)
            }
            Kind::Barrier(group) => {
                format!("dist.barrier(async_op=True{}).wait()", self.group(group))
            }
            Kind::Wait { batch: true } => return self.wait_for_each(&source.handle(node), node),
            Kind::Wait { batch: false } => format!("{}.wait()", source.handle(node)),
            Kind::Drop => format!("del {}", source.handle(node)),
            Kind::Sync => "gpu.synchronize()".into(),
            Kind::Sleep { micros } => format!("time.sleep({})", f64::from(micros) / 1e6),
            Kind::Loop { .. } | Kind::Rank { .. } => unreachable!("the source writes blocks"),
        };
        self.source.noted(code, node);
    }
}

impl Python<'_> {
    fn batch(&mut self, node: &Node, named: bool) {
        let is_short = node.body.len() <= MEMBERS_ON_ONE_LINE
            && node.body.iter().all(|m| m.body.is_empty() && m.note.is_none());
        if is_short {
            let members = listed(node.body.iter().map(|member| self.member(member)));
            self.source.line(format!("ops = [{members}]"));
        } else {
            self.source.line("ops = []");
            self.statements(&node.body);
        }
        let post = "dist.batch_isend_irecv(ops)";
        if named {
            self.source.noted(format!("{} = {post}", self.source.handle(node)), node);
        } else {
            self.wait_for_each(post, node);
        }
        if self.frees {
            self.source.line("del ops");
        }
    }

    fn wait_for_each(&mut self, works: &str, node: &Node) {
        self.source.open(format!("for work in {works}:"));
        self.source.noted("work.wait()", node);
        self.source.close();
    }

    fn posted(&self, node: &Node, named: bool, call: String) -> String {
        if named { format!("{} = {call}", self.source.handle(node)) } else { call + ".wait()" }
    }

    fn member(&self, node: &Node) -> String {
        let Kind::Member(op) = node.kind else { unreachable!("a batch holds members") };
        format!("dist.P2POp({}, {})", function(op), self.arguments(node, op))
    }

    fn arguments(&self, node: &Node, op: Transfer) -> String {
        let tensor = match op.layout {
            None => self.tensor(node, op.data),
            Some(layout) => format!(
                "{}.as_strided([{}], [{}], {})",
                self.source.buffer(node),
                listed(&self.plan[layout].shape),
                listed(&self.plan[layout].strides),
                self.source.value(node, Field::Start),
            ),
        };
        let (peer, group) = (self.source.value(node, Field::Peer), self.group(op.group));
        format!("{tensor}, {peer}{group}{}", self.optional("tag", node, Field::Tag))
    }

    fn tensor(&self, node: &Node, data: Data) -> String {
        let (buffer, start) = (self.source.buffer(node), self.source.value(node, Field::Start));
        let end = start.clone() + self.source.value(node, Field::Count);
        match (data.whole, start.is_zero()) {
            (true, _) => buffer,
            (false, true) => format!("{buffer}[:{end}]"),
            (false, false) => format!("{buffer}[{start}:{end}]"),
        }
    }

    fn payload(&self, node: &Node, data: Data) -> String {
        let (dtype, count) = (data.dtype.torch_name(), self.source.value(node, Field::Count));
        format!("payload(torch.{dtype}, {count}, {})", self.content(node, data))
    }

    fn content(&self, node: &Node, data: Data) -> String {
        let (seed, start) =
            (self.source.value(node, Field::Seed), self.optional("start", node, Field::SeedStart));
        format!("seed={seed}{start}{}", if data.specials { ", specials=True" } else { "" })
    }

    fn optional(&self, keyword: &str, node: &Node, field: Field) -> String {
        let value = self.source.value(node, field);
        if value.is_zero() { String::new() } else { format!(", {keyword}={value}") }
    }

    fn group(&self, group: GroupId) -> String {
        match group {
            GroupId::WORLD => String::new(),
            _ => format!(", group=groups[\"{}\"]", self.source.scope.group(group)),
        }
    }
}

fn function(op: Transfer) -> &'static str {
    match op.direction {
        Direction::Send => "dist.isend",
        Direction::Recv => "dist.irecv",
    }
}
