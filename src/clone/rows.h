/* Ragged rows from the device, joined on the host. Knowing their shape, it needs no walk. */
#ifndef TENURE_CLONE_ROWS_H
#define TENURE_CLONE_ROWS_H

#include "clone/clone.h"

/* The original is an array of tenure_row, and is not empty. `request` gets the block, if any. */
tenure_status rows_to_host(struct original original, size_t element_bytes, int64_t *offsets,
                           struct request *request);

#endif
