//! The thread behind a command queue or an immediate list.
//!
//! The specification promises that commands start in order, and not that they end in order. So a
//! command that waits for an event holds up those behind it, but once it has started it only gets
//! a time at which it is due. A copy or a fill takes effect then, whole. A kernel that has to wait
//! falls due again, so that it holds up no command that it may overlap.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::abi::{Error, Status};
use super::command::{Command, Order, Progress, Task};
use super::delays::Delays;
use super::device::{Device, ENGINE_GROUPS};
use super::flag::Flag;
use super::memory::or_refuse;
use super::structures::ze_command_queue_desc_t;
use super::{lock, machine, progress};

const MODE_SYNCHRONOUS: u32 = 1;

/// A waiting kernel looks again after a fraction of the time that it has waited, within these
/// limits. Spinning would take the core from the process that it waits for.
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// When it is dropped, its thread runs what has been submitted and ends.
pub struct Engine {
    device: &'static Device,
    /// Whether a submission returns only when it has run.
    is_synchronous: bool,
    /// The thread starts with the first submission, since runtimes make queues that they never use.
    inbox: Mutex<Option<Inbox>>,
}

struct Inbox {
    sender: Sender<Submission>,
    /// That of the latest submission.
    done: Flag,
}

struct Submission {
    tasks: Vec<Task>,
    /// Set when these tasks and all earlier ones have ended.
    done: Flag,
}

impl Engine {
    pub fn new(device: &'static Device, desc: &ze_command_queue_desc_t) -> Result<Self, Error> {
        Error::INVALID_ARGUMENT.unless((desc.ordinal as usize) < ENGINE_GROUPS.len())?;
        Ok(Self { device, is_synchronous: desc.mode == MODE_SYNCHRONOUS, inbox: Mutex::new(None) })
    }

    pub fn submit(&self, commands: impl IntoIterator<Item = Command>) {
        let done = Flag::new(false);
        {
            let mut inbox = lock(&self.inbox);
            let inbox = inbox.get_or_insert_with(|| self.start());
            let tasks = commands.into_iter().map(|command| command.bind(self.device)).collect();
            let submission = Submission { tasks, done: done.clone() };
            inbox.sender.send(submission).expect("the thread outlives its sender");
            inbox.done = done.clone();
        }
        if self.is_synchronous {
            done.wait(None);
        }
    }

    /// Waits for everything that has been submitted.
    pub fn synchronize(&self, timeout_nanos: u64) -> Status {
        let done = lock(&self.inbox).as_ref().map(|inbox| inbox.done.clone());
        done.map_or(Ok(()), |done| done.synchronize(timeout_nanos))
    }

    fn start(&self) -> Inbox {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let number = STARTED.fetch_add(1, Ordering::Relaxed);
        let delays =
            Delays::new(machine().delay, [machine().seed, self.device.index.into(), number]);
        let runner = Runner { delays, running: Vec::new(), unreported: Vec::new() };
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name(format!("emulated-gpu-{}", self.device.index));
        or_refuse(thread.spawn(move || runner.run(&receiver)));
        Inbox { sender, done: Flag::new(true) }
    }
}

struct Runner {
    delays: Delays,
    running: Vec<Running>,
    /// The `done` flags of submissions whose tasks have all started.
    unreported: Vec<Flag>,
}

/// A task that has started.
struct Running {
    task: Task,
    due: Instant,
    /// When it last got further. While it is held back, that is when it will start.
    last_moved: Instant,
}

impl Runner {
    fn run(mut self, submissions: &Receiver<Submission>) {
        while let Some(submission) = self.receive(submissions) {
            submission.tasks.into_iter().for_each(|task| self.start(task));
            self.unreported.push(submission.done);
            self.report_if_idle();
        }
        self.finish_all();
    }

    /// Finishes tasks as they fall due, until the next submission comes or none can.
    fn receive(&mut self, submissions: &Receiver<Submission>) -> Option<Submission> {
        while let Some(due) = self.next_due() {
            let left = due.saturating_duration_since(Instant::now());
            match submissions.recv_timeout(left) {
                Ok(submission) => return Some(submission),
                Err(RecvTimeoutError::Timeout) => self.finish_due(),
                Err(RecvTimeoutError::Disconnected) => return None,
            }
        }
        submissions.recv().ok()
    }

    fn start(&mut self, task: Task) {
        let is_serial = task.order == Order::Serial;
        if is_serial {
            self.finish_all();
        }
        for flag in &task.waits {
            while !flag.wait(self.next_due()) {
                self.finish_due();
            }
        }
        let delay = if task.work.is_some() { self.delays.next() } else { Duration::ZERO };
        let due = Instant::now() + delay;
        self.running.push(Running { task, due, last_moved: due });
        if is_serial { self.finish_all() } else { self.finish_due() }
    }

    /// When there is something to do, if only to show that a task is being held back.
    fn next_due(&self) -> Option<Instant> {
        let earliest = self.running.iter().map(|running| running.due).min()?;
        Some(earliest.min(Instant::now() + progress::INTERVAL))
    }

    fn finish_due(&mut self) {
        let now = Instant::now();
        if self.running.iter().any(|running| running.last_moved > now) {
            progress::show();
        }
        let mut due: Vec<_> = self.running.extract_if(.., |running| running.due <= now).collect();
        due.sort_by_key(|running| running.due);
        for mut running in due {
            let outcome = running.task.advance();
            running.due = Instant::now();
            if outcome != Progress::Waiting {
                progress::show();
            }
            match outcome {
                Progress::Ended => continue,
                Progress::Moved => running.last_moved = running.due,
                Progress::Waiting => {
                    let waited = running.due - running.last_moved;
                    running.due += (waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                }
            }
            self.running.push(running);
        }
        self.report_if_idle();
    }

    fn finish_all(&mut self) {
        while let Some(due) = self.next_due() {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            self.finish_due();
        }
    }

    fn report_if_idle(&mut self) {
        if self.running.is_empty() {
            self.unreported.drain(..).for_each(|done| done.set());
        }
    }
}
