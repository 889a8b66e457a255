/* Copies between two devices that go in two halves, through a pinned block.
 *
 * The driver's peer call does the same by itself. But a capture cannot hold that call, and it reads
 * its source only when the stream gets there. Each half has one end on the host, and so is a plain
 * copy on the other end's own device: see transfer/crossing.h.
 *
 * No lock is held. */
#ifndef TENURE_TRANSFER_BRIDGE_H
#define TENURE_TRANSFER_BRIDGE_H

#include "transfer/crossing.h"

/* What any of the driver's calls copies. */
struct cargo {
    CUdeviceptr target, source;
    size_t bytes;
    bool to_host, from_host;  /* as the call says itself */
    const CUDA_MEMCPY3D *box; /* in place of `bytes`, for rows and layers */
};

/* Such an end is on a device, though its shore does not say which. */
static inline bool cargo_has_array(const struct cargo *cargo) {
    return cargo->box && (cargo->box->dstMemoryType == CU_MEMORYTYPE_ARRAY ||
                          cargo->box->srcMemoryType == CU_MEMORYTYPE_ARRAY);
}

/* Whether the ends may lie on two different devices. */
static inline bool bridge_is_needed(const struct crossing *crossing, const struct cargo *cargo) {
    return cargo_has_array(cargo) ||
           (crossing_joins_devices(crossing) && crossing->to.device != crossing->from.device);
}

/* Each of these gives CUDA_ERROR_OUT_OF_MEMORY, with nothing queued, if the host can pin no more.
 * `pinned_limit` does not refuse them. */

/* Any copy, for a crossing in a capture. The graph holds the pinned block, if it takes one. */
CUresult bridge_capture(const struct crossing *crossing, const struct cargo *cargo);

/* Reads the source before it returns, without waiting for the stream, which is not capturing. The
 * target is written in the stream's order. */
CUresult bridge_read_now(const struct crossing *crossing, const struct cargo *cargo);

#endif
