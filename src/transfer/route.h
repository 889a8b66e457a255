/* The way that a copy takes: cut at the edges of registrations, and each run by the driver, through
 * a stage, or by the crew alone. The stream's context is current, and no lock is held. */
#ifndef TENURE_TRANSFER_ROUTE_H
#define TENURE_TRANSFER_ROUTE_H

#include "backing/stage.h"
#include "order/stream.h"

/* One end of a copy, as the ledger describes its first byte. */
struct end {
    uintptr_t address;
    tenure_address_info is;
};

static inline bool end_is_ours(const struct end *end) {
    return end->is.state == TENURE_ADDRESS_LIVE;
}

bool end_has_pageable_bytes(const struct end *end, size_t bytes);

/* Outside a capture, it is done with pageable memory when it returns. `stage` is the one to use,
 * open or not; given NULL, it opens one where that pays. */
CUresult route_copy(const struct end *to, const struct end *from, size_t bytes,
                    const struct stream *stream, struct stage *stage);

/* From the pinned pool, for copies of about this size. If that fails the stage stays closed, and
 * the driver can do the copy. No lock is held. */
void route_open_stage(struct stage *stage, CUstream stream, size_t bytes);

/* Does not wait. It needs no context, and does nothing to a closed stage. */
void route_close_stage(struct stage *stage, bool context_is_alive);

#endif
