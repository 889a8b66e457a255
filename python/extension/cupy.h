/* The usual way through CuPy's allocator, which in Python would cost more than its own pool does.
 * tenure/cupy.py makes every decision, and _core.pyi names the arguments. */
#ifndef TENURE_EXTENSION_CUPY_H
#define TENURE_EXTENSION_CUPY_H

#include "error.h"

extern PyMethodDef cupy_functions[];

#endif
