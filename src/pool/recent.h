/* What a tenant has freed into a lane since it last allocated from that lane.
 *
 * A library's own pool leaves such a block as it is, for as long as the program likes. So the
 * program may yet launch on it, and only a call of its own may take its bytes away.
 * The account's lock guards the record. */
#ifndef TENURE_POOL_RECENT_H
#define TENURE_POOL_RECENT_H

#include "pool/region.h"

enum { RECENT_EXTENTS = 32 };

/* The extents cover those blocks, and may cover more. */
struct recent {
    uint64_t era; /* rises whenever they are forgotten */
    uint32_t count;
    struct extent extents[RECENT_EXTENTS];
};

/* Stretches the nearest extent over one more. */
void recent_widen(struct recent *recent, struct extent freed);

static inline void recent_note(struct recent *recent, struct extent freed) {
    if (LIKELY(recent->count < RECENT_EXTENTS))
        recent->extents[recent->count++] = freed;
    else
        recent_widen(recent, freed);
}

static inline void recent_forget(struct recent *recent) {
    recent->era++;
    recent->count = 0;
}

bool recent_touches(const struct recent *recent, struct extent bytes);

#endif
