/* CUDA arrays, plain and mipmapped. Each lies in a classic block, row after row. */
#ifndef TENURE_CPU_DRIVER_ARRAY_H
#define TENURE_CPU_DRIVER_ARRAY_H

#include "entry.h"

/* Where a plain array's elements are. */
struct array_layout {
    CUdeviceptr start;
    size_t element_bytes, row_bytes, rows, layers;
};

CUresult array_locate(CUarray handle, struct array_layout *layout);

void arrays_destroy_all(CUcontext context);

#endif
