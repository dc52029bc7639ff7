//! Schedules of the true minimum's size, and the proof that they fail.

use std::fmt::Write;

use p2pfuzz::Runner;
use p2pfuzz::schedule::{Dtype, Plan, Rank, Schedule};
use p2pfuzz::sim::check::check;
use p2pfuzz::sim::fault::{Condition, Defect, Fault, Flag, Quantity};
use p2pfuzz::sim::machine::Simulator;

use crate::PROFILE;
use crate::minimum::{Size, Victim, asks};

/// Enough for a failure that needs a certain timing.
const RUNS: u32 = 200;

/// The catalogue's defects whose conditions a [`Victim`] can't describe, each with the reason why
/// nothing smaller trips it.
const BY_HAND: [(&str, &str); 6] = [
    ("oneccl-serial-group", RECEIVES_FIRST),
    ("oneccl-group-waits-last", RECEIVES_FIRST),
    (
        "oneccl-reorder",
        "ranks 2  # Without sends to self, three ops on a rank are three messages.
         rank 0: buf a u8[3]; batch { send a[0..1] to 1; send a[1..2] to 1; send a[2..3] to 1 }
         rank 1: buf x u8[3]; batch { recv x[0..1] from 0; recv x[1..2] from 0; recv x[2..3] from 0 }",
    ),
    (
        "gloo-second-wait",
        "ranks 2  # One message is the least of all.
         rank 0: buf a u8[1]; h = send a to 1; wait h; wait h
         rank 1: buf x u8[1]; recv x from 0",
    ),
    (
        "nccl-self-in-batch",
        "ranks 1  # Two chunks are two messages.
         rank 0: buf a u8[1]; buf x u8[1]; buf y u8[1]
         batch { send a to 0; recv x from 0; send a to 0; recv y from 0 }",
    ),
    (
        "subgroup-wrong-rank",
        "ranks 3  # A group of two renumbers a member only if it leaves a lower rank out.
         group g = 1 2
         rank 1: buf a u8[1]; send a to 2 in g
         rank 2: buf x u8[1]; recv x from 1 in g",
    ),
];

const RECEIVES_FIRST: &str = "ranks 2  # An op after a receive is a second message.
    rank 0: buf a u8[1]; buf x u8[1]; batch { recv x from 1; send a to 1 }
    rank 1: buf a u8[1]; buf x u8[1]; batch { recv x from 0; send a to 0 }";

/// The size of the smallest schedule that trips `fault`; none if no `ok` schedule does.
///
/// It is an error if the witness isn't `ok`, has another size, or doesn't fail.
pub fn true_minimum(fault: &Fault) -> Result<Option<Size>, String> {
    let models = |name| Defect::named(name).is_some_and(|defect| defect.fault() == *fault);
    if let Some((_, text)) = BY_HAND.iter().find(|(name, _)| models(name)) {
        return prove(fault, text).map(Some);
    }
    if let Some(condition) = fault.conditions.0.iter().find(|condition| !is_understood(condition)) {
        return Err(format!("the benchmark can't work out a minimum under `{condition}`"));
    }
    let Some(victim) = Victim::cheapest(fault) else { return Ok(None) };
    match prove(fault, &Witness::text(fault, victim))? {
        size if size == victim.least_size() => Ok(Some(size)),
        size => Err(format!("the witness has {size}, not {}", victim.least_size())),
    }
}

fn is_understood(condition: &Condition) -> bool {
    use Flag::{Batched, Misaligned, NotLast, Reused, Single, Subgroup, ToSelf};
    match *condition {
        Condition::Flag(flag) => {
            [Batched, Single, ToSelf, Subgroup, Misaligned, NotLast, Reused].contains(&flag)
        }
        Condition::FlagAt(_, flag) => flag == Batched,
        Condition::Compare(quantity, ..) => {
            !matches!(quantity, Quantity::InFlight | Quantity::Chunks)
        }
        _ => true,
    }
}

fn prove(fault: &Fault, text: &str) -> Result<Size, String> {
    let attempt = || -> Result<_, Box<dyn std::error::Error>> {
        let mut schedule: Schedule = text.parse()?;
        let plan = Plan::lower(&schedule)?;
        if !check(&plan, PROFILE).is_ok() {
            return Err("it isn't ok".into());
        }
        let certain = fault.conditions.0.iter().filter(|it| !matches!(it, Condition::Chance(_)));
        let mut simulator =
            Simulator::new(PROFILE, vec![Fault::new(fault.effect, certain.copied())]);
        let mut runner = Runner::new(&mut simulator)?;
        // One byte of a write in 255 equals that of another. Spare buffers shift the writes.
        for run in 0..RUNS {
            if runner.repeat(&schedule, 1)?.failures > 0 {
                return Ok(Size::of(&plan));
            }
            schedule.rank(0).buf(&format!("spare{run}"), Dtype::U8, 1);
        }
        Err("it doesn't fail".into())
    };
    attempt().map_err(|error| format!("its witness is wrong: {error}\n{text}"))
}

/// A message's two ops.
struct Message {
    send: String,
    recv: String,
}

/// The victim's sender posts one batch of the wanted size. Its receiver takes the rest of that
/// batch first and the victim last, after a sleep, which gives every effect a way to show.
struct Witness {
    victim: Victim,
    /// What follows each op: its group.
    suffix: &'static str,
    ranks: Vec<String>,
    messages: usize,
}

impl Witness {
    fn text(fault: &Fault, victim: Victim) -> String {
        let ranks = victim.least_size().ranks;
        let suffix = if asks(fault, Flag::Subgroup) { " in g" } else { "" };
        let mut witness = Self {
            victim,
            suffix,
            ranks: vec![format!("barrier{suffix}\n"); ranks as usize],
            messages: 0,
        };
        if asks(fault, Flag::Reused) {
            witness.say(victim.src, "buf old u8[1]; free old");
        }
        witness.compose(asks(fault, Flag::Misaligned));
        let members: Vec<_> = (0..ranks).map(|rank| rank.to_string()).collect();
        let header = format!("ranks {ranks}\ngroup g = {}\n", members.join(" "));
        witness
            .ranks
            .iter()
            .enumerate()
            .fold(header, |text, (rank, lines)| text + &format!("rank {rank}:\n{lines}"))
    }

    fn compose(&mut self, misaligned: bool) {
        let Victim { src, dst, nth, batch_ops, has_twin, has_follower, .. } = self.victim;
        let victim = self.full_size(misaligned);
        let twin = has_twin.then(|| self.full_size(false));
        let room = if src == dst { batch_ops / 2 } else { batch_ops }.saturating_sub(1);
        let twin_inside = twin.as_ref().filter(|_| room > 0);
        let earlier = (nth - 1).min(room - u64::from(twin_inside.is_some() || has_follower));
        for _ in earlier..nth - 1 {
            let message = self.filler(src, dst);
            self.exchange(&message, "");
        }
        let before: Vec<_> = (0..earlier).map(|_| self.filler(src, dst)).collect();
        let later = room - earlier - u64::from(twin_inside.is_some());
        let after: Vec<_> = (0..later).map(|_| self.filler(dst, src)).collect();

        let channel = before.iter().chain([&victim]).chain(twin_inside);
        if src == dst {
            let odd = (batch_ops % 2 == 1).then(|| self.filler(src, Rank::from(src == 0)));
            let ops = channel.chain(&after).flat_map(|message| [&message.send, &message.recv]);
            self.post(src, "h = ", ops.chain(odd.iter().map(|message| &message.send)));
            self.post(Rank::from(src == 0), "", odd.iter().map(|message| &message.recv));
        } else {
            let sends = channel.map(|message| &message.send);
            self.post(src, "h = ", sends.chain(after.iter().map(|message| &message.recv)));
            let recvs = before.iter().map(|message| &message.recv);
            self.post(dst, "", recvs.chain(after.iter().map(|message| &message.send)));
            self.say(dst, "sleep 10ms");
            self.post(dst, "", [&victim.recv]);
            self.post(dst, "", twin_inside.map(|message| &message.recv));
        }
        if let Some(twin) = twin.as_ref().filter(|_| twin_inside.is_none()) {
            self.exchange(twin, "g = ");
        }
        self.say(src, "wait h; write a1");
    }

    fn full_size(&mut self, misaligned: bool) -> Message {
        let Victim { src, dst, dtype, bytes, .. } = self.victim;
        self.message(src, dst, dtype.name(), bytes / dtype.size(), misaligned.into())
    }

    fn filler(&mut self, src: Rank, dst: Rank) -> Message {
        self.message(src, dst, "u8", self.victim.filler_bytes(), 0)
    }

    fn message(&mut self, src: Rank, dst: Rank, dtype: &str, len: u64, offset: u64) -> Message {
        self.messages += 1;
        let (id, end, suffix) = (self.messages, offset + len, self.suffix);
        self.say(src, &format!("buf a{id} {dtype}[{end}]"));
        self.say(dst, &format!("buf x{id} {dtype}[{len}]"));
        Message {
            send: format!("send a{id}[{offset}..{end}] to {dst}{suffix}"),
            recv: format!("recv x{id} from {src}{suffix}"),
        }
    }

    /// Posts a message of the victim's channel on its own.
    fn exchange(&mut self, message: &Message, handle: &str) {
        let Victim { src, dst, .. } = self.victim;
        if src == dst {
            self.post(src, handle, [&message.send, &message.recv]);
        } else {
            self.post(src, handle, [&message.send]);
            self.post(dst, "", [&message.recv]);
        }
    }

    /// Posts `ops`, if there are any, as a batch if the victim is in one.
    fn post<'a>(&mut self, rank: Rank, handle: &str, ops: impl IntoIterator<Item = &'a String>) {
        let ops = ops.into_iter().map(String::as_str).collect::<Vec<_>>().join("\n");
        match self.victim.batch_ops {
            _ if ops.is_empty() => {}
            0 => self.say(rank, &format!("{handle}{ops}")),
            _ => self.say(rank, &format!("{handle}batch {{ {ops} }}")),
        }
    }

    fn say(&mut self, rank: Rank, statements: &str) {
        writeln!(self.ranks[rank as usize], "{statements}").expect("a string takes any text");
    }
}
