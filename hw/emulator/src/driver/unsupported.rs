//! The entry points that aren't emulated: the rest of Level Zero 1.17's core, and what SYCL and
//! oneCCL link of Sysman and tracing. They exist so that libraries load, and refuse by name.

macro_rules! refused {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> ! {
            super::refuse(concat!("the call ", stringify!($name)))
        }
    )*};
}

refused! {
    zeCommandListAppendGraphExt zeCommandListAppendHostFunction zeCommandListAppendImageCopy
    zeCommandListAppendImageCopyFromMemory zeCommandListAppendImageCopyFromMemoryExt
    zeCommandListAppendImageCopyRegion zeCommandListAppendImageCopyToMemory
    zeCommandListAppendImageCopyToMemoryExt zeCommandListAppendLaunchCooperativeKernel
    zeCommandListAppendLaunchKernelIndirect zeCommandListAppendLaunchKernelWithArguments
    zeCommandListAppendLaunchKernelWithParameters zeCommandListAppendLaunchMultipleKernelsIndirect
    zeCommandListAppendMemoryCopyFromContext zeCommandListAppendMemoryCopyRegion
    zeCommandListAppendMemoryCopyWithParameters zeCommandListAppendMemoryFillWithParameters
    zeCommandListAppendQueryKernelTimestamps zeCommandListAppendSignalExternalSemaphoreExt
    zeCommandListAppendWaitExternalSemaphoreExt zeCommandListAppendWriteGlobalTimestamp
    zeCommandListBeginCaptureIntoGraphExt zeCommandListBeginGraphCaptureExt
    zeCommandListCreateCloneExp zeCommandListEndGraphCaptureExt zeCommandListGetContextHandle
    zeCommandListGetDeviceHandle zeCommandListGetFlags zeCommandListGetGraphExt
    zeCommandListGetNextCommandIdExp zeCommandListGetNextCommandIdWithKernelsExp
    zeCommandListGetOrdinal zeCommandListImmediateAppendCommandListsWithParameters
    zeCommandListImmediateGetFlags zeCommandListImmediateGetIndex zeCommandListImmediateGetMode
    zeCommandListImmediateGetPriority zeCommandListIsGraphCaptureEnabledExt
    zeCommandListIsMutableExp zeCommandListUpdateMutableCommandKernelsExp
    zeCommandListUpdateMutableCommandSignalEventExp zeCommandListUpdateMutableCommandWaitEventsExp
    zeCommandListUpdateMutableCommandsExp zeCommandQueueGetFlags zeCommandQueueGetIndex
    zeCommandQueueGetMode zeCommandQueueGetOrdinal zeCommandQueueGetPriority zeContextCreateEx
    zeContextEvictImage zeContextGetStatus zeContextMakeImageResident
    zeDeviceGetAggregatedCopyOffloadIncrementValue zeDeviceGetCounterBasedEventMaxValue
    zeDeviceGetExternalMemoryProperties zeDeviceGetRuntimeRequirements
    zeDeviceGetRuntimeRequirementsKey zeDeviceGetVectorWidthPropertiesExt
    zeDeviceImportExternalSemaphoreExt zeDeviceReleaseExternalSemaphoreExt zeDeviceReserveCacheExt
    zeDeviceSetCacheAdviceExt zeDeviceSynchronize zeDeviceValidateRuntimeRequirements
    zeDriverGetLastErrorDescription
    zeDriverRTASFormatCompatibilityCheckExp zeDriverRTASFormatCompatibilityCheckExt
    zeEventCounterBasedCloseIpcHandle zeEventCounterBasedCreate zeEventCounterBasedGetDeviceAddress
    zeEventCounterBasedGetIpcHandle zeEventCounterBasedOpenIpcHandle zeEventGetCounterBasedFlags
    zeEventGetEventPool zeEventGetSignalScope zeEventGetWaitScope zeEventPoolGetContextHandle
    zeEventPoolGetFlags zeEventPoolPutIpcHandle zeEventQueryKernelTimestamp
    zeEventQueryKernelTimestampsExt zeEventQueryTimestampsExp zeExecutableGraphDestroyExt
    zeExecutableGraphGetSourceGraphExt zeFabricEdgeGetPropertiesExp zeFabricEdgeGetVerticesExp
    zeFabricVertexGetDeviceExp zeFabricVertexGetPropertiesExp zeGraphCreateExt zeGraphDestroyExt
    zeGraphDumpContentsExt zeGraphGetPrimaryCommandListExt zeGraphInstantiateExt zeGraphIsEmptyExt
    zeGraphSetDestructionCallbackExt zeImageCreate zeImageDestroy zeImageGetAllocPropertiesExt
    zeImageGetDeviceOffsetExp zeImageGetMemoryPropertiesExp zeImageGetProperties
    zeImageViewCreateExp zeImageViewCreateExt zeKernelGetAllocationPropertiesExp
    zeKernelGetBinaryExp zeKernelGetIndirectAccess zeKernelGetSourceAttributes
    zeKernelSchedulingHintExp zeKernelSuggestMaxCooperativeGroupCount
    zeMemGetAtomicAccessAttributeExp zeMemGetFileDescriptorFromIpcHandleExp
    zeMemGetIpcHandleFromFileDescriptorExp zeMemGetIpcHandleWithProperties zeMemGetPitchFor2dImage
    zeMemSetAtomicAccessAttributeExp zeModuleDynamicLink zeModuleGetFunctionPointer
    zeModuleGetGlobalPointer zeModuleGetKernelNames zeModuleGetNativeBinary
    zeModuleInspectLinkageExt zePhysicalMemCreate zePhysicalMemDestroy zePhysicalMemGetProperties
    zeRTASBuilderBuildExp zeRTASBuilderBuildExt zeRTASBuilderCommandListAppendCopyExt
    zeRTASBuilderCreateExp zeRTASBuilderCreateExt zeRTASBuilderDestroyExp zeRTASBuilderDestroyExt
    zeRTASBuilderGetBuildPropertiesExp zeRTASBuilderGetBuildPropertiesExt
    zeRTASParallelOperationCreateExp zeRTASParallelOperationCreateExt
    zeRTASParallelOperationDestroyExp zeRTASParallelOperationDestroyExt
    zeRTASParallelOperationGetPropertiesExp zeRTASParallelOperationGetPropertiesExt
    zeRTASParallelOperationJoinExp zeRTASParallelOperationJoinExt zeSamplerCreate zeSamplerDestroy
    zeVirtualMemFree zeVirtualMemGetAccessAttribute zeVirtualMemMap zeVirtualMemQueryPageSize
    zeVirtualMemReserve zeVirtualMemSetAccessAttribute zeVirtualMemUnmap zelTracerCreate
    zelTracerMemFreeRegisterCallback zelTracerSetEnabled zesDeviceEnumMemoryModules
    zesFabricPortGetConfig zesFabricPortGetProperties zesFabricPortGetState zesMemoryGetProperties
    zesMemoryGetState
}
