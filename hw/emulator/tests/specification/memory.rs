//! Allocations, copies, fills and IPC.

use std::os::unix::process::ExitStatusExt;
use std::ptr;

use crate::in_own_process;
use crate::ze::*;

const TYPE_UNKNOWN: u64 = 0;
const TYPE_HOST: u64 = 1;
const TYPE_DEVICE: u64 = 2;
const SIGABRT: i32 = 6;
const SIGSEGV: i32 = 11;

/// The type, the id and the device of the allocation that holds `address`.
fn describe(ze: &Ze, address: usize) -> (u64, u64, usize) {
    let mut properties = desc(0x17, [0u64; 3]);
    let arguments = [ze.context, address, output(&mut properties)];
    let device = ze.create("zeMemGetAllocProperties", &arguments);
    (properties.fields[0], properties.fields[1], device)
}

fn open(ze: &Ze, gpu: usize, handle: IpcHandle) -> Result<usize, u32> {
    type Open = extern "C" fn(usize, usize, IpcHandle, u32, &mut usize) -> u32;
    let mut address = 0;
    let open = ze.function::<Open>("zeMemOpenIpcHandle");
    match open(ze.context, ze.devices[gpu], handle, 0, &mut address) {
        SUCCESS => Ok(address),
        error => Err(error),
    }
}

#[test]
fn an_interior_address_resolves_to_its_allocation() {
    let ze = Ze::new();
    let memory = ze.device_memory(1, 1000);
    let (kind, _, device) = describe(&ze, memory + 999);
    assert_eq!((kind, device), (TYPE_DEVICE, ze.devices[1]));
    let mut start = 0usize;
    let size = ze.create("zeMemGetAddressRange", &[ze.context, memory + 999, output(&mut start)]);
    assert_eq!((start, size), (memory, 1000));
}

#[test]
fn an_unknown_or_freed_address_has_no_type() {
    let ze = Ze::new();
    let memory = ze.device_memory(0, 8);
    let (_, first_id, _) = describe(&ze, memory);
    ze.ok("zeMemFree", &[ze.context, memory]);
    assert_eq!(describe(&ze, memory).0, TYPE_UNKNOWN);
    assert_eq!(describe(&ze, input(&first_id)).0, TYPE_UNKNOWN);
    assert_eq!(ze.call("zeMemFree", &[ze.context, memory]), INVALID_ARGUMENT);
    assert_ne!(describe(&ze, ze.device_memory(0, 8)).1, first_id);
}

#[test]
fn sizes_and_alignments_are_checked_and_kept() {
    let (ze, desc) = (Ze::new(), desc(0x16, 0u32));
    let mut address = 0usize;
    let out = output(&mut address);
    let arguments = |size, alignment| [ze.context, input(&desc), size, alignment, out];
    assert_eq!(ze.call("zeMemAllocHost", &arguments(0, 0)), 0x7800_0009);
    assert_eq!(ze.call("zeMemAllocHost", &arguments(usize::MAX, 0)), 0x7800_0009);
    assert_eq!(ze.call("zeMemAllocHost", &arguments(8, 24)), 0x7800_000a);
    assert_eq!(ze.create("zeMemAllocHost", &arguments(8, 1 << 24)[..4]) % (1 << 24), 0);
}

#[test]
fn the_host_and_a_device_see_the_same_host_memory() {
    let ze = Ze::new();
    let memory = ze.create("zeMemAllocHost", &[ze.context, input(&desc(0x16, 0u32)), 4, 0]);
    assert_eq!(describe(&ze, memory).0, TYPE_HOST);
    // SAFETY: these four bytes of host memory were just allocated.
    unsafe { ptr::with_exposed_provenance_mut::<[u8; 4]>(memory).write(*b"host") };
    assert_eq!(ze.read(1, memory, 4), b"host");
}

#[test]
fn a_fill_copies_its_pattern_when_it_is_appended() {
    const LEN: usize = 100_000;
    let ze = Ze::new();
    let (memory, list) = (ze.device_memory(0, LEN + 1), ze.in_order_list(0));
    let gate = ze.block(list);
    let mut pattern = *b"abcd";
    ze.ok("zeCommandListAppendMemoryFill", &[list, memory, output(&mut pattern), 4, LEN]);
    std::hint::black_box(&mut pattern).fill(0);
    ze.ok("zeEventHostSignal", &[gate]);
    ze.finish(list);
    assert!(ze.read(0, memory, LEN + 1) == [b"abcd".repeat(LEN / 4), vec![0]].concat());
}

#[test]
fn an_ipc_handle_gives_another_driver_the_same_memory() {
    let (owner, peer) = (Ze::new(), Ze::new());
    let memory = owner.device_memory(0, 4);
    let opened = open(&peer, 1, owner.export("zeMemGetIpcHandle", &[owner.context, memory]));
    let opened = opened.unwrap();
    peer.fill(peer.immediate_list(1, 0, SYNCHRONOUS), opened + 1, 7, 2, 0);
    assert_eq!(owner.read(0, memory, 4), [0, 7, 7, 0]);

    // The mapping outlives the owner's allocation, and is closed rather than freed.
    owner.ok("zeMemFree", &[owner.context, memory]);
    assert_eq!(peer.read(1, opened, 4), [0, 7, 7, 0]);
    assert_eq!(peer.call("zeMemFree", &[peer.context, opened]), INVALID_ARGUMENT);
    peer.ok("zeMemCloseIpcHandle", &[peer.context, opened]);
    assert_eq!(describe(&peer, opened).0, TYPE_UNKNOWN);
}

#[test]
fn an_ipc_handle_lasts_until_it_is_put_as_often_as_it_was_got() {
    // Alone in its process, so that no other test's allocation takes the descriptor's number.
    let output = in_own_process(|| {
        let ze = Ze::new();
        let memory = ze.device_memory(0, 4);
        let put = ze.function::<extern "C" fn(usize, IpcHandle) -> u32>("zeMemPutIpcHandle");
        let [handle, _] = [(); 2].map(|()| ze.export("zeMemGetIpcHandle", &[ze.context, memory]));
        assert_eq!(put(ze.context, handle), SUCCESS);
        assert!(open(&ze, 1, handle).is_ok());
        assert_eq!(put(ze.context, handle), SUCCESS);
        assert_eq!(open(&ze, 1, handle), Err(INVALID_ARGUMENT));
    });
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_fault_spoils_only_the_copies_that_reach_for_a_peer_through_ipc() {
    let (owner, peer) = (Ze::new(), Ze::with("gpus=2,peer-access=true,fault=peer-read"));
    let memory = owner.device_memory(0, 2);
    owner.fill(owner.immediate_list(0, 0, SYNCHRONOUS), memory, 7, 2, 0);
    let opened = open(&peer, 1, owner.export("zeMemGetIpcHandle", &[owner.context, memory]));
    assert_eq!(peer.read(1, opened.unwrap(), 2), [0, 0]);
    assert_eq!(peer.read(0, opened.unwrap(), 2), [7, 7]);
}

#[test]
fn the_host_faults_on_device_memory() {
    let output = in_own_process(|| {
        let memory = ptr::with_exposed_provenance::<u8>(Ze::new().device_memory(0, 1));
        // SAFETY: it isn't safe, and this process exists to show that.
        unsafe { memory.read_volatile() };
    });
    assert_eq!(output.status.signal(), Some(SIGSEGV));
}

/// That is how oneCCL's C API tells device memory from the host's.
#[test]
fn device_memory_is_not_even_mapped() {
    unsafe extern "C" {
        safe fn msync(address: usize, len: usize, flags: i32) -> i32;
    }
    const MS_ASYNC: i32 = 1;
    let ze = Ze::new();
    let host_memory = ze.create("zeMemAllocHost", &[ze.context, input(&desc(0x16, 0u32)), 1, 0]);
    assert_eq!(msync(host_memory, 1, MS_ASYNC), 0);
    assert_eq!(msync(ze.device_memory(0, 1), 1, MS_ASYNC), -1);
}

#[test]
fn a_copy_past_the_end_is_a_page_fault_even_if_its_end_overflows() {
    let output = in_own_process(|| {
        let ze = Ze::new();
        let memory = ze.device_memory(0, 8);
        ze.copy(ze.in_order_list(0), memory + 4, memory, usize::MAX - 1);
    });
    assert_eq!(output.status.signal(), Some(SIGABRT));
    assert!(output.stderr.starts_with(b"page fault on emulated GPU 0"), "{output:?}");
}

#[test]
fn reaching_for_a_peer_without_access_is_a_page_fault() {
    let output = in_own_process(|| {
        let ze = Ze::with("gpus=2");
        ze.read(1, ze.device_memory(0, 8), 8);
    });
    assert_eq!(output.status.signal(), Some(SIGABRT));
    assert!(output.stderr.ends_with(b"no access to the memory of GPU 0\n"), "{output:?}");
}
