#include "pool/recent.h"

static void sort(struct recent *recent) {
    for (uint32_t i = 1; i < recent->count; i++) {
        struct extent moved = recent->extents[i];
        uint32_t place = i;
        for (; place && recent->extents[place - 1].start > moved.start; place--)
            recent->extents[place] = recent->extents[place - 1];
        recent->extents[place] = moved;
    }
}

static void join_across(struct recent *recent, size_t gap) {
    struct extent *last = recent->extents;
    for (const struct extent *each = last + 1; each < recent->extents + recent->count; each++) {
        if (excess(each->start, last->end) <= gap)
            last->end = larger(last->end, each->end);
        else
            *++last = *each;
    }
    recent->count = (uint32_t)(last - recent->extents) + 1;
}

/* No page fits in a smaller gap than the first. */
SLOW_PATH void recent_condense(struct recent *recent) {
    sort(recent);
    for (size_t gap = SMALLEST_PAGE - 1; recent->count > RECENT_EXTENTS / 2; gap *= 4)
        join_across(recent, gap);
}

bool recent_touches(const struct recent *recent, struct extent bytes) {
    for (uint32_t i = 0; i < recent->count; i++)
        if (recent->extents[i].start < bytes.end && bytes.start < recent->extents[i].end)
            return true;
    return false;
}
