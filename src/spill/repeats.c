#include "spill/repeats.h"

#include <string.h>

/* After so many uses a page has the most worth that the policy gives, so the rest change nothing.
 */
enum { ENOUGH_ALIKE = 16, COUNT_BITS = 5 };

/* A shorter stretch may be a phase of a step, whose every launch helps to find the loop. */
enum { LEAST_QUIET = 2048 };

enum { PLACES = 1 << 14 };

static struct {
    _Atomic uint32_t quiet;
    _Atomic uint64_t stretch;        /* it is part of each signature, and so outdates all counts */
    _Atomic uint64_t counts[PLACES]; /* each below the rest of its signature */
} seen;

void repeats_note_quiet_launch(void) {
    store_relaxed(&seen.quiet, (uint32_t)smaller(load_relaxed(&seen.quiet) + 1, LEAST_QUIET));
}

void repeats_forget(void) {
    store_relaxed(&seen.quiet, 0);
    store_relaxed(&seen.stretch, load_relaxed(&seen.stretch) + 1);
}

void repeats_doubt(void) {
    for (size_t i = 0; i < PLACES; i++) {
        uint64_t entry = load_relaxed(&seen.counts[i]);
        if (entry % (1 << COUNT_BITS) == ENOUGH_ALIKE)
            store_relaxed(&seen.counts[i], entry - 1);
    }
}

bool repeats_are_likely(void) {
    return load_relaxed(&seen.quiet) == LEAST_QUIET;
}

/* The other words may be a seed, a step's number or padding, which differ each time. */
void repeats_sign(void *signature, const void *argument, size_t bytes) {
    struct signature *it = signature;
    uint64_t word;
    for (size_t offset = 0; offset + sizeof word <= bytes; offset += sizeof word) {
        memcpy(&word, (const char *)argument + offset, sizeof word);
        if (word >= it->start && word < it->end)
            it->hash = hash_add(it->hash, word);
    }
}

bool repeats_count(uint64_t hash) {
    uint64_t signature = hash_add(hash, load_relaxed(&seen.stretch));
    _Atomic uint64_t *place = &seen.counts[signature % PLACES];
    uint64_t none = signature >> COUNT_BITS << COUNT_BITS, count = load_relaxed(place) - none;
    if (count != ENOUGH_ALIKE) {
        store_relaxed(place, none + 1 + (count < ENOUGH_ALIKE ? count : 0));
        return false;
    }
    return true;
}
