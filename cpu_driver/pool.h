/* The pools of the stream-ordered allocator. They belong to a device, and outlive its contexts. */
#ifndef TENURE_CPU_DRIVER_POOL_H
#define TENURE_CPU_DRIVER_POOL_H

#include "account.h"
#include "handles.h"

struct CUmemPoolHandle_st {
    struct handle handle;
    struct account account;
    size_t blocks; /* with those whose frees are queued; they keep a destroyed pool's record */
    bool destroyed;
    CUmemAllocationHandleType handle_types;
    uint64_t readers; /* sets of devices */
    uint64_t writers;
    cuuint64_t release_threshold;
    bool follows_events;
    bool opportunistic;
    bool adds_dependencies;
};

/* Checks a handle from the caller. */
CUresult pool_check(CUmemoryPool pool);
/* The pool that cuMemAllocAsync uses on the device. */
CUresult pool_current(CUmemoryPool *pool, CUdevice device);
/* Says that one of its blocks has gone, and with it the capacity that the block still held. */
void pool_drop_block(CUmemoryPool pool, size_t held);

/* What a synchronizing call ends with: each pool gives back what is over its release threshold. */
void pools_release_excess(void);
/* Ignores the thresholds, for an allocation that would otherwise fail. */
void pools_release_idle(CUdevice device);

#endif
