#include "region.h"

#include "handles.h"
#include "host.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct regions reservations;
struct regions buffers;

/* Only ever taken under the driver's lock, so a removal waits for no access that starts later. */
static pthread_rwlock_t access_lock = PTHREAD_RWLOCK_INITIALIZER;

/* The index of the first region that ends above the address. */
static size_t position_of(const struct regions *set, const void *address) {
    size_t low = 0;
    size_t high = set->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)region_end(set->items[middle]) <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct region *region_find(const struct regions *set, const void *start, size_t bytes) {
    size_t position = position_of(set, start);
    if (position == set->count)
        return NULL;
    struct region *region = set->items[position];
    uintptr_t first = (uintptr_t)region->start;
    return first <= (uintptr_t)start || first - (uintptr_t)start < bytes ? region : NULL;
}

void region_add(struct regions *set, const struct region *region) {
    if (set->count == set->capacity) {
        set->capacity = 2 * set->capacity + 1;
        set->items = (struct region **)reallocate((void *)set->items,
                                                  set->capacity * sizeof(struct region *));
    }
    struct region *copy = allocate(sizeof *copy);
    *copy = *region;
    copy->id = next_id();
    size_t position = position_of(set, region->start);
    memmove((void *)&set->items[position + 1], (void *)&set->items[position],
            (set->count++ - position) * sizeof(struct region *));
    set->items[position] = copy;
}

void region_add_new_memory(const struct region *region) {
    /* The addresses may have been registered by a caller who then unmapped them. */
    for (struct region *stale; (stale = region_find(&buffers, region->start, region->bytes));) {
        violation(CUDA_SUCCESS, "registered memory was unmapped");
        region_remove(&buffers, stale);
    }
    region_add(&buffers, region);
}

CUresult region_add_on_device(struct region *block, size_t charge) {
    TRY(store_take(&block->extent, block->device, block->bytes, charge));
    block->start = host_range_reserve(block->bytes);
    if (block->start && store_map(&block->extent, block->start) &&
        mprotect(block->start, block->bytes, PROT_READ | PROT_WRITE) == 0) {
        region_add_new_memory(block);
        return CUDA_SUCCESS;
    }
    if (block->start)
        munmap(block->start, block->bytes);
    store_give_back(&block->extent);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

void region_remove(struct regions *set, struct region *region) {
    regions_block_access();
    size_t position = position_of(set, region->start);
    memmove((void *)&set->items[position], (void *)&set->items[position + 1],
            (--set->count - position) * sizeof(struct region *));
    regions_allow_access();
    bool has_extent = region->extent.bytes > 0;
    if (has_extent || (region->context && region->kind != REGION_REGISTERED))
        munmap(region->start, region->bytes);
    if (has_extent)
        store_give_back(&region->extent);
    free(region);
}

void regions_remove_all(CUcontext context) {
    for (size_t i = buffers.count; i-- > 0;)
        if (buffers.items[i]->context == context)
            region_remove(&buffers, buffers.items[i]);
}

void regions_begin_access(void) {
    pthread_rwlock_rdlock(&access_lock);
    driver_unlock();
}

void regions_end_access(void) {
    pthread_rwlock_unlock(&access_lock);
    driver_lock();
}

void regions_block_access(void) {
    pthread_rwlock_wrlock(&access_lock);
}

void regions_allow_access(void) {
    pthread_rwlock_unlock(&access_lock);
}
