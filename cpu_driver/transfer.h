/* The many calls that copy or set memory, each of which comes down to work_copy() or work_set().
 *
 * These are the calls that name no stream, run on the given default stream. Each is a whole call:
 * it is counted, and takes the lock. */
#ifndef TENURE_CPU_DRIVER_TRANSFER_H
#define TENURE_CPU_DRIVER_TRANSFER_H

#include "entry.h"

CUresult transfer_copy(enum call call, CUdeviceptr target, CUdeviceptr source, size_t bytes,
                       CUstream stream);
CUresult transfer_set_bytes(CUdeviceptr target, unsigned char value, size_t count, CUstream stream);
CUresult transfer_set_words(CUdeviceptr target, unsigned value, size_t count, CUstream stream);

#endif
