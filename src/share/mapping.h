/* An importer's mappings of other processes' memory.
 *
 * Mapping costs a call to the exporter for each page, and a producer sends from the same pages
 * again and again. So a mapping that has been closed is kept for a second, if a thread sees to its
 * end. */
#ifndef TENURE_SHARE_MAPPING_H
#define TENURE_SHARE_MAPPING_H

#include "backing/backing.h"
#include "share/link.h"

/* An exporter's pages or slab, mapped here. Blocks within the same pages share one. */
struct mapping {
    uintptr_t base;
    size_t bytes, mapped_bytes;
    uint64_t first, era; /* as in the answer */
    struct borrowed_pages borrowed;
    bool slab;
    const struct page_calls *pages;
    size_t references;
    struct mapping *next;
};

/* These two need the link's mutex. The first takes one reference away. The second adds one for a
 * while, if it may. */
void mapping_drop(struct link *link, struct mapping *mapping, bool alive);
void mapping_keep(struct link *link, struct mapping *mapping);

/* For that thread: from its first call on, mappings are kept. */
void mappings_expire(void);

/* Ends the keeping of those there are, and returns their bytes. No lock is held. */
size_t mappings_end_kept(void);

#endif
