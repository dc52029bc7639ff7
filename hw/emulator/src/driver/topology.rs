//! How the GPUs are connected: cards of one tile each, on PCIe, with no Xe Link between them.

use super::abi::{Error, Out, Status, answer, describe};
use super::device::{self, Device, zeDeviceGet};
use super::init::{Driver, zeDriverGet, zeInit};
use super::structures::*;
use super::{has_fault, machine};
use crate::Fault;

const PCIE_5_X8: PciSpeed = PciSpeed { generation: 5, lanes: 8, bytes_per_second: 31_500_000_000 };

/// Whether the GPU with index `device` can reach the memory of the one with index `peer`.
pub fn can_access(device: u32, peer: u32) -> bool {
    device == peer || machine().peer_access
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceCanAccessPeer(device: &Device, peer: &Device, out: Out<bool>) -> Status {
    if has_fault(Fault::SilentQueries) {
        return Ok(());
    }
    answer(out, can_access(device.index, peer.index))
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetP2PProperties(
    device: &Device,
    peer: &Device,
    out: &mut ze_device_p2p_properties_t,
) -> Status {
    // The lowest bit stands for access. Atomics, the next, don't cross PCIe.
    out.flags = can_access(device.index, peer.index).into();
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeDevicePciGetPropertiesExt(
    device: &Device,
    out: &mut ze_pci_ext_properties_t,
) -> Status {
    if !has_fault(Fault::SilentQueries) {
        out.address = device.pci_address();
        out.maxSpeed = PCIE_5_X8;
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetSubDevices(_: &Device, count: Out<u32>) -> Status {
    answer(count, 0)
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetRootDevice(_: &Device, out: Out<Option<&Device>>) -> Status {
    answer(out, None)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zeFabricVertexGetExp(of: &Driver, n: &mut u32, out: *mut &Device) -> Status {
    // SAFETY: the caller gives room for `n` handles.
    unsafe { zeDeviceGet(of, n, out) }
}

#[unsafe(no_mangle)]
extern "C" fn zeDeviceGetFabricVertexExp<'a>(device: &'a Device, out: Out<&'a Device>) -> Status {
    answer(out, device)
}

#[unsafe(no_mangle)]
extern "C" fn zeFabricVertexGetSubVerticesExp(_: &Device, count: Out<u32>) -> Status {
    answer(count, 0)
}

#[unsafe(no_mangle)]
extern "C" fn zeFabricEdgeGetExp(_: &Device, _: &Device, count: Out<u32>) -> Status {
    answer(count, 0)
}

#[unsafe(no_mangle)]
extern "C" fn zesInit(flags: u32) -> Status {
    zeInit(flags)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zesDriverGet(count: &mut u32, out: *mut &Driver) -> Status {
    // SAFETY: the caller gives room for `count` handles.
    unsafe { zeDriverGet(count, out) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zesDeviceGet(driver: &Driver, count: &mut u32, out: *mut &Device) -> Status {
    // SAFETY: the caller gives room for `count` handles.
    unsafe { zeDeviceGet(driver, count, out) }
}

/// A `zes_uuid_t`.
#[repr(C)]
struct Uuid([u8; 16]);

#[unsafe(no_mangle)]
extern "C" fn zesDriverGetDeviceByUuidExp(
    _: &Driver,
    uuid: Uuid,
    out: Out<&Device>,
    is_subdevice: Out<bool>,
    subdevice: Out<u32>,
) -> Status {
    let found = device::visible().iter().find(|device| device.uuid() == uuid.0);
    is_subdevice.write(false);
    subdevice.write(0);
    answer(out, found.ok_or(Error::INVALID_ARGUMENT)?)
}

#[unsafe(no_mangle)]
extern "C" fn zesDevicePciGetProperties(device: &Device, out: &mut zes_pci_properties_t) -> Status {
    let address = device.pci_address();
    describe(out, zes_pci_properties_t { address, maxSpeed: PCIE_5_X8, ..Default::default() })
}

#[unsafe(no_mangle)]
extern "C" fn zesDeviceEnumFabricPorts(_: &Device, count: Out<u32>) -> Status {
    answer(count, 0)
}
