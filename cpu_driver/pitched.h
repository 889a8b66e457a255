/* Copies of rows and layers, each of which comes down to one copy for each row. */
#ifndef TENURE_CPU_DRIVER_PITCHED_H
#define TENURE_CPU_DRIVER_PITCHED_H

#include "entry.h"

/* As in transfer.h, these name no stream, run on the given default one, and are whole calls. */
CUresult pitched_copy_2d(enum call call, const CUDA_MEMCPY2D *copy, CUstream stream);
CUresult pitched_copy_3d(const CUDA_MEMCPY3D *copy, CUstream stream);

#endif
