//! Writes a program for `torch.distributed`.

use minijinja::{Value, context};
use p2pfuzz_hw::oneccl;
use p2pfuzz_schedule::payload::special_values;
use p2pfuzz_schedule::plan::{Post, PostKind, RankPlan};
use p2pfuzz_schedule::{CollectiveKind, Direction, Dtype, GroupId, Plan};

use super::node::{Call, Data, Field, Kind, Node, Stream, Transfer};
use super::program::{Program, Splits};
use super::source::{Source, Syntax, Writer};
use super::variables::Role;
use super::{Frame, Options};
use crate::words::commas;

const TEMPLATE: &str = include_str!("repro.py.jinja");
/// A batch with more members gets a line for each.
const MEMBERS_ON_ONE_LINE: usize = 2;
/// Outside loops, progress is noted after this many statements that may block.
const WAITS_PER_NOTE: usize = 20;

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
    let mut python = Python {
        source: Source::new(program, &SYNTAX),
        plan,
        splits: &program.splits,
        streams: &program.streams,
        frees,
        waits: 0,
    };
    let specials: Vec<_> = program.dtypes_with_specials().map(specials_entry).collect();
    // The ranks of a torch program may be on several machines, so it doesn't choose an interface.
    let xpu_variables = oneccl::variables_for(oneccl::Device::Gpu, false);
    let xpu_variables = xpu_variables.into_iter().map(|(name, value)| context! { name, value });
    let own = context! {
        statements => python.ranks(program),
        streams => plan.has_streams(),
        cpu => options.is_for_gloo(),
        needed_device => options.setup.torch_device.unwrap_or_default(),
        eager => options.profile.lazy_connections && !options.profile.lazy_communicators,
        starts_with_some_ranks => !first_communicator_has_every_rank(plan),
        shares_gpu => options.setup.shares_gpu,
        specials => specials.join("\n"),
        xpu_variables => Value::from_iter(xpu_variables),
    };
    frame.render(TEMPLATE, own)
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
    let (name, values) = (dtype.torch_name(), commas(values));
    format!("    torch.{name}: torch.tensor([{values}], dtype=torch.int{bits}, device=device),")
}

struct Python<'a> {
    source: Source<'a>,
    plan: &'a Plan,
    splits: &'a [Splits],
    streams: &'a [String],
    /// Whether a list of ops must let go of its tensors, so that `del` frees them.
    frees: bool,
    /// How many statements that may block have been written.
    waits: usize,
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
        self.code(node);
        if node.kind.may_block() {
            self.waits += 1;
            if self.source.is_in_loop() || self.waits.is_multiple_of(WAITS_PER_NOTE) {
                self.source.line("progress.set()");
            }
        }
    }
}

impl Python<'_> {
    fn code(&mut self, node: &Node) {
        let source = &self.source;
        let stream = |Stream(index)| format!("streams[\"{}\"]", self.streams[index]);
        let event = || format!("events[{}]", source.value(node, Field::Event));
        let code = match node.kind {
            Kind::Alloc(data) => {
                let to_cpu = if data.is_for_gloo { ".cpu()" } else { "" };
                let payload = self.payload(node, data);
                let payload =
                    if data.is_for_any_stream { format!("keep({payload})") } else { payload };
                format!("{} = {payload}{to_cpu}", source.buffer(node))
            }
            Kind::Fill(data) => {
                format!("{}.copy_({})", self.tensor(node, data), self.payload(node, data))
            }
            Kind::Expect(data) => {
                format!("expect({}, {})", self.tensor(node, data), self.content(node, data))
            }
            Kind::Stage(_) => unreachable!("torch makes its payloads on the device"),
            Kind::Free => format!("del {}", source.buffer(node)),
            Kind::Single { op, named } => {
                self.posted(node, named, format!("{}({})", function(op), self.arguments(node, op)))
            }
            Kind::Batch { named } => return self.batch(node, named),
            Kind::Member(_) => format!("ops.append({})", self.member(node)),
            Kind::Collective { group, named } => {
                let floats = 4 * self.plan.world.size(group);
                let group = self.group(group);
                let call = format!(
                    "dist.all_reduce(torch.ones({floats}, device=device){group}, async_op=True)"
                );
                self.posted(node, named, call)
            }
            Kind::Call(call) => self.posted(node, call.named, self.collective(node, call)),
            Kind::Barrier(group) => {
                format!("dist.barrier(async_op=True{}).wait()", self.group(group))
            }
            Kind::Wait { batch: true } => return self.wait_for_each(&source.handle(node), node),
            Kind::Wait { batch: false } => format!("{}.wait()", source.handle(node)),
            Kind::Drop => format!("del {}", source.handle(node)),
            Kind::Sync => "gpu.synchronize()".into(),
            Kind::Use(it) => format!("gpu.set_stream({})", stream(it)),
            Kind::Record => format!("{} = gpu.current_stream().record_event()", event()),
            Kind::WaitEvent => format!("gpu.current_stream().wait_event({})", event()),
            Kind::WaitStream(it) => format!("gpu.current_stream().wait_stream({})", stream(it)),
            Kind::SyncEvent => format!("{}.synchronize()", event()),
            Kind::SyncStream(it) => format!("{}.synchronize()", stream(it)),
            Kind::Sleep { micros } => format!("time.sleep({})", f64::from(micros) / 1e6),
            Kind::Loop { .. } | Kind::Rank { .. } => unreachable!("the source writes blocks"),
        };
        self.source.noted(code, node);
    }

    fn batch(&mut self, node: &Node, named: bool) {
        let is_short = node.body.len() <= MEMBERS_ON_ONE_LINE
            && node.body.iter().all(|m| m.body.is_empty() && m.note.is_none());
        if is_short {
            let members = commas(node.body.iter().map(|member| self.member(member)));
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

    fn collective(&self, node: &Node, call: Call) -> String {
        let operands: Vec<_> = node.operands().map(|(node, op)| self.view(node, op)).collect();
        let (input, output) = (&operands[0], &operands[operands.len() - 1]);
        let root = self.source.value(node, Field::Peer);
        let members = self.plan.world.size(call.group);
        // Of a gather or a scatter, only the root has the long operand.
        let parts = |whole: &str| match operands.len() {
            1 => "None".into(),
            _ => format!("list({whole}.tensor_split({members}))"),
        };
        let start = match call.kind {
            CollectiveKind::AllToAll => format!("all_to_all_single({output}, {input}"),
            CollectiveKind::AllGather => format!("all_gather_into_tensor({output}, {input}"),
            CollectiveKind::Broadcast => format!("broadcast({input}, src={root}"),
            CollectiveKind::AllReduce => format!("all_reduce({input}"),
            CollectiveKind::ReduceScatter => format!("reduce_scatter_tensor({output}, {input}"),
            CollectiveKind::Reduce => format!("reduce({input}, dst={root}"),
            CollectiveKind::Gather => format!("gather({input}, {}, dst={root}", parts(output)),
            CollectiveKind::Scatter => format!("scatter({output}, {}, src={root}", parts(input)),
        };
        let mut arguments = vec![start];
        if let Some(Splits { sending, receiving }) = call.splits.map(|index| &self.splits[index]) {
            arguments.extend([receiving, sending].map(|splits| format!("{splits:?}")));
        }
        if let Some(reduction) = call.reduction {
            arguments.push(format!("op=dist.ReduceOp.{}", reduction.name().to_uppercase()));
        }
        format!("dist.{}{}, async_op=True)", commas(arguments), self.group(call.group))
    }

    fn view(&self, node: &Node, op: Transfer) -> String {
        match op.layout {
            None => self.tensor(node, op.data),
            Some(layout) => format!(
                "{}.as_strided([{}], [{}], {})",
                self.source.buffer(node),
                commas(&self.plan[layout].shape),
                commas(&self.plan[layout].strides),
                self.source.value(node, Field::Start),
            ),
        }
    }

    fn arguments(&self, node: &Node, op: Transfer) -> String {
        let tensor = self.view(node, op);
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
        // A copy of a bool tensor need not keep bytes other than 0 and 1.
        let dtype = if data.dtype == Dtype::Bool { "uint8" } else { data.dtype.torch_name() };
        let count = self.source.value(node, Field::Count);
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
