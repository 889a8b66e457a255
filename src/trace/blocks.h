/* The blocks that the trace follows, by address: the live ones, and those freed lately, which a
 * misuse may yet concern. The caller holds the trace's lock. */
#ifndef TENURE_TRACE_BLOCKS_H
#define TENURE_TRACE_BLOCKS_H

#include "trace/origins.h"

struct traced_block {
    uintptr_t address;
    uint64_t bytes, generation;
    struct origin origin;
    uint32_t origin_number; /* in the present file, while it is live */
    bool live, is_tenants;
    union {
        /* While it is live: how many allocations came before it, and the file's clock then. */
        struct {
            uint64_t turn, time;
        };
        struct call freeing_call; /* all zero if it died with its context */
    };
};

/* A hint that it will soon be looked for. */
void blocks_prefetch(uintptr_t address);

/* Live or freed; NULL if there is none. */
struct traced_block *blocks_find(uintptr_t address);

/* Takes the place of any freed block at its address, and gives it its turn. False for lack of
 * memory. */
bool blocks_add(struct traced_block block);
void blocks_end(struct traced_block *block, struct call freeing_call);

size_t blocks_live_count(void);

/* How many blocks have ever been added. */
uint64_t blocks_turns(void);

/* Goes through the live blocks in no order. `*cursor` starts at zero. NULL after the last. */
struct traced_block *blocks_next_live(size_t *cursor);

/* In a forked child. */
void blocks_forget(void);

#endif
