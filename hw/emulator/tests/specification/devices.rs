//! Discovery, and calls that aren't emulated.

use std::collections::HashSet;

use crate::ze::*;
use crate::{assert_refused, in_own_process};

#[test]
fn a_count_is_asked_for_and_then_corrected() {
    let ze = Ze::with("gpus=3");
    let get = |mut count: u32, out| {
        ze.ok("zeDeviceGet", &[ze.driver, output(&mut count), out]);
        count
    };
    let mut handles = [0usize; 5];
    assert_eq!(get(0, 0), 3);
    assert_eq!(get(2, output(&mut handles)), 2);
    assert_eq!(handles, [ze.devices[0], ze.devices[1], 0, 0, 0]);
    assert_eq!(get(5, output(&mut handles)), 3);
}

#[test]
fn properties_keep_their_header_and_fill_its_extensions() {
    let ze = Ze::new();
    let mut ip_version = desc(0x1_000f, 0u32);
    let mut properties = desc(0x3, [0u32; 88]);
    properties.next = (&raw mut ip_version).cast();
    ze.ok("zeDeviceGetProperties", &[ze.devices[0], output(&mut properties)]);
    assert_eq!((properties.stype, properties.next), (0x3, (&raw const ip_version).cast()));
    assert_eq!(properties.fields[..3], [1, 0x8086, 0xe211]);
    assert_eq!(ip_version.fields, 0x0500_4000);
}

#[test]
fn each_gpu_has_a_uuid_and_a_pci_address_of_its_own() {
    let ze = Ze::with("gpus=32");
    let (mut uuids, mut addresses) = (HashSet::new(), HashSet::new());
    for &device in &ze.devices {
        let (mut properties, mut pci) = (desc(0x3, [0u8; 352]), desc(0x1_0008, [0u32; 8]));
        ze.ok("zeDeviceGetProperties", &[device, output(&mut properties)]);
        ze.ok("zeDevicePciGetPropertiesExt", &[device, output(&mut pci)]);
        uuids.insert(properties.fields[80..96].to_vec());
        addresses.insert(pci.fields);
    }
    assert_eq!((uuids.len(), addresses.len()), (32, 32));
}

#[test]
fn without_peer_access_a_gpu_reaches_only_itself() {
    for (machine, expected) in [("gpus=2,peer-access=true", [1, 1]), ("gpus=2", [1, 0])] {
        let ze = Ze::with(machine);
        let can_access = |peer| ze.create("zeDeviceCanAccessPeer", &[ze.devices[0], peer]);
        assert_eq!([can_access(ze.devices[0]), can_access(ze.devices[1])], expected);
    }
}

#[test]
fn probing_for_an_unknown_extension_is_only_an_error() {
    let (ze, mut function) = (Ze::new(), 1usize);
    let arguments = [ze.driver, input(c"zexNoSuchThing"), output(&mut function)];
    assert_eq!(ze.call("zeDriverGetExtensionFunctionAddress", &arguments), INVALID_ARGUMENT);
    assert_eq!(function, 0);
}

#[test]
fn a_call_that_is_not_emulated_is_refused_by_name() {
    let output = in_own_process(|| _ = Ze::new().call("zeImageCreate", &[]));
    assert_refused(&output, "the call zeImageCreate");
}
