//! A rank's dump, as each recorder would write it.

use super::job::{Event, Kind, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Nccl,
    /// Its ring buffer holds this many entries.
    NcclWrapped(usize),
    NcclOnlyActive,
    /// The hook on torch 2.15's default backend.
    Nccl2,
    Gloo2_16,
    Gloo2_9,
    /// The same, where every op that hung has timed out.
    Gloo2_9TimedOut,
    Xccl2_9,
    Xccl2_10,
    Xccl2_13,
}

impl Format {
    pub fn library(self) -> &'static str {
        match self {
            Self::Nccl | Self::NcclWrapped(_) | Self::NcclOnlyActive => "nccl",
            Self::Nccl2 => "nccl2",
            Self::Gloo2_16 | Self::Gloo2_9 | Self::Gloo2_9TimedOut => "gloo",
            Self::Xccl2_9 | Self::Xccl2_10 | Self::Xccl2_13 => "xccl",
        }
    }

    fn is_hook(self) -> bool {
        matches!(self, Self::Nccl2 | Self::Gloo2_16)
    }

    pub fn hides_messages(self) -> bool {
        matches!(self, Self::Gloo2_9 | Self::Gloo2_9TimedOut)
    }
}

/// One group's counters.
#[derive(Clone, Copy, Default)]
struct Counts {
    collectives: i64,
    p2p: i64,
    ops: i64,
    enqueued: Option<i64>,
    completed: Option<i64>,
}

/// The names of the ops that `rank` posts for `event`.
fn op_names(run: &Run, event: &Event, rank: usize) -> Vec<String> {
    let within = |rank| run.program.groups[event.group].binary_search(&rank).unwrap();
    let peer = *event.members.iter().find(|&&member| member != rank).unwrap();
    let send = format!("send {}->{}", within(rank), within(peer));
    let receive = format!("recv {}<-{}", within(rank), within(peer));
    match event.kind {
        Kind::AllReduce => vec!["all_reduce".into()],
        Kind::Message if event.members[0] == rank => vec![send],
        Kind::Message => vec![receive],
        Kind::Exchange => vec![send, receive],
    }
}

pub fn dump(run: &Run, rank: usize, format: Format, start_ns: u64) -> String {
    let (library, is_hook) = (format.library(), format.is_hook());
    let description = |group| if group == 0 { "default_pg" } else { "undefined" };
    let mut counts = vec![Counts::default(); run.program.groups.len()];
    // Each with whether it reads `completed`.
    let mut entries: Vec<(String, bool)> = Vec::new();
    for (index, post) in run.posts[rank].iter().enumerate() {
        let event = &run.program.events[post.event];
        let (group, count) = (event.group, &mut counts[event.group]);
        let (is_collective, is_batch) =
            (event.kind == Kind::AllReduce, event.kind == Kind::Exchange);
        let has_finished = index < run.finished[rank];
        let (completed, retired) = match format {
            _ if library == "xccl" => (false, true),
            Format::Gloo2_9 => (false, has_finished),
            Format::Gloo2_9TimedOut => (false, true),
            Format::Nccl2 if is_batch => (true, true),
            _ => (has_finished, has_finished),
        };
        let mut write = |count: &Counts, name: &str, completed: bool, retired: bool| {
            let sizes =
                if name == "coalesced" { "[]".into() } else { format!("[[{}]]", post.elements) };
            let inputs = if is_hook && name.starts_with("recv") { "[]" } else { &sizes };
            let outputs = if is_hook && name.starts_with("send") { "[]" } else { &sizes };
            let function = if is_batch { "batch_isend_irecv" } else { "post" };
            let entry = format!(
                r#"{{"record_id":{},"pg_id":{group},"process_group":["{group}","{}"],
                "collective_seq_id":{},"p2p_seq_id":{},"op_id":{},"profiling_name":"{library}:{name}",
                "input_sizes":{inputs},"output_sizes":{outputs},"state":"{}","retired":{retired},
                "time_created_ns":{},"timeout_ms":600000,"frames":[
                {{"name":"{function}","filename":"/torch/distributed/c10d.py","line":1}},
                {{"name":"step","filename":"train.py","line":{}}}]}}"#,
                entries.len(),
                description(group),
                count.collectives,
                if format.hides_messages() { 0 } else { count.p2p },
                count.ops - i64::from(is_hook),
                if completed { "completed" } else { "scheduled" },
                start_ns + 100_000_000 * post.event as u64,
                post.event,
            );
            entries.push((entry, completed));
        };
        count.collectives += i64::from(is_collective);
        for (nth, name) in op_names(run, event, rank).iter().enumerate() {
            count.p2p += i64::from(!is_collective && (nth == 0 || is_hook));
            count.ops += i64::from(!is_collective || format != Format::Xccl2_9);
            let is_twice = format == Format::Xccl2_9 && event.kind == Kind::Message;
            if is_twice {
                write(count, name, has_finished, false);
            }
            if is_batch && !is_hook && !format.hides_messages() {
                write(count, name, false, false);
            } else if is_collective || !format.hides_messages() {
                write(count, name, completed, retired);
            }
        }
        match format {
            _ if !is_batch || is_hook || format.hides_messages() => {}
            Format::Xccl2_10 => {}
            Format::Xccl2_9 => write(count, "coalesced", has_finished, false),
            _ => write(count, "coalesced", completed, retired),
        }
        let seq = if is_collective { count.collectives } else { count.p2p };
        if is_collective || !format.hides_messages() {
            count.enqueued = Some(if library == "gloo" || is_hook {
                count.ops - i64::from(is_hook)
            } else {
                seq
            });
        }
        if retired && !matches!(format, Format::Xccl2_9 | Format::Xccl2_10) {
            count.completed = count.enqueued;
        }
    }
    match format {
        Format::NcclWrapped(kept) => drop(entries.drain(..entries.len().saturating_sub(kept))),
        Format::NcclOnlyActive => entries.retain(|&(_, completed)| !completed),
        _ => {}
    }

    let (mut configs, mut statuses) = (Vec::new(), Vec::new());
    for (group, Counts { enqueued, completed, .. }) in counts.into_iter().enumerate() {
        let members = &run.program.groups[group];
        if members.contains(&rank) && (group == 0 || !format.hides_messages()) {
            configs.push(format!(
                r#""{group}":{{"desc":"{}","ranks":"{members:?}"}}"#,
                description(group)
            ));
        }
        statuses.extend(enqueued.map(|enqueued| {
            let completed = completed.unwrap_or(-1);
            format!(r#""{group}":{{"last_enqueued_collective":{enqueued},"last_completed_collective":{completed}}}"#)
        }));
    }
    let entries: Vec<_> = entries.into_iter().map(|(entry, _)| entry).collect();
    let [configs, statuses, entries] = [configs, statuses, entries].map(|items| items.join(","));
    format!(r#"{{"pg_config":{{{configs}}},"pg_status":{{{statuses}}},"entries":[{entries}]}}"#)
}
