/* A Level Zero loader with imaginary B60s. It is compiled against the real header, really copies,
 * and refuses calls that a real driver would refuse.
 *
 *   -DDEVICES=N   how many GPUs there are (default 2)
 *   -DFAULT=NAME  what goes wrong when GPU 1 reaches for GPU 0's memory (default NONE)
 */
#include <level_zero/ze_api.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum fault {
    NONE,
    CORRUPT_PEER_READ,  /* one bit of the last byte flips */
    CORRUPT_PEER_WRITE, /* the same */
    DROP_PEER_WRITE,    /* success, and nothing is written */
    HANG_PEER_READ,     /* the queue never becomes idle */
    NO_PEER_ACCESS,     /* it says that it can't, and fails if asked to */
    CORRUPT_UPLOAD,     /* not a peer's fault: GPU 1 spoils what it copies from the host */
    SILENT,             /* optional queries succeed and leave their outputs unwritten */
};

#ifndef DEVICES
#define DEVICES 2
#endif
#ifndef FAULT
#define FAULT NONE
#endif

#define HOST (-1)
#define GROUPS 2
#define REQUIRE(condition) \
    if (!(condition)) return ZE_RESULT_ERROR_INVALID_ARGUMENT
#define REQUIRE_TYPE(pointer, name) \
    REQUIRE((pointer)->stype == ZE_STRUCTURE_TYPE_##name && !(pointer)->pNext)

struct _ze_driver_handle_t { int unused; };
struct _ze_device_handle_t { int unused; };
struct _ze_context_handle_t { int unused; };
struct _ze_command_list_handle_t {
    int device;
    uint32_t group;
    bool closed;
    char *to;
    const char *from;
    size_t size;
};
struct _ze_command_queue_handle_t {
    int device;
    uint32_t group;
    ze_command_list_handle_t pending;
};

/* Sits in front of each allocation. */
struct header { long owner; size_t size; };

static struct _ze_driver_handle_t driver;
static struct _ze_device_handle_t devices[DEVICES + 1];

static int index_of(ze_device_handle_t device) { return device - devices; }
static struct header *header_of(const void *memory) { return (struct header *)memory - 1; }

ze_result_t zeInit(ze_init_flags_t flags) {
    return DEVICES ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}

ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *out) {
    if (out) out[0] = &driver;
    *count = 1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetProperties(ze_driver_handle_t handle, ze_driver_properties_t *out) {
    REQUIRE_TYPE(out, DRIVER_PROPERTIES);
    if (FAULT != SILENT) out->driverVersion = 0x01060000 + 33578;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGet(ze_driver_handle_t handle, uint32_t *count, ze_device_handle_t *out) {
    for (uint32_t i = 0; out && i < *count; i++) out[i] = &devices[i];
    *count = DEVICES;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetProperties(ze_device_handle_t device, ze_device_properties_t *out) {
    REQUIRE_TYPE(out, DEVICE_PROPERTIES);
    out->type = ZE_DEVICE_TYPE_GPU;
    out->vendorId = 0x8086;
    out->deviceId = 0xE211;
    strcpy(out->name, "Imaginary B60");
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t device, uint32_t *count,
                                        ze_device_memory_properties_t *out) {
    *count = 1;
    if (!out || FAULT == SILENT) return ZE_RESULT_SUCCESS;
    REQUIRE_TYPE(out, DEVICE_MEMORY_PROPERTIES);
    out->totalSize = 24ull << 30;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t device, uint32_t *count,
                                                   ze_command_queue_group_properties_t *out) {
    for (uint32_t i = 0; out && i < *count; i++) {
        REQUIRE_TYPE(&out[i], COMMAND_QUEUE_GROUP_PROPERTIES);
        out[i].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        if (i == 0) out[i].flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        out[i].numQueues = 1;
    }
    *count = GROUPS;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDevicePciGetPropertiesExt(ze_device_handle_t device, ze_pci_ext_properties_t *out) {
    REQUIRE_TYPE(out, PCI_EXT_PROPERTIES);
    if (FAULT != SILENT) out->address = (ze_pci_address_ext_t){.bus = 0x18 + index_of(device)};
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceCanAccessPeer(ze_device_handle_t device, ze_device_handle_t peer,
                                  ze_bool_t *out) {
    bool barred = FAULT == NO_PEER_ACCESS && index_of(device) == 1 && index_of(peer) == 0;
    if (FAULT != SILENT) *out = !barred;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextCreate(ze_driver_handle_t handle, const ze_context_desc_t *desc,
                            ze_context_handle_t *out) {
    REQUIRE_TYPE(desc, CONTEXT_DESC);
    *out = malloc(sizeof **out);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextDestroy(ze_context_handle_t context) {
    free(context);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t allocate(int owner, size_t size, void **out) {
    if (!size) return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    struct header *header = malloc(sizeof *header + size);
    if (!header) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    *header = (struct header){owner, size};
    *out = header + 1;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeMemAllocDevice(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *desc,
                             size_t size, size_t alignment, ze_device_handle_t device, void **out) {
    REQUIRE_TYPE(desc, DEVICE_MEM_ALLOC_DESC);
    return allocate(index_of(device), size, out);
}

ze_result_t zeMemAllocHost(ze_context_handle_t context, const ze_host_mem_alloc_desc_t *desc,
                           size_t size, size_t alignment, void **out) {
    REQUIRE_TYPE(desc, HOST_MEM_ALLOC_DESC);
    return allocate(HOST, size, out);
}

ze_result_t zeMemFree(ze_context_handle_t context, void *memory) {
    free(header_of(memory));
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListCreate(ze_context_handle_t context, ze_device_handle_t device,
                                const ze_command_list_desc_t *desc, ze_command_list_handle_t *out) {
    REQUIRE_TYPE(desc, COMMAND_LIST_DESC);
    *out = calloc(1, sizeof **out);
    (*out)->device = index_of(device);
    (*out)->group = desc->commandQueueGroupOrdinal;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t list, void *to, const void *from,
                                          size_t size, ze_event_handle_t signal,
                                          uint32_t wait_count, ze_event_handle_t *waits) {
    REQUIRE(!list->closed && !list->to);
    REQUIRE(size <= header_of(to)->size && size <= header_of(from)->size);
    list->to = to;
    list->from = from;
    list->size = size;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListClose(ze_command_list_handle_t list) {
    list->closed = true;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandListDestroy(ze_command_list_handle_t list) {
    free(list);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandQueueCreate(ze_context_handle_t context, ze_device_handle_t device,
                                 const ze_command_queue_desc_t *desc,
                                 ze_command_queue_handle_t *out) {
    REQUIRE_TYPE(desc, COMMAND_QUEUE_DESC);
    REQUIRE(desc->ordinal < GROUPS && desc->index == 0);
    *out = calloc(1, sizeof **out);
    (*out)->device = index_of(device);
    (*out)->group = desc->ordinal;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandQueueExecuteCommandLists(ze_command_queue_handle_t queue, uint32_t count,
                                              ze_command_list_handle_t *lists,
                                              ze_fence_handle_t fence) {
    REQUIRE(count == 1 && !queue->pending && lists[0]->closed);
    REQUIRE(lists[0]->device == queue->device && lists[0]->group == queue->group);
    queue->pending = lists[0];
    return ZE_RESULT_SUCCESS;
}

/* Data moves only now, so a caller that doesn't wait sees none. */
ze_result_t zeCommandQueueSynchronize(ze_command_queue_handle_t queue, uint64_t timeout) {
    ze_command_list_handle_t copy = queue->pending;
    if (!copy) return ZE_RESULT_SUCCESS;
    bool faulty = queue->device == 1;
    bool reads = faulty && header_of(copy->from)->owner == 0;
    bool writes = faulty && header_of(copy->to)->owner == 0;
    bool uploads = faulty && header_of(copy->from)->owner == HOST;

    if (FAULT == HANG_PEER_READ && reads) return ZE_RESULT_NOT_READY;
    if (FAULT == NO_PEER_ACCESS && (reads || writes)) return ZE_RESULT_ERROR_DEVICE_LOST;
    if (!(FAULT == DROP_PEER_WRITE && writes)) memcpy(copy->to, copy->from, copy->size);
    if ((FAULT == CORRUPT_PEER_READ && reads) || (FAULT == CORRUPT_PEER_WRITE && writes) ||
        (FAULT == CORRUPT_UPLOAD && uploads))
        copy->to[copy->size - 1] ^= 0x10;
    queue->pending = NULL;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeCommandQueueDestroy(ze_command_queue_handle_t queue) {
    if (queue->pending) abort();
    free(queue);
    return ZE_RESULT_SUCCESS;
}
