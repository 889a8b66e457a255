/* The address ranges that the driver knows. A set of them is sorted, and none overlap. */
#ifndef TENURE_CPU_DRIVER_REGION_H
#define TENURE_CPU_DRIVER_REGION_H

#include "settings.h"
#include "store.h"

enum region_kind {
    REGION_RESERVED,  /* cuMemAddressReserve */
    REGION_MAPPED,    /* cuMemMap */
    REGION_CLASSIC,   /* cuMemAlloc */
    REGION_POOLED,    /* cuMemAllocAsync */
    REGION_GRAPH,     /* cuMemAllocAsync in a capture */
    REGION_OPENED,    /* cuIpcOpenMemHandle */
    REGION_MANAGED,   /* cuMemAllocManaged */
    REGION_PINNED,    /* cuMemHostAlloc */
    REGION_REGISTERED /* cuMemHostRegister */
};

struct region {
    char *start;
    size_t bytes;
    enum region_kind kind;
    uint64_t id;
    CUdevice device;
    CUcontext context;    /* NULL if it outlives contexts: reserved, mapped, pooled or a graph's */
    unsigned flags;       /* as given for a pinned or registered range */
    struct extent extent; /* of a classic, pooled or graph's block */
    int segment;          /* what backs a classic or opened block that has shares */
    size_t shares;        /* one for an exported block; for an opened one, how often it is open */
    bool freed;           /* by a free that is still queued */
    bool always_synchronous;                /* CU_POINTER_ATTRIBUTE_SYNC_MEMOPS */
    CUmemAllocationHandleType handle_types; /* by which a mapped page can be exported */
    bool rdma_capable, on_host;             /* of a mapped page */
    struct page *page;
    CUmemoryPool pool;
    struct graph_block *graph_block;
    uint64_t readers; /* the devices that may read and write a mapped range or a graph's block */
    uint64_t writers;
};

struct regions {
    struct region **items;
    size_t count;
    size_t capacity;
};

extern struct regions reservations;
/* Every other kind. */
extern struct regions buffers;

/* The lowest region that overlaps the range, or NULL. */
struct region *region_find(const struct regions *set, const void *start, size_t bytes);
/* Adds a copy with a new id. */
void region_add(struct regions *set, const struct region *region);
/* Adds a buffer at addresses that the system has just handed out. */
void region_add_new_memory(const struct region *region);
/* Gives a block of device memory its extent and its address, and adds it. */
CUresult region_add_on_device(struct region *block, size_t charge);
/* Also gives back the memory, unless the region is reserved, mapped or registered. */
void region_remove(struct regions *set, struct region *region);
void regions_remove_all(CUcontext context);

/* Between these two the lock is dropped, but no region is removed. */
void regions_begin_access(void);
void regions_end_access(void);
/* Between these two the lock stays held, and no copy or memset touches memory. */
void regions_block_access(void);
void regions_allow_access(void);

static inline bool region_on_device(const struct region *region) {
    return region->kind != REGION_PINNED && region->kind != REGION_REGISTERED;
}

static inline char *region_end(const struct region *region) {
    return region->start + region->bytes;
}

/* Where TENURE_CPU_WSL is set, kernels know registered memory by its address with this bit set. */
#define REGISTERED_ALIAS ((CUdeviceptr)1 << 62)

/* The address by which kernels know a byte of the region. */
static inline CUdeviceptr region_device_address(const struct region *region, CUdeviceptr address) {
    return region->kind == REGION_REGISTERED && settings()->wsl ? address | REGISTERED_ALIAS
                                                                : address;
}

/* Device addresses are host addresses here. */
static inline char *to_host(CUdeviceptr address) {
    return (char *)(uintptr_t)(address & ~REGISTERED_ALIAS);
}

#endif
