//! Drivers and devices, and what they say about themselves.
//!
//! A driver may return success and leave an output unwritten, so every output starts as a value
//! that no answer has.

use std::fmt;

use crate::error::{call, create, list};
use crate::{Error, PciAddress, raw};

/// One GPU driver. Its handle lives as long as the process.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    pub(crate) api: &'static raw::Api,
    pub(crate) handle: raw::ze_handle_t,
}

impl Driver {
    /// Its version as SYCL and torch show it, if it gives one.
    pub fn version(&self) -> Result<Option<String>, Error> {
        let mut properties = raw::ze_driver_properties_t::default();
        // SAFETY: the handle is live, and the output is of the right type.
        unsafe { call!(self.api, zeDriverGetProperties(self.handle, &mut properties)) }?;
        let packed = properties.driverVersion;
        let unpacked = || format!("{}.{}.{}", packed >> 24, (packed >> 16) & 0xff, packed & 0xffff);
        Ok((packed != 0).then(|| self.intel_version().unwrap_or_else(unpacked)))
    }

    /// Intel's driver gives its version through an extension. The packed number differs from it.
    fn intel_version(&self) -> Option<String> {
        type GetVersion = unsafe extern "C" fn(raw::ze_handle_t, *mut u8, *mut usize) -> u32;
        let name = c"zeIntelGetDriverVersionString".as_ptr();
        // SAFETY: the handle is live, and that extension's function has this type. With a length
        // of 0 it gives the length, and else writes that many bytes.
        unsafe {
            let address = create!(self.api, zeDriverGetExtensionFunctionAddress(self.handle, name));
            let get = std::mem::transmute::<*mut std::ffi::c_void, GetVersion>(address.ok()?);
            let mut len = 0;
            (get(self.handle, std::ptr::null_mut(), &mut len) == 0 && len > 0).then_some(())?;
            let mut text = vec![0; len + 1];
            (get(self.handle, text.as_mut_ptr(), &mut len) == 0).then_some(())?;
            Some(std::ffi::CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into())
        }
    }

    /// Its devices, as `ZE_AFFINITY_MASK` and `ZE_FLAT_DEVICE_HIERARCHY` leave them.
    pub fn devices(&self) -> Result<Vec<Device>, Error> {
        // SAFETY: the handle is live, and `list!` passes room for as many as it asks for.
        let handles: Vec<raw::ze_handle_t> = unsafe { list!(self.api, zeDeviceGet(self.handle)) }?;
        if handles.iter().any(|handle| handle.is_null()) {
            return Err(Error::Unwritten("zeDeviceGet"));
        }
        Ok(handles.into_iter().map(|handle| Device { driver: *self, handle }).collect())
    }
}

/// One device. Its handle lives as long as the process.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    pub(crate) driver: Driver,
    pub(crate) handle: raw::ze_handle_t,
}

/// What a device is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Properties {
    /// Such as `Intel(R) Arc(TM) Pro B60 Graphics`.
    pub name: String,
    /// Its PCI vendor id.
    pub vendor_id: u32,
    /// Its PCI device id: `0xE211` for a B60.
    pub device_id: u32,
    /// Whether it is a GPU.
    pub gpu: bool,
    /// Whether it is part of the host's processor.
    pub integrated: bool,
}

/// As `lspci -D` shows it.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// A group of a device's engines that can copy memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Engine {
    pub(crate) ordinal: u32,
    computes: bool,
}

impl Engine {
    /// Whether it also runs kernels, rather than only copying.
    pub fn computes(self) -> bool {
        self.computes
    }
}

impl Device {
    /// The driver that it belongs to.
    pub fn driver(&self) -> Driver {
        self.driver
    }

    /// Its name, ids and kind.
    pub fn properties(&self) -> Result<Properties, Error> {
        let mut properties = raw::ze_device_properties_t::default();
        // SAFETY: the handle is live, and the output is of the right type.
        unsafe { call!(self.driver.api, zeDeviceGetProperties(self.handle, &mut properties)) }?;
        if properties.r#type == 0 {
            return Err(Error::Unwritten("zeDeviceGetProperties"));
        }
        let name = properties.name.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(Properties {
            name: String::from_utf8_lossy(name).into_owned(),
            vendor_id: properties.vendorId,
            device_id: properties.deviceId,
            gpu: properties.r#type == raw::ZE_DEVICE_TYPE_GPU,
            integrated: properties.flags & raw::ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0,
        })
    }

    /// How much memory it has, if the driver says.
    pub fn memory_bytes(&self) -> Option<u64> {
        // SAFETY: the handle is live, and `list!` passes room for as many as it asks for.
        let memories: Vec<raw::ze_device_memory_properties_t> =
            unsafe { list!(self.driver.api, zeDeviceGetMemoryProperties(self.handle)) }.ok()?;
        let total = memories.iter().fold(0, |sum, memory| memory.totalSize.saturating_add(sum));
        (total > 0).then_some(total)
    }

    /// Where it sits, if the driver says: this is an extension.
    pub fn pci_address(&self) -> Option<PciAddress> {
        let mut pci = raw::ze_pci_ext_properties_t::default();
        pci.address.bus = u32::MAX;
        // SAFETY: the handle is live, and the output is of the right type.
        unsafe { call!(self.driver.api, zeDevicePciGetPropertiesExt(self.handle, &mut pci)) }
            .ok()?;
        (pci.address.bus != u32::MAX).then_some(pci.address)
    }

    /// Whether it can reach `peer`'s memory directly. Devices of different drivers can't.
    pub fn can_access(&self, peer: &Self) -> Result<bool, Error> {
        if self.driver.handle != peer.driver.handle {
            return Ok(false);
        }
        let mut can = u8::MAX;
        // SAFETY: both handles are live and of one driver, and `ze_bool_t` is one byte.
        unsafe {
            call!(self.driver.api, zeDeviceCanAccessPeer(self.handle, peer.handle, &mut can))
        }?;
        if can == u8::MAX { Err(Error::Unwritten("zeDeviceCanAccessPeer")) } else { Ok(can != 0) }
    }

    /// Its groups of engines that can copy.
    pub fn engines(&self) -> Result<Vec<Engine>, Error> {
        // SAFETY: the handle is live, and `list!` passes room for as many as it asks for.
        let groups: Vec<raw::ze_command_queue_group_properties_t> =
            unsafe { list!(self.driver.api, zeDeviceGetCommandQueueGroupProperties(self.handle)) }?;
        let engines = groups.iter().zip(0..).filter_map(|(group, ordinal)| {
            let computes = group.flags & raw::ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE != 0;
            let copies = group.flags & raw::ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY != 0;
            (copies && group.numQueues > 0).then_some(Engine { ordinal, computes })
        });
        Ok(engines.collect())
    }
}
