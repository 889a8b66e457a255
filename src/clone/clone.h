/* Deep copies between the host and a device, and freeing them. Each waits for its stream.
 *
 * The walk has its schema, and the caller clears it. `count` is not zero, and no lock is held. */
#ifndef TENURE_CLONE_CLONE_H
#define TENURE_CLONE_CLONE_H

#include "clone/walk.h"
#include "ledger/ledger.h"

struct original {
    uintptr_t root;
    size_t count;
    CUstream stream;
};

/* Makes a zeroed reader ready for a structure on the device. */
tenure_status clone_open_device(struct reader *reader, struct original original);

/* `request` has the options for the clone's block. Its address becomes that of the clone's root. */
tenure_status clone_to_device(struct walk *walk, struct original original, struct request *request);
tenure_status clone_to_heap(struct walk *walk, struct original original, struct request *request);
tenure_status clone_to_host(struct walk *walk, struct original original, struct request *request);

tenure_status clone_free(struct walk *walk, struct original original);

#endif
