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
    struct extent extents[RECENT_EXTENTS];
    uint64_t era; /* rises whenever they are forgotten */
    uint32_t count;
};

/* Joins the extents that lie closest, until half of them are left at most. */
void recent_condense(struct recent *recent);

static inline void recent_note(struct recent *recent, struct extent freed) {
    if (UNLIKELY(recent->count == RECENT_EXTENTS))
        recent_condense(recent);
    recent->extents[recent->count++] = freed;
}

/* A wait for the device does not cover a launch that comes during it. So whoever waits to take the
 * older blocks has one of the account's `recent_holds`, and the extents stay meanwhile. */
static inline void recent_forget(struct recent *recent, const struct account *account) {
    recent->era++;
    if (LIKELY(!account->recent_holds))
        recent->count = 0;
}

bool recent_touches(const struct recent *recent, struct extent bytes);

#endif
