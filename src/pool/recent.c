#include "pool/recent.h"

static size_t distance(struct extent one, struct extent other) {
    return excess(larger(one.start, other.start), smaller(one.end, other.end));
}

SLOW_PATH void recent_widen(struct recent *recent, struct extent freed) {
    struct extent *nearest = recent->extents;
    size_t least = SIZE_MAX;
    for (struct extent *each = nearest; least && each < recent->extents + recent->count; each++) {
        if (distance(*each, freed) < least) {
            least = distance(*each, freed);
            nearest = each;
        }
    }
    *nearest =
        (struct extent){smaller(nearest->start, freed.start), larger(nearest->end, freed.end)};
}

bool recent_touches(const struct recent *recent, struct extent bytes) {
    for (uint32_t i = 0; i < recent->count; i++)
        if (recent->extents[i].start < bytes.end && bytes.start < recent->extents[i].end)
            return true;
    return false;
}
