/* What NVIDIA's profilers and compute-sanitizer are told. Without such a tool attached, or in a
 * build without NVTX's headers, these do nothing. */
#ifndef TENURE_BASE_NVTX_H
#define TENURE_BASE_NVTX_H

#include "base/util.h"

extern const bool nvtx_is_built_in;

/* A slow path, on this thread. */
void nvtx_begin(const char *name);
void nvtx_end(void);

/* Kernels may touch a slab only in the blocks that have been added to it. It must be a whole
 * allocation of cuMemAlloc's: the sanitizer refuses mapped pages. Its context is current. */
void nvtx_add_slab(uintptr_t slab, size_t bytes);
void nvtx_remove_slab(uintptr_t slab);
void nvtx_add_block(uintptr_t slab, uintptr_t block, size_t bytes);
void nvtx_remove_block(uintptr_t block);

#endif
