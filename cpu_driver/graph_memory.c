#include "graph_memory.h"

#include "device.h"
#include "pool.h"
#include "region.h"

#include <stdlib.h>

struct graph_block {
    struct region *region;
    size_t references; /* the steps that name it, and its frees that have begun but not ended */
    const struct graph_memory *owner; /* NULL once that graph has gone */
    bool freed_by_owner;
    bool freed_by_other; /* another graph has a step that frees it */
    bool charged;
    bool live;
};

struct graph_step {
    struct graph_block *block;
    bool frees;
};

static struct account *account_of(CUdevice device) {
    static struct account accounts[MAX_DEVICES];
    accounts[device].device = device;
    return &accounts[device];
}

static size_t capacity_of(const struct graph_block *block) {
    return round_up(block->region->bytes, TEXTURE_ALIGNMENT);
}

static void add_step(struct graph_memory *memory, struct graph_block *block, bool frees) {
    memory->steps = reallocate(memory->steps, (memory->count + 1) * sizeof *memory->steps);
    memory->steps[memory->count++] = (struct graph_step){block, frees};
    block->references++;
}

static void release(struct graph_block *block) {
    if (--block->references > 0 || block->live)
        return;
    if (block->charged) {
        struct account *account = account_of(block->region->device);
        account->busy -= capacity_of(block);
        account->used.now -= capacity_of(block);
    }
    region_remove(&buffers, block->region);
    free(block);
}

CUresult graph_memory_add(struct graph_memory *memory, char **start, size_t bytes,
                          CUmemoryPool pool) {
    struct region region = {.bytes = bytes,
                            .kind = REGION_GRAPH,
                            .device = pool->account.device,
                            .readers = pool->readers,
                            .writers = pool->writers};
    TRY(region_add_on_device(&region, 0));
    struct graph_block *block = allocate(sizeof *block);
    block->region = region_find(&buffers, region.start, 1);
    block->region->graph_block = block;
    block->owner = memory;
    add_step(memory, block, false);
    *start = region.start;
    return CUDA_SUCCESS;
}

static bool frees(const struct graph_memory *memory, const struct graph_block *block) {
    for (size_t i = 0; i < memory->count; i++)
        if (memory->steps[i].frees && memory->steps[i].block == block)
            return true;
    return false;
}

CUresult graph_memory_add_free(struct graph_memory *memory, struct graph_block *block) {
    bool own = block->owner == memory;
    if (block->freed_by_owner || (own && block->freed_by_other) || frees(memory, block))
        return CUDA_ERROR_INVALID_VALUE;
    block->freed_by_owner = own;
    block->freed_by_other = !own;
    add_step(memory, block, true);
    return CUDA_SUCCESS;
}

CUresult graph_memory_upload(const struct graph_memory *memory) {
    for (size_t i = 0; i < memory->count; i++) {
        struct graph_block *block = memory->steps[i].block;
        if (memory->steps[i].frees || block->charged)
            continue;
        struct account *account = account_of(block->region->device);
        TRY(account_take(account, capacity_of(block)));
        gauge_add(&account->used, capacity_of(block));
        block->charged = true;
    }
    return CUDA_SUCCESS;
}

CUresult graph_memory_launch(const struct graph_memory *memory, bool auto_free) {
    for (size_t i = 0; i < memory->count; i++) {
        const struct graph_block *block = memory->steps[i].block;
        bool allocates_twice = !memory->steps[i].frees && block->live && !auto_free;
        bool frees_twice = block->owner != memory && !block->live;
        if (allocates_twice || frees_twice)
            return CUDA_ERROR_INVALID_VALUE;
    }
    TRY(graph_memory_upload(memory));
    for (size_t i = 0; i < memory->count; i++)
        memory->steps[i].block->live = !memory->steps[i].frees;
    return CUDA_SUCCESS;
}

void graph_memory_clear(struct graph_memory *memory) {
    for (size_t i = 0; i < memory->count; i++) {
        struct graph_block *block = memory->steps[i].block;
        if (block->owner == memory)
            block->owner = NULL;
        release(block);
    }
    free(memory->steps);
}

CUresult graph_block_begin_free(struct graph_block *block) {
    if (!block->live)
        return CUDA_ERROR_INVALID_VALUE;
    block->live = false;
    block->references++;
    return CUDA_SUCCESS;
}

void graph_block_end_free(struct graph_block *block) {
    release(block);
}

CUresult cu_graph_memory_attribute(CUdevice device, CUgraphMem_attribute attribute, void *value) {
    ENTER(graph_memory_attribute);
    TRY(device_check(device));
    if (!value)
        return CUDA_ERROR_INVALID_VALUE;
    const struct account *account = account_of(device);
    switch (attribute) {
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT:
        return ANSWER(value, cuuint64_t, account->used.now);
    case CU_GRAPH_MEM_ATTR_USED_MEM_HIGH:
        return ANSWER(value, cuuint64_t, account->used.high);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
        return ANSWER(value, cuuint64_t, account->reserved.now);
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH:
        return ANSWER(value, cuuint64_t, account->reserved.high);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cu_graph_memory_set_attribute(CUdevice device, CUgraphMem_attribute attribute,
                                       void *value) {
    ENTER(graph_memory_set_attribute);
    TRY(device_check(device));
    if (value && attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH)
        return gauge_reset(&account_of(device)->used, value);
    if (value && attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH)
        return gauge_reset(&account_of(device)->reserved, value);
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cu_graph_memory_trim(CUdevice device) {
    ENTER(graph_memory_trim);
    TRY(device_check(device));
    account_trim(account_of(device), 0);
    return CUDA_SUCCESS;
}
