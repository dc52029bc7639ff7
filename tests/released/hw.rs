//! The released paths of `p2pfuzz-hw`, `oneccl-sys` and `level-zero`.

released! {
    p2pfuzz_hw {
        use { Driver Supervisor }
        fields Finished { status stdout stderr }
        impl Finished { story }
        impl Launcher { takes_ranks words is_mpi }
        fields Options { worker launcher listen interrupt }
        fields Recipe { command forker environment launcher config max_ranks switches lazy_setup
            uses_host_memory caveat }
        impl Session { new dir run mark }
        enum Transport { Ofi Mpi }
        impl Transport { name }
    }
    p2pfuzz_hw::oneccl {
        use { Install find_compiler find_mpiexec gpu_switches }
        enum Device { Gpu Cpu Host }
        impl Device { name }
        fields OneCcl { root transport device as_torch }
        impl OneCcl { new install standalone }
        impl Standalone { install environment compile mpiexec }
    }
    p2pfuzz_hw::peer {
        use { LOADER_VARIABLE }
        enum Access { Read Write }
        enum Engine { Compute Copy }
        fields Gpu { name device_id driver pci_address memory_bytes integrated }
        fields Inventory { loader devices peer_access }
        impl LevelZero { open open_loader inventory test_peer_copies }
        variants Outcome { Passed NoAccess Corrupt(bytes wrong_bytes first untouched)
            Failed(reason) }
        fields PeerCopy { device peer access engine outcome }
        impl PeerCopy { is_failure }
    }
    p2pfuzz_hw::protocol {
        use { CONNECT_VAR HEARTBEAT MOST_DIFFS PLACE_VARS SECRET_VAR VERSION steps_of }
        struct Description { facts device libraries versions settings }
        impl Description { of_this_process }
        struct Hello { version secret rank size host pid }
        struct Op { send slot offset len dtype peer group_peer tag view }
        enum Reply { Hello(0) Put(key value) Get(key) Described(0) Ready At(step)
            Done(diffs guard_hits) Error(step message) Healed(reads) Failed(0) Exited(rank status)
            Reaped }
        impl Reply { fits }
        enum Request { Start(0) Value(value) Run(steps) LookAgain Fork(environments) Reap }
        struct Start { rank world local_rank local_size spare setting_prefixes config }
        enum Step { Alloc(slot len front write replaces) Fill(slot offset len write)
            Read(read slot offset len expected) Free(slot) Single(post group op)
            Batch(post group ops) Collective(post group) Barrier(post group) Wait(post) Drop(post)
            Sync Sleep(micros) Finish }
        struct Trouble { kind message }
        enum TroubleKind { Missing Refused Failed }
        struct View { shape strides }
    }
    p2pfuzz_hw::protocol::frame {
        use { Decoder Garbage HELLO_BYTES REPLY_BYTES REQUEST_BYTES encode }
    }
    p2pfuzz_hw::torch {
        use { probe pythons }
        fields Probe { python python_version prefix torch_version backends cuda_devices xpu_devices
            obstacles }
        impl Probe { devices mpiexec }
        fields Torch { backend python eager share_gpu transport }
        impl Torch { new find }
        enum TorchBackend { Xccl Nccl Gloo }
        impl TorchBackend { name }
    }
    p2pfuzz_hw::worker {
        use { main }
        impl Connection { open receive send get progress }
        impl Progress { enter }
    }
    oneccl_sys {
        use { Mark Snapshot find_compiler find_program }
        impl Communicator { all_reduce barrier }
        impl Context { kvs communicator device allocate stream }
        enum Datatype { Int8 Uint8 Int16 Int32 Int64 Float16 Float32 Float64 Bfloat16 }
        struct DeviceInfo { name driver }
        enum DeviceKind { Gpu Cpu Host }
        variants Error { Missing(0) Shim(0) Library(0) OutOfMemory }
        impl Install { find root release mpi_root fabric_providers cpu_driver library_dirs
            compiler_arguments }
        impl Kvs { ADDRESS_BYTES address }
        impl Library { load release device_count set_local_place open }
        impl Memory { size }
        struct Release { 0 }
        impl Request { wait detach }
        impl Shim { of path build }
        impl Stream { download bytes synchronize is_idle reset mark follow }
        struct Transfer { send memory bytes datatype peer }
    }
    level_zero {
        use { Memory }
        impl Context { new device_memory host_memory queue }
        impl Device { driver properties memory_bytes pci_address can_access engines }
        impl Driver { version devices }
        struct DriverVersion { 0 }
        impl Engine { computes }
        variants Error { NoLoader(0) NoFunction(0) Call(function status) Unwritten(0) Timeout(0)
            Abandoned Incompatible }
        impl HostMemory { bytes }
        impl Loader { find open path drivers }
        struct PciAddress { domain bus device function }
        fields Properties { name vendor_id device_id gpu integrated }
        impl Queue { upload download copy }
        struct Status { 0 }
    }
    level_zero::raw {
        use { CONSTANTS LAYOUTS ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
            ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS
            ZE_DEVICE_PROPERTY_FLAG_INTEGRATED ZE_DEVICE_TYPE_GPU ZE_INIT_FLAG_GPU_ONLY
            ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE ZE_RESULT_ERROR_DEVICE_LOST
            ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS
            ZE_RESULT_ERROR_INVALID_ARGUMENT ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
            ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY ZE_RESULT_ERROR_UNINITIALIZED
            ZE_RESULT_ERROR_UNKNOWN ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
            ZE_RESULT_ERROR_UNSUPPORTED_SIZE ZE_RESULT_ERROR_UNSUPPORTED_VERSION
            ZE_RESULT_NOT_READY ZE_RESULT_SUCCESS ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES
            ZE_STRUCTURE_TYPE_CONTEXT_DESC ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES
            ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES
            ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC
            ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES ze_handle_t ze_result_t }
        struct Api { zeInit zeDriverGet zeDriverGetProperties zeDeviceGet zeDeviceGetProperties
            zeDeviceGetMemoryProperties zeDeviceGetCommandQueueGroupProperties
            zeDevicePciGetPropertiesExt zeDeviceCanAccessPeer zeContextCreate zeContextDestroy
            zeMemAllocDevice zeMemAllocHost zeMemFree zeCommandQueueCreate
            zeCommandQueueExecuteCommandLists zeCommandQueueSynchronize zeCommandQueueDestroy
            zeCommandListCreate zeCommandListAppendMemoryCopy zeCommandListClose
            zeCommandListDestroy }
        impl Api { load }
        struct Layout { name size fields }
        struct ze_command_list_desc_t { stype pNext commandQueueGroupOrdinal flags }
        struct ze_command_queue_desc_t { stype pNext ordinal index flags mode priority }
        struct ze_command_queue_group_properties_t { stype pNext flags maxMemoryFillPatternSize
            numQueues }
        struct ze_context_desc_t { stype pNext flags }
        struct ze_device_mem_alloc_desc_t { stype pNext flags ordinal }
        struct ze_device_memory_properties_t { stype pNext flags maxClockRate maxBusWidth totalSize
            name }
        struct ze_device_properties_t { stype pNext r#type vendorId deviceId flags subdeviceId
            coreClockRate maxMemAllocSize maxHardwareContexts maxCommandQueuePriority
            numThreadsPerEU physicalEUSimdWidth numEUsPerSubslice numSubslicesPerSlice numSlices
            timerResolution timestampValidBits kernelTimestampValidBits uuid name }
        struct ze_driver_properties_t { stype pNext uuid driverVersion }
        struct ze_host_mem_alloc_desc_t { stype pNext flags }
        struct ze_pci_address_ext_t { domain bus device function }
        struct ze_pci_ext_properties_t { stype pNext address maxSpeed }
        struct ze_pci_speed_ext_t { genVersion width maxBandwidth }
    }
}
