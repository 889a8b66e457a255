#include "share/mapping.h"

#include "serve/pressure.h"

#include <stdlib.h>

enum { MOST_KEPT = 32, KEPT_MILLISECONDS = 1000 };

/* Each has a reference to its mapping and to its link. */
STATIC_LOCK(kept_lock, LOCK_KEPT)
static struct kept {
    struct link *link;
    struct mapping *mapping; /* NULL if it is unused */
    uint64_t since;
} kept[MOST_KEPT];

static _Atomic bool keeping;

void mapping_drop(struct link *link, struct mapping *mapping, bool alive) {
    if (--mapping->references)
        return;
    struct mapping **place = &link->mappings;
    while (*place != mapping)
        place = &(*place)->next;
    *place = mapping->next;
    access_return(&mapping->borrowed);
    CUstreamCaptureMode mode = driver_relax();
    if (mapping->slab && mapping->base && alive)
        cuda.slab_close(mapping->base);
    if (!mapping->slab && mapping->base &&
        (!mapping->mapped_bytes || mapping->pages->unalias(mapping->base, mapping->mapped_bytes)))
        mapping->pages->unreserve(mapping->base, mapping->bytes);
    driver_unrelax(mode);
    free(mapping);
}

void mapping_keep(struct link *link, struct mapping *mapping) {
    if (!load_relaxed(&keeping) || mapping->slab)
        return;
    lock_acquire(&kept_lock);
    struct kept *place = NULL;
    for (struct kept *each = kept; each < kept + MOST_KEPT; each++)
        if (each->mapping == mapping || (!place && !each->mapping))
            place = each;
    if (place && !place->mapping) {
        mapping->references++;
        link_retain(link);
    }
    if (place)
        *place = (struct kept){link, mapping, clock_milliseconds()};
    lock_release(&kept_lock);
}

/* A link that is in use may be waiting for a stopped exporter, so that one is passed over. */
static size_t end_those_before(uint64_t time) {
    size_t bytes = 0;
    for (size_t i = 0; i < MOST_KEPT && driver_is_ready(); i++) {
        lock_acquire(&kept_lock);
        struct kept one = kept[i];
        bool ends = one.mapping && one.since < time && pthread_mutex_trylock(&one.link->mutex) == 0;
        if (ends)
            kept[i].mapping = NULL;
        lock_release(&kept_lock);
        if (!ends)
            continue;
        bytes += one.mapping->references == 1 ? one.mapping->bytes : 0;
        mapping_drop(one.link, one.mapping, true);
        pthread_mutex_unlock(&one.link->mutex);
        link_close(one.link);
    }
    return bytes;
}

void mappings_expire(void) {
    store_relaxed(&keeping, true);
    end_those_before(excess(clock_milliseconds(), KEPT_MILLISECONDS));
}

size_t mappings_end_kept(void) {
    return load_relaxed(&keeping) ? end_those_before(UINT64_MAX) : 0;
}

AT_LOAD(serve_pressure) {
    pressure_end_imports = mappings_end_kept;
}
