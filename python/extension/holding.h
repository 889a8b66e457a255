/* What a Python object needs in order to free one of Tenure's blocks as it goes. */
#ifndef TENURE_EXTENSION_HOLDING_H
#define TENURE_EXTENSION_HOLDING_H

#include "error.h"

/* The collector must not look inside: it would finalize `keeper` ahead of the block's free. */
struct holding {
    number address, bytes;
    uint64_t generation; /* zero if something else frees it, such as `keeper` */
    number stream;       /* that it is freed on */
    PyObject *keeper;    /* keeps that stream alive */
};

/* Allocates `holding->bytes`. They are freed on `stream` too, which `keeper` keeps alive; or if
 * that is None, on the unknown one. Returns -1 with an exception set if it fails. */
int holding_allocate(struct holding *holding, tenure_kind kind, tenure_stream stream,
                     tenure_alloc_options *options, PyObject *keeper);

/* Leaves it empty, and does nothing to one that is. */
void holding_end(struct holding *holding);

/* The same for a tenant's block, whose free records no event unless a use has been declared. */
void holding_end_with_gil(struct holding *holding);

#endif
