/* Shorthands for the stream-ordered allocator. */
#ifndef TENURE_TESTS_CONFORMANCE_POOLS_H
#define TENURE_TESTS_CONFORMANCE_POOLS_H

#include "pages.h"

/* A multiple of the 32 MiB by which NVIDIA's pools grow. */
#define BLOCK (64 * MIB)

static const CUmemPoolProps plain_pool = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};

static inline CUmemoryPool new_pool(void) {
    CUmemoryPool pool = NULL;
    CHECK_CUDA(cuda.pool_create(&pool, &plain_pool));
    return pool;
}

static inline CUmemoryPool default_pool(void) {
    CUmemoryPool pool = NULL;
    CHECK_CUDA(cuda.device_default_pool(&pool, 0));
    return pool;
}

static inline CUdeviceptr new_ordered_block(size_t bytes, CUstream stream) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.alloc_async(&block, bytes, stream));
    return block;
}

static inline cuuint64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute) {
    cuuint64_t value = 0;
    CHECK_CUDA(cuda.pool_attribute(pool, attribute, &value));
    return value;
}

static inline cuuint64_t used_bytes(CUmemoryPool pool) {
    return pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
}

static inline cuuint64_t reserved_bytes(CUmemoryPool pool) {
    return pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
}

static inline CUresult set_pool_figure(CUmemoryPool pool, CUmemPool_attribute attribute,
                                       cuuint64_t value) {
    return cuda.pool_set_attribute(pool, attribute, &value);
}

static inline void keep_everything(CUmemoryPool pool) {
    CHECK_CUDA(set_pool_figure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, UINT64_MAX));
}

#endif
