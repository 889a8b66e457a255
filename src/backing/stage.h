/* A ring of pinned slots, through which the crew moves pageable memory at the speed of the bus.
 *
 * A stage serves one stream, on one thread at a time. That stream's context is current, it is not
 * capturing, and no inner lock is held. */
#ifndef TENURE_BACKING_STAGE_H
#define TENURE_BACKING_STAGE_H

#include "driver/driver.h"

/* Below this, waking the crew takes as long as it saves. */
#define LEAST_STAGED_BYTES (4 * MIB)

enum { STAGE_SLOTS = 6 };

struct stage {
    uintptr_t base; /* zero unless it is open */
    size_t slot_bytes;
    CUstream stream;
    CUevent events[STAGE_SLOTS]; /* each follows its slot's last copy over the bus */
    unsigned turn;
};

enum direction { UPLOAD, DOWNLOAD };

/* Whether a copy of this size is faster through a stage than through the driver. One of many finds
 * the stage open and the crew awake. */
bool stage_is_worthwhile(size_t bytes, bool one_of_many);

/* Makes the events for copies of about this size. Returns how much pinned memory the caller is to
 * give it as its base, or zero if it cannot open. */
size_t stage_prepare(struct stage *stage, CUstream stream, size_t bytes);
void stage_destroy_events(struct stage *stage);

/* Returns once it is done with the pageable end; an upload's last part is only queued by then. */
CUresult stage_copy(struct stage *stage, enum direction direction, uintptr_t target,
                    uintptr_t source, size_t bytes);

#endif
