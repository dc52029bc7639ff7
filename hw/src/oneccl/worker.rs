//! One rank of the `oneccl` backend.

use std::ffi::OsStr;
use std::thread;
use std::time::Duration;

use oneccl_sys::{CApi, Context, DeviceKind, Error, Install, Library};
use p2pfuzz_schedule::BackendError;
use p2pfuzz_schedule::payload::Formulas;
use p2pfuzz_schedule::plan::StreamId;

use super::buffers::Buffers;
use super::posting::{Post, Posting};
use super::rendezvous::Rendezvous;
use super::{Config, Device, collectives, forker};
use crate::Transport;
use crate::protocol::{Description, Reply, Request, Start, Step, Trouble, TroubleKind};
use crate::worker::Connection;

/// A long run marks its streams this often, to show that they drain. A short one is left exactly as
/// a program would run it.
const STEPS_PER_MARK: u32 = 32;

struct Rank {
    buffers: Buffers,
    posting: Posting,
}

struct Loaded {
    library: Library,
    c_api: Option<&'static CApi>,
    /// How many there are of the kind that was asked for.
    devices: u32,
}

/// Prints how many devices there are, or why there are none.
pub(crate) fn probe(config: &OsStr) -> Result<(), BackendError> {
    print!("{}", crate::worker::answer(load(&parse(config)?).map(|loaded| loaded.devices)));
    Ok(())
}

/// Forks the ranks of each launch. It returns `Ok` only in a child, which is to be a rank.
pub(crate) fn fork_ranks(config: &OsStr) -> Result<(), BackendError> {
    forker::serve(&parse(config)?).map_err(|cause| BackendError::Failed(cause.to_string()))
}

fn parse(config: &OsStr) -> Result<Config, BackendError> {
    serde_json::from_slice(config.as_encoded_bytes())
        .map_err(|cause| BackendError::Failed(cause.to_string()))
}

/// Serves the supervisor until it hangs up.
pub(crate) fn serve(mut connection: Connection) -> ! {
    let trouble = serve_until_trouble(&mut connection);
    connection.send(&Reply::Failed(trouble));
    loop {
        connection.receive();
    }
}

fn serve_until_trouble(connection: &mut Connection) -> Trouble {
    let Request::Start(start) = connection.receive() else { return unexpected("no `start`") };
    let mut rank = match Rank::start(&start, connection) {
        Ok(rank) => rank,
        Err(trouble) => return trouble,
    };
    loop {
        let (reply, step) = match connection.receive() {
            Request::Run { steps, streams, formulas } => {
                rank.run(steps, &streams, formulas, connection)
            }
            Request::LookAgain {} => {
                (rank.buffers.look_again().map(|reads| Reply::Healed { reads }), 0)
            }
            other => return unexpected(format_args!("{other:?} between runs")),
        };
        connection.send(&match reply {
            Ok(reply) => reply,
            Err(Error::Library(message)) if message.contains(collectives::NO_AVERAGE) => {
                Reply::Failed(Trouble { kind: TroubleKind::Refused, message })
            }
            Err(Error::Library(message)) => Reply::Error { step, message },
            Err(other) => Reply::Failed(other.into()),
        });
    }
}

fn unexpected(what: impl std::fmt::Display) -> Trouble {
    Trouble { kind: TroubleKind::Failed, message: format!("a oneCCL worker got {what}") }
}

fn sycl_kind(device: Device) -> DeviceKind {
    match device {
        Device::Gpu | Device::Emulated => DeviceKind::Gpu,
        Device::Cpu => DeviceKind::Cpu,
        Device::Host => DeviceKind::Host,
    }
}

fn load(config: &Config) -> Result<Loaded, Error> {
    let install = Install::find(Some(&config.root))?;
    let library = Library::load(&install)?;
    let c_api = config.uses_c_api().then(|| CApi::load(&install)).transpose()?;
    let root = install.root().display();
    let lack = match (library.device_count(sycl_kind(config.device))?, config.device) {
        (0, Device::Gpu | Device::Emulated) => format!(
            "no Level Zero GPU: the SYCL runtime of {root} found none through libze_loader.so.1. \
             Install Intel's GPU driver (`apt install libze1 libze-intel-gpu1`), and check access \
             to /dev/dri, ZE_AFFINITY_MASK and ONEAPI_DEVICE_SELECTOR; or use --device emulated"
        ),
        (0, Device::Cpu) => format!(
            "no SYCL CPU device: install intel-opencl-rt of the same version as intel-sycl-rt. \
             Looked for {root}/lib/libintelocl.so, and in OCL_ICD_FILENAMES and /etc/OpenCL/vendors"
        ),
        (0, Device::Host) if library.device_count(DeviceKind::Gpu)? == 0 => format!(
            "no SYCL device, without which oneCCL's groups abort even on host memory: install \
             intel-opencl-rt. Looked for {root}/lib/libintelocl.so, and in OCL_ICD_FILENAMES"
        ),
        (devices, _) => return Ok(Loaded { library, c_api, devices }),
    };
    Err(Error::Missing(lack))
}

impl Rank {
    fn start(start: &Start, connection: &mut Connection) -> Result<Self, Trouble> {
        let config: Config = serde_json::from_value(start.config.clone()).map_err(unexpected)?;
        let Loaded { library, c_api, devices } = load(&config)?;
        if config.device.is_gpu() && start.local_size > devices {
            let (host, ranks) = (crate::worker::host_name(), start.local_size);
            let message = format!("{host} has {ranks} ranks, but only {devices} GPUs");
            return Err(Trouble { kind: TroubleKind::Refused, message });
        }
        let (rank, size) = if start.spare { (0, 1) } else { (start.local_rank, start.local_size) };
        library.set_local_place(rank, size);
        let index = if config.device.is_gpu() { start.local_rank } else { 0 };
        let context = library.open(sycl_kind(config.device), index)?;
        let mut buffers = Buffers::new(context, config.device)?;
        let rendezvous = Rendezvous { context, c_api };
        let posting = Posting::new(rendezvous, &config, start, &mut buffers, connection)?;
        let description = describe(library, context, &config, start)?;
        check_transport(&description, &config)?;
        connection.send(&Reply::Described(description));
        connection.send(&Reply::Ready {});
        Ok(Self { buffers, posting })
    }

    /// Gives the reply, and the index of the step that it ended in.
    fn run(
        &mut self,
        steps: Vec<Step>,
        streams: &[StreamId],
        formulas: Formulas,
        connection: &mut Connection,
    ) -> (Result<Reply, Error>, u32) {
        let (progress, mut index) = (connection.progress(), 0);
        let run = || {
            progress.enter(index);
            self.posting.reset();
            self.buffers.reset(formulas)?;
            let awaited = steps.iter().filter_map(|step| match *step {
                Step::WaitStream { stream } | Step::SyncStream { stream } => Some(stream),
                _ => None,
            });
            if let Some(last) = awaited.chain(streams.iter().copied()).max() {
                self.buffers.streams.make_up_to(last.max(StreamId::HOST))?;
            }
            for step in steps {
                let stream = streams.get(index as usize).copied();
                self.buffers.streams.current = stream.unwrap_or(StreamId::DEFAULT);
                self.take(step, stream.is_some(), connection)?;
                if stream == Some(StreamId::HOST) {
                    self.buffers.stream().synchronize()?;
                }
                index += 1;
                if index % STEPS_PER_MARK == 0 {
                    for mark in self.posting.mark_streams(self.buffers.compute())? {
                        progress.expect(move || mark.is_reached().unwrap_or(false));
                    }
                }
                progress.enter(index);
            }
            let (diffs, guard_hits) = self.buffers.compare()?;
            Ok(Reply::Done { diffs, guard_hits })
        };
        (run(), index)
    }

    fn take(
        &mut self,
        step: Step,
        has_streams: bool,
        connection: &mut Connection,
    ) -> Result<(), Error> {
        let Self { buffers, posting } = self;
        let mut start = |id, group, post: Post| posting.post(id, group, post, buffers, connection);
        match step {
            Step::Single { post, group, op } => start(post, group, Post::Single(&op)),
            Step::Batch { post, group, ops } => start(post, group, Post::Batch(&ops)),
            Step::Collective { post, group, call } => {
                start(post, group, call.as_deref().map_or(Post::BareCollective, Post::Collective))
            }
            Step::Barrier { post, group } => start(post, group, Post::Barrier),
            Step::Wait { post } => posting.wait(post, buffers.stream()),
            // Destroying a oneCCL event may wait for it, so it is kept until the run's end.
            Step::Drop { .. } => Ok(()),
            Step::Sync {} => posting.synchronize(&mut buffers.streams),
            Step::Record { event } => buffers.streams.record(event),
            Step::WaitEvent { event } => buffers.streams.wait_event(buffers.streams.current, event),
            Step::WaitStream { stream } => buffers.streams.wait_stream(stream),
            Step::SyncEvent { event } => buffers.streams.sync_event(event),
            Step::SyncStream { stream } => buffers.streams.get_mut(stream).synchronize(),
            Step::Finish {} => posting.finish(buffers),
            Step::Alloc { slot, len, front, write, replaces, empty } => buffers.allocate(
                slot,
                front as usize,
                len as usize,
                write,
                replaces,
                empty && has_streams,
            ),
            Step::Fill { slot, offset, len, write } => buffers.fill(slot, offset, len, write),
            Step::Read { read, slot, offset, len, expected } => {
                buffers.read(read, slot, offset, len, expected)
            }
            Step::Free { slot } => buffers.free(slot),
            Step::Sleep { micros } => {
                thread::sleep(Duration::from_micros(micros.into()));
                Ok(())
            }
        }
    }
}

/// oneCCL falls back to the other transport when it can't load the one that was asked for.
fn check_transport(description: &Description, config: &Config) -> Result<(), Error> {
    let library = if config.transport == Transport::Mpi { "libmpi.so" } else { "libfabric.so" };
    if description.libraries.iter().any(|path| path.contains(library)) {
        return Ok(());
    }
    Err(Error::Missing(format!(
        "oneCCL couldn't load {library} for its {} transport; install impi-rt. Looked in {}/lib \
         and on LD_LIBRARY_PATH",
        config.transport.name(),
        config.root.display()
    )))
}

fn describe(
    library: Library,
    context: Context,
    config: &Config,
    start: &Start,
) -> Result<Description, Error> {
    let (mut description, release) = (Description::of_this_process(start), library.release()?);
    let device = context.device()?;
    let facts = [
        ("oneccl", Some(release.to_string())),
        ("ccl-root", Some(config.root.display().to_string())),
        ("transport", Some(config.transport.name().into())),
        ("device", Some(config.device.name().into())),
        ("driver", device.as_ref().map(|device| device.driver.clone())),
        ("api", config.uses_c_api().then(|| "c".into())),
        ("as-torch", config.as_torch.map(|release| release.to_string())),
    ];
    description
        .facts
        .extend(facts.into_iter().filter_map(|(name, fact)| Some((name.into(), fact?))));
    description.device = Some(device.map_or("host memory".into(), |device| device.name));
    description.versions.insert("libccl".into(), release.to_string());
    Ok(description)
}
