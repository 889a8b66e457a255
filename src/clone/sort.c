#include "clone/sort.h"

#include "clone/scratch.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

/* Half an address at a time is enough to sort by, and halves the bytes that are moved. */
struct entry {
    uint32_t key, edge;
};

static void sort_by_digit(const struct entry *from, struct entry *to, size_t count,
                          unsigned shift) {
    uint32_t starts[DIGITS + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[(from[i].key >> shift) % DIGITS + 1]++;
    for (size_t digit = 1; digit < DIGITS; digit++)
        starts[digit] += starts[digit - 1];
    for (size_t i = 0; i < count; i++)
        to[starts[(from[i].key >> shift) % DIGITS]++] = from[i];
}

/* Skips the bits in which no addresses differ, and returns whichever array has the result. */
static struct entry *radix_sort(const struct edge *edges, struct entry *entries,
                                struct entry *spare, size_t count) {
    uint64_t differing = 0;
    for (size_t i = 1; i < count; i++)
        differing |= edges[entries[i].edge].address ^ edges[entries[0].edge].address;
    while (differing) {
        unsigned lowest = (unsigned)__builtin_ctzll(differing);
        for (size_t i = 0; i < count; i++)
            entries[i].key = (uint32_t)(edges[entries[i].edge].address >> lowest);
        for (uint32_t left = (uint32_t)(differing >> lowest); left;) {
            unsigned shift = (unsigned)__builtin_ctz(left);
            left &= ~((uint32_t)(DIGITS - 1) << shift);
            sort_by_digit(entries, spare, count, shift);
            struct entry *result = spare;
            spare = entries;
            entries = result;
        }
        differing &= ~((uint64_t)UINT32_MAX << lowest);
    }
    return entries;
}

/* From the top down, so that `order` needs no second array. */
static void merge(const struct edge *edges, uint32_t *order, size_t kept,
                  const struct entry *strays, size_t count) {
    for (; count && kept; count--) {
        uint32_t stray = strays[count - 1].edge;
        for (; kept && edges[order[kept - 1]].address > edges[stray].address; kept--)
            order[kept + count - 1] = order[kept - 1];
        order[kept + count - 1] = stray;
    }
    while (count--)
        order[count] = strays[count].edge;
}

/* Nodes are often reached much as they were allocated, so only those that break the order are
 * sorted. Of two that do, either may be to blame: taking both takes at most twice too many. */
tenure_status sort_edges(const struct walk *walk, uint32_t *order, size_t *count) {
    const struct edge *edges = walk->edges;
    size_t bytes = 2 * walk->count * sizeof(struct entry);
    struct entry *strays = scratch_alloc(bytes);
    if (!strays)
        return fail_bookkeeping();
    size_t kept = 0;
    size_t strayed = 0;
    for (uint32_t edge = 0; edge < walk->count; edge++) {
        if (!edges[edge].bytes)
            continue;
        if (!kept || edges[order[kept - 1]].address <= edges[edge].address) {
            order[kept++] = edge;
        } else {
            strays[strayed++].edge = order[--kept];
            strays[strayed++].edge = edge;
        }
    }
    merge(edges, order, kept, radix_sort(edges, strays, strays + strayed, strayed), strayed);
    *count = kept + strayed;
    scratch_free(strays, bytes);
    return TENURE_OK;
}
