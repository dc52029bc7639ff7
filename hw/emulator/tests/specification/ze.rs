//! Just enough of a Level Zero client. Its constants and layouts are written apart from the
//! driver's, so that a mistake in either shows.

use std::ffi::c_void;
use std::ptr;

use libloading::Library;
use p2pfuzz_emulator::Machine;

pub const SUCCESS: u32 = 0;
pub const NOT_READY: u32 = 1;
pub const UNSUPPORTED_FEATURE: u32 = 0x7800_0003;
pub const INVALID_ARGUMENT: u32 = 0x7800_0004;
pub const QUEUE_IN_ORDER: u32 = 2;
pub const LIST_IN_ORDER: u32 = 8;
pub const POOL_IPC: u32 = 2;
pub const SYNCHRONOUS: u32 = 1;
pub const ASYNCHRONOUS: u32 = 2;

/// Timeouts in nanoseconds: for what must happen, and for what must not.
pub const LONG: usize = 60_000_000_000;
pub const SHORT: usize = 20_000_000;

/// A descriptor or a set of properties.
#[repr(C)]
pub struct Desc<T> {
    pub stype: u32,
    pub next: *const c_void,
    pub fields: T,
}

pub fn desc<T>(stype: u32, fields: T) -> Desc<T> {
    Desc { stype, next: ptr::null(), fields }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle(pub [u8; 64]);

/// A pointer to an input, as an argument.
pub fn input<T: ?Sized>(value: &T) -> usize {
    ptr::from_ref(value).expose_provenance()
}

/// A pointer to an output, as an argument.
pub fn output<T: ?Sized>(value: &mut T) -> usize {
    ptr::from_mut(value).expose_provenance()
}

/// A driver of its own, which shares no state with another, as if it were in another process.
pub struct Ze {
    library: Library,
    pub driver: usize,
    pub devices: Vec<usize>,
    pub context: usize,
}

impl Ze {
    /// Two sound GPUs without delays.
    pub fn new() -> Self {
        Self::with("gpus=2,peer-access=true")
    }

    pub fn with(machine: &str) -> Self {
        let path = p2pfuzz_emulator::load(&machine.parse::<Machine>().unwrap()).unwrap();
        // SAFETY: the library has no initializers.
        let library = unsafe { Library::new(path) }.unwrap();
        let mut ze = Self { library, driver: 0, devices: Vec::new(), context: 0 };
        ze.ok("zeInit", &[0]);
        ze.driver = ze.create("zeDriverGet", &[output(&mut 1u32)]);
        let (mut count, mut devices) = (32u32, [0usize; 32]);
        ze.ok("zeDeviceGet", &[ze.driver, output(&mut count), output(&mut devices)]);
        ze.devices = devices[..count as usize].into();
        ze.context = ze.create("zeContextCreate", &[ze.driver, input(&desc(0xd, 0u32))]);
        ze
    }

    pub fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each caller names the function's type.
        *unsafe { self.library.get(name) }.unwrap()
    }

    /// Calls a function whose parameters are all integers or pointers. The C calling conventions
    /// let it ignore the surplus ones.
    pub fn call(&self, name: &str, arguments: &[usize]) -> u32 {
        type Any = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize) -> u32;
        let at = |index| arguments.get(index).copied().unwrap_or(0);
        self.function::<Any>(name)(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7))
    }

    #[track_caller]
    pub fn ok(&self, name: &str, arguments: &[usize]) {
        assert_eq!(self.call(name, arguments), SUCCESS, "{name}");
    }

    /// Calls a function whose last parameter receives a handle or an address.
    #[track_caller]
    pub fn create(&self, name: &str, arguments: &[usize]) -> usize {
        let mut made = 0usize;
        self.ok(name, &[arguments, &[output(&mut made)]].concat());
        made
    }

    pub fn device_memory(&self, gpu: usize, size: usize) -> usize {
        let desc = desc(0x15, [0u32; 2]);
        self.create("zeMemAllocDevice", &[self.context, input(&desc), size, 0, self.devices[gpu]])
    }

    pub fn immediate_list(&self, gpu: usize, flags: u32, mode: u32) -> usize {
        let desc = desc(0xe, [0, 0, flags, mode, 0]);
        self.create(
            "zeCommandListCreateImmediate",
            &[self.context, self.devices[gpu], input(&desc)],
        )
    }

    pub fn in_order_list(&self, gpu: usize) -> usize {
        self.immediate_list(gpu, QUEUE_IN_ORDER, ASYNCHRONOUS)
    }

    pub fn regular_list(&self, flags: u32) -> usize {
        let desc = desc(0xf, [0, flags]);
        self.create("zeCommandListCreate", &[self.context, self.devices[0], input(&desc)])
    }

    pub fn queue(&self) -> usize {
        let desc = desc(0xe, [0, 0, 0, ASYNCHRONOUS, 0]);
        self.create("zeCommandQueueCreate", &[self.context, self.devices[0], input(&desc)])
    }

    pub fn execute(&self, queue: usize, list: usize, fence: usize) {
        self.ok("zeCommandQueueExecuteCommandLists", &[queue, 1, input(&list), fence]);
    }

    pub fn pool(&self, flags: u32) -> usize {
        self.create("zeEventPoolCreate", &[self.context, input(&desc(0x10, [flags, 4])), 0, 0])
    }

    pub fn event_in(&self, pool: usize, index: u32) -> usize {
        self.create("zeEventCreate", &[pool, input(&desc(0x11, [index, 0, 0]))])
    }

    pub fn event(&self) -> usize {
        self.event_in(self.pool(0), 0)
    }

    /// Holds `list` up until the returned event is signalled.
    pub fn block(&self, list: usize) -> usize {
        let gate = self.event();
        self.ok("zeCommandListAppendWaitOnEvents", &[list, 1, input(&gate)]);
        gate
    }

    pub fn fill(&self, list: usize, to: usize, byte: u8, len: usize, signal: usize) {
        self.ok("zeCommandListAppendMemoryFill", &[list, to, input(&byte), 1, len, signal]);
    }

    pub fn copy(&self, list: usize, to: usize, from: usize, len: usize) {
        self.ok("zeCommandListAppendMemoryCopy", &[list, to, from, len]);
    }

    pub fn finish(&self, list: usize) {
        self.ok("zeCommandListHostSynchronize", &[list, LONG]);
    }

    /// What `gpu` finds at `address`.
    pub fn read(&self, gpu: usize, address: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0xee; len];
        let list = self.immediate_list(gpu, 0, SYNCHRONOUS);
        self.copy(list, output(&mut bytes[..]), address, len);
        self.ok("zeCommandListDestroy", &[list]);
        bytes
    }

    /// The IPC handle that `name` gives, with no more of it than oneCCL passes on.
    pub fn export(&self, name: &str, arguments: &[usize]) -> IpcHandle {
        let mut handle = IpcHandle([0; 64]);
        self.ok(name, &[arguments, &[output(&mut handle)]].concat());
        handle.0[4..].fill(0xee);
        handle
    }
}
