/* What the hooks on CUDA arrays can tell others. */
#ifndef TENURE_INTERCEPT_ARRAYS_H
#define TENURE_INTERCEPT_ARRAYS_H

#include "intercept/attach.h"

/* Zero unless the driver knows the array, and its channels are plain integers or floats. */
size_t array_element_bytes(CUarray array);

#endif
