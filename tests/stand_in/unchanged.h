/* What a program that knows nothing of Tenure does, with its results checked. */
#ifndef TENURE_TESTS_UNCHANGED_H
#define TENURE_TESTS_UNCHANGED_H

#include "host/host.h"

/* Makes device 0 of the CPU driver current, with this much memory. Skips on a GPU. */
void use_card_of(const char *size);
/* Sets the default pool's release threshold to keep everything. */
void keep_pool(void);
/* Both ways. The first context is left current. */
void enable_peers(CUcontext first, CUcontext second);
CUstream new_blocking_stream(void);

CUdeviceptr new_plain(size_t bytes);
CUdeviceptr new_ordered(size_t bytes, CUstream stream);
void *new_pinned(size_t bytes, unsigned flags);
CUdeviceptr new_managed(size_t bytes);
CUmemGenericAllocationHandle new_page(size_t bytes);
CUmemAllocationProp page_on(int device);
CUmemoryPool default_pool(void);
CUmemoryPool new_pool(void);
CUmemoryPool new_pool_with_idle(size_t bytes);
uint64_t pool_count(CUmemoryPool pool, CUmemPool_attribute attribute);
size_t free_bytes_now(void);
/* The same from the driver behind the stand-in. */
size_t free_on_card(void);

/* Of device memory, on all devices. */
uint64_t live_bytes_of(const char *library);

static inline uint64_t live_on_card(void) {
    return stats_of(TENURE_DEVICE, 0).live_bytes;
}

static inline uint64_t reserved_on_card(void) {
    return stats_of(TENURE_DEVICE, 0).reserved_bytes;
}

/* Whether it lies in one of Tenure's pools. */
bool is_served(CUdeviceptr address);

/* What the stand-in keeps of freed device memory at most. */
size_t share_kept(void);

/* Fills the block on the default stream, and returns it. */
void *filled(void *block, size_t bytes, uint8_t value);

/* Memory that the stand-in does not see, as another process would take it. */
CUmemGenericAllocationHandle take_as_neighbour(size_t bytes);
void give_back_as_neighbour(CUmemGenericAllocationHandle page);

#endif
