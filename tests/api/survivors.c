/* Blocks of one size are kept, and larger ones that were made in turn with them are dropped. */
#include "scenarios/scenario.h"

enum { MOST_PAIRS = 3000 };
#define MOST_BYTES (16 * GIB)

static void *kept[MOST_PAIRS], *dropped[MOST_PAIRS];
static tenure_owner tenant;
static uint64_t random_state = 1;

enum history { FRESH, VARIED_SIZES, AFTER_A_HUGE_BLOCK, SECOND_ROUND };

static void *get(size_t bytes) {
    return tenant ? new_block_of(tenant, bytes, TENURE_DEVICE, NULL)
                  : new_block(bytes, TENURE_DEVICE, NULL);
}

static void free_each(void **blocks, size_t count) {
    while (count--)
        CHECK_OK(tenure_free(*blocks++, NULL));
}

static size_t between(size_t least, size_t most) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return least + (random_state >> 20) % (most - least + 1);
}

static void collect(size_t count, size_t small, size_t least, size_t most) {
    for (size_t i = 0; i < count; i++) {
        dropped[i] = get(between(least, most));
        kept[i] = get(small);
    }
    free_each(dropped, count);
}

static void check_pair(enum history history, size_t small, size_t large) {
    size_t count = MOST_BYTES / (small + large);
    count = count < MOST_PAIRS ? count : MOST_PAIRS;
    if (history == AFTER_A_HUGE_BLOCK)
        CHECK_OK(tenure_free(get(MOST_BYTES + GIB), NULL));
    if (history == SECOND_ROUND) {
        collect(count, small, large, large);
        free_each(kept, count);
    }
    collect(count, small, history == VARIED_SIZES ? small + small / 20 : large, large);
    CHECK_OK(tenure_trim());
    tenure_stats stats = stats_of(TENURE_DEVICE, 0);
    if (stats.reserved_bytes > stats.live_bytes / 2 * 3 + 128 * MIB)
        FAIL("%zu among %zu bytes: %zu MiB is reserved for %zu MiB", small, large,
             (size_t)(stats.reserved_bytes / MIB), (size_t)(stats.live_bytes / MIB));
    free_each(kept, count);
    check_all_returned();
}

static void check_sizes(enum history history) {
    static const size_t sizes[] = {64 * KIB,   420 * KIB, 768 * KIB, 1100 * KIB,
                                   4200 * KIB, 9 * MIB,   33 * MIB,  64 * MIB};
    static const size_t tenths[] = {11, 20, 400};
    use_device(0);
    tenure_owner library = new_tenant("library");
    for (size_t i = 0; i < COUNT_OF(sizes) * COUNT_OF(tenths); i++) {
        size_t small = sizes[i / COUNT_OF(tenths)];
        tenant = i % 2 ? library : 0;
        check_pair(history, small, small * tenths[i % COUNT_OF(tenths)] / 10);
    }
}

TEST(survivors_in_a_fresh_pool) {
    check_sizes(FRESH);
}

TEST(survivors_among_many_sizes) {
    check_sizes(VARIED_SIZES);
}

TEST(survivors_in_the_pages_of_a_huge_block) {
    check_sizes(AFTER_A_HUGE_BLOCK);
}

TEST(survivors_of_a_second_round) {
    check_sizes(SECOND_ROUND);
}
