/* CUDA arrays, plain and mipmapped. They take the device's capacity, and hold no data. */
#ifndef TENURE_CPU_DRIVER_ARRAY_H
#define TENURE_CPU_DRIVER_ARRAY_H

#include "entry.h"

void arrays_destroy_all(CUcontext context);

#endif
