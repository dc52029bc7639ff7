//! What the loader itself exports, apart from the drivers behind it.

use std::ffi::c_void;
use std::ptr;

use super::abi::{Out, Status, answer, c_name};
use super::init::API_VERSION;

const LOADER_VERSION: [i32; 3] = [1, 24, 3];

/// A `zel_component_version_t`.
#[repr(C)]
struct Component {
    name: [u8; 64],
    specification: u32,
    version: [i32; 3],
}

/// Defines functions that succeed and do nothing, whatever their parameters.
macro_rules! no_ops {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $crate::driver::abi::Status {
            Ok(())
        }
    )*};
}

pub(super) use no_ops;

no_ops! { zeLoaderInit zelLoaderDriverCheck }

/// There is no tracing layer.
#[unsafe(no_mangle)]
extern "C" fn zeLoaderGetTracingHandle() -> *const c_void {
    ptr::null()
}

#[unsafe(no_mangle)]
extern "C" fn zelLoaderGetVersions(count: Out<usize>, first: Option<Out<Component>>) -> Status {
    if let Some(first) = first {
        let name = c_name("loader");
        first.write(Component { name, specification: API_VERSION, version: LOADER_VERSION });
    }
    answer(count, 1)
}

/// With one driver, the loader's handles are the driver's own.
#[unsafe(no_mangle)]
extern "C" fn zelLoaderTranslateHandle(_kind: u32, handle: usize, out: Out<usize>) -> Status {
    answer(out, handle)
}

// From SYCL 2025.2 on, the runtime links a thin loader of its own, which forwards to these names.

#[unsafe(no_mangle)]
extern "C" fn zelLoaderGetVersionsInternal(n: Out<usize>, first: Option<Out<Component>>) -> Status {
    zelLoaderGetVersions(n, first)
}

#[unsafe(no_mangle)]
extern "C" fn zelLoaderTranslateHandleInternal(kind: u32, from: usize, to: Out<usize>) -> Status {
    zelLoaderTranslateHandle(kind, from, to)
}

// That loader finds no GPU unless it gets these tables. They can stay empty, since it then looks
// each function up by name.
no_ops! {
    zeGetCommandListExpProcAddrTable zeGetCommandListProcAddrTable zeGetCommandQueueProcAddrTable
    zeGetContextProcAddrTable zeGetDeviceExpProcAddrTable zeGetDeviceProcAddrTable
    zeGetDriverExpProcAddrTable zeGetDriverProcAddrTable zeGetEventExpProcAddrTable
    zeGetEventPoolProcAddrTable zeGetEventProcAddrTable zeGetExecutableGraphProcAddrTable
    zeGetFabricEdgeExpProcAddrTable zeGetFabricVertexExpProcAddrTable zeGetFenceProcAddrTable
    zeGetGlobalProcAddrTable zeGetGraphProcAddrTable zeGetImageExpProcAddrTable
    zeGetImageProcAddrTable zeGetKernelExpProcAddrTable zeGetKernelProcAddrTable
    zeGetMemExpProcAddrTable zeGetMemProcAddrTable zeGetModuleBuildLogProcAddrTable
    zeGetModuleProcAddrTable zeGetPhysicalMemProcAddrTable zeGetRTASBuilderExpProcAddrTable
    zeGetRTASBuilderProcAddrTable zeGetRTASParallelOperationExpProcAddrTable
    zeGetRTASParallelOperationProcAddrTable zeGetSamplerProcAddrTable zeGetVirtualMemProcAddrTable
    zelGetTracerApiProcAddrTable zerGetGlobalProcAddrTable zesGetDeviceExpProcAddrTable
    zesGetDeviceProcAddrTable zesGetDiagnosticsProcAddrTable zesGetDriverExpProcAddrTable
    zesGetDriverProcAddrTable zesGetEngineProcAddrTable zesGetFabricPortProcAddrTable
    zesGetFanProcAddrTable zesGetFirmwareExpProcAddrTable zesGetFirmwareProcAddrTable
    zesGetFrequencyProcAddrTable zesGetGlobalProcAddrTable zesGetLedProcAddrTable
    zesGetMemoryProcAddrTable zesGetOverclockProcAddrTable zesGetPerformanceFactorProcAddrTable
    zesGetPowerProcAddrTable zesGetPsuProcAddrTable zesGetRasExpProcAddrTable zesGetRasProcAddrTable
    zesGetSchedulerProcAddrTable zesGetStandbyProcAddrTable zesGetTemperatureProcAddrTable
    zesGetVFManagementExpProcAddrTable zetGetCommandListExpProcAddrTable
    zetGetCommandListProcAddrTable zetGetContextProcAddrTable zetGetDebugProcAddrTable
    zetGetDeviceExpProcAddrTable zetGetDeviceProcAddrTable zetGetKernelProcAddrTable
    zetGetMetricDecoderExpProcAddrTable zetGetMetricExpProcAddrTable
    zetGetMetricGroupExpProcAddrTable zetGetMetricGroupProcAddrTable zetGetMetricProcAddrTable
    zetGetMetricProgrammableExpProcAddrTable zetGetMetricQueryPoolProcAddrTable
    zetGetMetricQueryProcAddrTable zetGetMetricStreamerProcAddrTable
    zetGetMetricTracerExpProcAddrTable zetGetModuleProcAddrTable zetGetTracerExpProcAddrTable
}
