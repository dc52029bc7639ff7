//! Plain, IPC and counter-based events, and fences.

use crate::ze::*;

fn counter_based_event(ze: &Ze) -> usize {
    let counter_based = desc(0x2_0014, 1u32);
    let pool = Desc { next: (&raw const counter_based).cast(), ..desc(0x10, [1u32, 1]) };
    ze.event_in(ze.create("zeEventPoolCreate", &[ze.context, input(&pool), 0, 0]), 0)
}

#[test]
fn an_event_is_born_clear_and_stays_signalled_until_it_is_reset() {
    let ze = Ze::new();
    let (event, list) = (ze.event(), ze.in_order_list(0));
    let status = || ze.call("zeEventQueryStatus", &[event]);
    assert_eq!(ze.call("zeEventHostSynchronize", &[event, SHORT]), NOT_READY);
    ze.ok("zeEventHostSignal", &[event]);
    assert_eq!([status(), status()], [SUCCESS; 2]);
    ze.ok("zeEventHostReset", &[event]);
    assert_eq!(status(), NOT_READY);

    ze.ok("zeCommandListAppendSignalEvent", &[list, event]);
    ze.ok("zeEventHostSynchronize", &[event, usize::MAX]);
    ze.ok("zeCommandListAppendEventReset", &[list, event]);
    ze.finish(list);
    assert_eq!(status(), NOT_READY);
}

#[test]
fn an_index_lies_within_its_pool() {
    let ze = Ze::new();
    let arguments = [ze.pool(0), input(&desc(0x11, [4u32, 0, 0])), output(&mut 0usize)];
    assert_eq!(ze.call("zeEventCreate", &arguments), INVALID_ARGUMENT);
}

#[test]
fn an_ipc_event_wakes_a_list_of_another_driver() {
    let (owner, peer) = (Ze::new(), Ze::new());
    let pool = owner.pool(POOL_IPC);
    let events = [0, 1].map(|index| owner.event_in(pool, index));
    owner.ok("zeEventHostSignal", &[events[0]]);

    type Open = extern "C" fn(usize, IpcHandle, &mut usize) -> u32;
    let (handle, mut opened) = (owner.export("zeEventPoolGetIpcHandle", &[pool]), 0);
    let open = peer.function::<Open>("zeEventPoolOpenIpcHandle");
    assert_eq!(open(peer.context, handle, &mut opened), SUCCESS);
    peer.ok("zeEventQueryStatus", &[peer.event_in(opened, 0)]);

    let list = peer.in_order_list(1);
    peer.ok("zeCommandListAppendWaitOnEvents", &[list, 1, input(&peer.event_in(opened, 1))]);
    assert_eq!(peer.call("zeCommandListHostSynchronize", &[list, SHORT]), NOT_READY);
    owner.ok("zeEventHostSignal", &[events[1]]);
    peer.finish(list);
}

#[test]
fn a_counter_based_event_is_born_signalled_and_is_not_the_hosts_to_change() {
    let ze = Ze::new();
    let event = counter_based_event(&ze);
    ze.ok("zeEventQueryStatus", &[event]);
    assert_eq!(ze.call("zeEventHostReset", &[event]), UNSUPPORTED_FEATURE);
    assert_eq!(ze.call("zeEventHostSignal", &[event]), UNSUPPORTED_FEATURE);
}

#[test]
fn a_wait_for_a_counter_based_event_keeps_the_signal_that_it_was_submitted_after() {
    let ze = Ze::new();
    let event = counter_based_event(&ze);
    let [first, second, waiter] = [(); 3].map(|()| ze.in_order_list(0));
    let gate = ze.block(first);
    ze.ok("zeCommandListAppendSignalEvent", &[first, event]);
    assert_eq!(ze.call("zeEventQueryStatus", &[event]), NOT_READY);
    ze.ok("zeCommandListAppendWaitOnEvents", &[waiter, 1, input(&event)]);

    ze.ok("zeCommandListAppendSignalEvent", &[second, event]);
    ze.ok("zeEventHostSynchronize", &[event, LONG]);
    assert_eq!(ze.call("zeCommandListHostSynchronize", &[waiter, SHORT]), NOT_READY);
    ze.ok("zeEventHostSignal", &[gate]);
    ze.finish(waiter);
}

#[test]
fn a_fence_is_signalled_when_its_submission_has_run() {
    let ze = Ze::with("gpus=1,delay-ns=1000000");
    let (queue, list, memory) = (ze.queue(), ze.regular_list(0), ze.device_memory(0, 16));
    let fence = ze.create("zeFenceCreate", &[queue, input(&desc(0x12, 0u32))]);
    let gate = ze.block(list);
    (0..16).for_each(|offset| ze.fill(list, memory + offset, 7, 1, 0));
    ze.ok("zeCommandListClose", &[list]);
    ze.execute(queue, list, fence);
    assert_eq!(ze.call("zeFenceHostSynchronize", &[fence, SHORT]), NOT_READY);

    ze.ok("zeEventHostSignal", &[gate]);
    ze.ok("zeFenceHostSynchronize", &[fence, LONG]);
    assert_eq!(ze.read(0, memory, 16), [7; 16]);
    ze.ok("zeFenceReset", &[fence]);
    assert_eq!(ze.call("zeFenceQueryStatus", &[fence]), NOT_READY);
}
