/* Makes DLPack capsules for C-contiguous arrays, and reads those of other libraries. */
#ifndef TENURE_EXTENSION_DLPACK_H
#define TENURE_EXTENSION_DLPACK_H

#include "error.h"

/* dlpack_capsule(holder, address, shape, (code, bits), (device_type, device_id), versioned, copied)
 * keeps `holder` until the consumer is done, or the capsule goes unused. */
PyObject *dlpack_capsule(PyObject *module, PyObject *arguments);

/* Gives a capsule's fields as a dictionary. The capsule stays unused, so it keeps the memory for as
 * long as it lives, and then calls the producer's deleter itself. */
PyObject *dlpack_describe(PyObject *module, PyObject *capsule);

#endif
