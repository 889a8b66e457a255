/* Pinned memory that Tenure maps itself and then registers. That is faster than cuMemHostAlloc,
 * because several threads can fault the pages in, and the bytes outlive the context.
 *
 * By default the mapping is shared: a fork would have to copy private pinned pages. */
#include "backing/backing.h"
#include "backing/host_mapping.h"
#include "backing/host_memory.h"

#include <sys/mman.h>

static tenure_status create(const struct backing *backing, struct context *context, size_t bytes,
                            uintptr_t *address) {
    (void)context;
    bool huge = backing->slabs->life == OUTLIVES_CONTEXT_BUT_NOT_FORK;
    tenure_status status = host_map(bytes, huge, backing->node, address);
    if (status)
        return status;
    CUresult result = host_pin(*address, bytes, false);
    if (!result)
        return TENURE_OK;
    munmap((void *)*address, bytes);
    return host_fail_to_pin(result, "cuMemHostRegister", bytes);
}

/* Addresses that are still registered must not be mapped anew, so those are left as they are. */
static void destroy(uintptr_t address, size_t bytes, bool alive) {
    if (!alive || cuda.host_unregister((void *)address) == CUDA_SUCCESS)
        munmap((void *)address, bytes);
}

/* In a forked child the addresses were never mapped, or are someone else's by now. */
static void destroy_huge(uintptr_t address, size_t bytes, bool alive) {
    if (driver_is_ready())
        destroy(address, bytes, alive);
}

void pinned_slabs_init(struct backing *backing, int node, bool huge_pages) {
    static const struct slab_calls shared = {OUTLIVES_CONTEXT, create, destroy};
    static const struct slab_calls huge = {OUTLIVES_CONTEXT_BUT_NOT_FORK, create, destroy_huge};
    *backing = (struct backing){.slabs = huge_pages ? &huge : &shared,
                                .device = NO_DEVICE,
                                .node = node,
                                .granule = PINNED_GRANULE,
                                .largest_page = LARGEST_SHARED_SLAB,
                                .slab_alignment = SMALLEST_PAGE,
                                .capacity = host_total_bytes(NO_SWAP),
                                .free_bytes = host_pinnable_bytes};
}
