/* Legacy cuIpc handles for classic blocks.
 *
 * A handle is plain bytes, so it cannot carry a descriptor. The first export moves the block into a
 * System V segment, which the same user can attach by number with no right over the exporter. The
 * segment is marked for removal at once, and goes with its last mapping. */
#include "context.h"
#include "device.h"
#include "host.h"
#include "peers.h"
#include "region.h"
#include "work.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#define TICKET_MAGIC UINT64_C(0x54656e7572654950)

struct ticket {
    uint64_t magic;
    uint64_t bytes;
    int32_t segment;
    int32_t process;
    int32_t device;
    int32_t unused;
};
_Static_assert(sizeof(struct ticket) <= sizeof(CUipcMemHandle), "a handle holds a ticket");

/* Attaches over a placeholder, as sanitizers learn of new memory from mmap() but not shmat(). */
static char *attach(int segment, size_t bytes) {
    char *start = host_range_reserve(bytes);
    if (!start || shmat(segment, start, SHM_REMAP) == start)
        return start;
    munmap(start, bytes);
    return NULL;
}

static CUresult move_to_segment(struct region *region) {
    int segment = shmget(IPC_PRIVATE, region->bytes, SHM_NORESERVE | SHM_R | SHM_W);
    if (segment < 0)
        return CUDA_ERROR_OUT_OF_MEMORY;
    char *copy = attach(segment, region->bytes);
    shmctl(segment, IPC_RMID, NULL);
    if (!copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    regions_block_access();
    bool moved = store_read(&region->extent, copy) &&
                 shmat(segment, region->start, SHM_REMAP) == region->start;
    regions_allow_access();
    munmap(copy, region->bytes);
    if (!moved)
        return CUDA_ERROR_OUT_OF_MEMORY;
    store_discard(&region->extent);
    region->segment = segment;
    region->shares = 1;
    return CUDA_SUCCESS;
}

CUresult cu_slab_export(CUipcMemHandle *handle, CUdeviceptr address) {
    ENTER(slab_export);
    CUcontext context;
    TRY(context_get(&context));
    struct region *region = region_find(&buffers, to_host(address), 1);
    if (!handle || !region || region->kind != REGION_CLASSIC)
        return CUDA_ERROR_INVALID_VALUE;
    if (region->shares == 0)
        TRY(move_to_segment(region));
    struct ticket ticket = {.magic = TICKET_MAGIC,
                            .bytes = region->bytes,
                            .segment = region->segment,
                            .process = getpid(),
                            .device = region->device};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

/* Segment numbers come round again, so the creator and the size must match too. */
static bool is_current(const struct ticket *ticket) {
    struct shmid_ds status;
    return shmctl(ticket->segment, IPC_STAT, &status) == 0 && status.shm_cpid == ticket->process &&
           status.shm_segsz == ticket->bytes;
}

static struct region *find_opened(CUdevice device, int segment) {
    for (size_t i = 0; i < buffers.count; i++) {
        struct region *region = buffers.items[i];
        if (region->kind == REGION_OPENED && region->context->device == device &&
            region->segment == segment)
            return region;
    }
    return NULL;
}

CUresult cu_slab_import(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    ENTER(slab_import);
    CUcontext context;
    TRY(context_get(&context));
    struct ticket ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    if (!address || flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || ticket.magic != TICKET_MAGIC)
        return CUDA_ERROR_INVALID_VALUE;
    if (ticket.process == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!is_current(&ticket))
        return kill(ticket.process, 0) == 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
    TRY(device_check(ticket.device));
    TRY(peers_connect(context->device, ticket.device, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED));
    struct region *opened = find_opened(context->device, ticket.segment);
    if (opened && opened->context != context)
        return CUDA_ERROR_INVALID_HANDLE;
    char *start = opened ? opened->start : attach(ticket.segment, ticket.bytes);
    if (!start)
        return CUDA_ERROR_MAP_FAILED;
    if (opened)
        opened->shares++;
    else
        region_add_new_memory(&(struct region){.start = start,
                                               .bytes = ticket.bytes,
                                               .kind = REGION_OPENED,
                                               .device = ticket.device,
                                               .context = context,
                                               .segment = ticket.segment,
                                               .shares = 1});
    *address = (uintptr_t)start;
    return CUDA_SUCCESS;
}

CUresult cu_slab_import_v1(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags) {
    return cu_slab_import(address, handle, flags);
}

CUresult cu_slab_close(CUdeviceptr address) {
    ENTER(slab_close);
    CUcontext context;
    TRY(context_get(&context));
    struct region *region = region_find(&buffers, to_host(address), 1);
    if (!region || region->kind != REGION_OPENED || region->start != to_host(address))
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t id = region->id;
    work_wait_for_device(context->device, false);
    region = region_find(&buffers, to_host(address), 1);
    if (!region || region->id != id)
        return violation(CUDA_ERROR_INVALID_VALUE, "another thread closed the memory too");
    if (--region->shares == 0)
        region_remove(&buffers, region);
    return CUDA_SUCCESS;
}
