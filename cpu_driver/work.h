/* What a stream can be given to do: copies, memsets, host functions, holds and faults.
 *
 * Memsets stand in for kernels, and so obey peer access. Addresses are checked when work is queued,
 * as the real driver does, and again when it runs, where the GPU would fault. */
#ifndef TENURE_CPU_DRIVER_WORK_H
#define TENURE_CPU_DRIVER_WORK_H

#include "entry.h"

/* As stream_use(), but first waits, without the lock, while the device accepts no launches. */
CUresult work_prepare(CUstream *stream);
/* Waits, without the lock, for all that is queued on the device so far. */
void work_wait_for_device(CUdevice device, bool stall_launches);

/* When a batched copy reads its source: a CUmemcpySrcAccessOrder, which older headers lack. */
enum reading { READ_AS_USUAL, READ_IN_STREAM_ORDER, READ_DURING_THE_CALL, READ_AT_ANY_TIME };

/* The contexts that a peer copy names. A plain copy has neither, and goes by its stream's. */
struct route {
    CUcontext target, source;
    enum reading reading;
};

/* `synchronous` is for the calls that name no stream. Without SYNC_MEMOPS, even those do not wait
 * for a copy within the device, or for a memset of it. */
CUresult work_copy_by(struct route route, CUdeviceptr target, CUdeviceptr source, size_t bytes,
                      CUstream stream, bool synchronous);
CUresult work_set(CUdeviceptr target, uint32_t pattern, size_t bytes, CUstream stream,
                  bool synchronous);

static inline CUresult work_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                                 CUstream stream, bool synchronous) {
    return work_copy_by((struct route){0}, target, source, bytes, stream, synchronous);
}

#endif
