/* Large blocks that are stitched together from the idle pages of several holes. */
#include "scenarios/scenario.h"

#define HOLE (48 * MIB)
#define POST (2 * MIB)

enum { HOLES = 3 };

struct fence_line {
    void *holes[HOLES];
    void *posts[HOLES];
};

/* Blocks that will leave holes, kept apart by live posts. */
static struct fence_line lay_out(tenure_stream stream) {
    struct fence_line line;
    for (size_t i = 0; i < HOLES; i++) {
        line.holes[i] = new_block(HOLE, TENURE_DEVICE, stream);
        line.posts[i] = new_block(POST, TENURE_DEVICE, stream);
        fill(line.posts[i], POST, OLD, stream);
    }
    return line;
}

static void free_all(void *blocks[HOLES], tenure_stream stream) {
    for (size_t i = 0; i < HOLES; i++)
        CHECK_OK(tenure_free(blocks[i], stream));
}

/* The holes lose a partial page each at most, so this fits in them but in no single one. */
#define STITCHED (2 * HOLE + 1000)

TEST(holes_serve_a_larger_block_without_growth_or_waiting) {
    use_device(0);
    CUstream stream = new_stream();
    struct fence_line line = lay_out(stream);
    uint64_t reserved = stats_of(TENURE_DEVICE, 0).reserved_bytes;
    struct gate gate = gate_close(stream, GATE_LONG);
    for (size_t i = 0; i < HOLES; i++)
        fill(line.holes[i], HOLE, OLD, stream);
    free_all(line.holes, stream);

    char *block = new_block(STITCHED, TENURE_DEVICE, stream);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, reserved);
    fill(block, STITCHED, NEW, stream);
    CHECK(gate_open(gate));
    /* Whatever is left of the holes is not the block's. */
    void *rest = new_block(HOLE / 2, TENURE_DEVICE, stream);
    fill(rest, HOLE / 2, OLD, stream);
    CHECK_OK(tenure_synchronize(stream));
    CHECK_FILLED(block, STITCHED, NEW);
    for (size_t i = 0; i < HOLES; i++)
        CHECK_FILLED(line.posts[i], POST, OLD);

    CHECK(info_of(block + STITCHED - 1).block == block);
    CHECK_STATUS(tenure_free(line.holes[0], stream), TENURE_ALREADY_FREED);
    CHECK_STATUS(tenure_free(block + HOLE, stream), TENURE_INTERIOR_POINTER);
    CHECK_OK(tenure_check());
    CHECK_OK(tenure_free(block, stream));
    CHECK_STATUS(tenure_free(block, stream), TENURE_ALREADY_FREED);
    CHECK_OK(tenure_free(rest, stream));
    free_all(line.posts, stream);
    check_all_returned();
}

TEST(repeated_pattern_needs_no_new_mapping) {
    require_cpu_driver();
    use_device(0);
    struct fence_line line = lay_out(NULL);
    free_all(line.holes, NULL);
    CHECK_OK(tenure_free(new_block(STITCHED, TENURE_DEVICE, NULL), NULL));
    uint64_t maps = cpu.calls("cuMemMap");
    for (size_t round = 0; round < 10; round++) {
        CHECK_OK(tenure_free(new_block(HOLE, TENURE_DEVICE, NULL), NULL));
        CHECK_OK(tenure_free(new_block(STITCHED - round * MIB, TENURE_DEVICE, NULL), NULL));
    }
    CHECK_EQUAL(cpu.calls("cuMemMap"), maps);
}

TEST(trim_takes_the_pages_that_a_live_stitched_block_does_not_use) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "1GiB"));
    struct fence_line line = lay_out(NULL);
    free_all(line.holes, NULL);
    CHECK_OK(tenure_free(new_block(3 * HOLE, TENURE_DEVICE, NULL), NULL));
    void *block = new_block(HOLE + POST, TENURE_DEVICE, NULL);
    fill(block, HOLE + POST, NEW, NULL);
    free_all(line.posts, NULL);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, HOLE + POST);

    /* New pages at the old addresses are not the view's. */
    void *other = new_block(3 * HOLE, TENURE_DEVICE, NULL);
    fill(other, 3 * HOLE, OLD, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(block, HOLE + POST, NEW);
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_free(other, NULL));
    check_all_returned();
    if (on_cpu_driver())
        CHECK_EQUAL(cpu.calls("cuMemUnmap"), cpu.calls("cuMemMap"));
}

TEST(reuse_of_a_stitched_blocks_pages_waits) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "150MiB"));
    CUstream first = new_stream();
    CUstream second = new_stream();
    struct fence_line line = lay_out(first);
    free_all(line.holes, first);
    void *block = new_block(3 * HOLE, TENURE_DEVICE, first);
    struct race race = race_begin(first, false);
    fill(block, 3 * HOLE, OLD, first);
    CHECK_OK(tenure_free(block, first));

    block = new_block(MIB, TENURE_DEVICE, second);
    fill(block, MIB, NEW, second);
    race_end(race, second);
    CHECK_FILLED(block, MIB, NEW);
}

TEST(peer_reaches_a_stitched_block) {
    require_devices(2);
    use_device(0);
    struct fence_line line = lay_out(NULL);
    free_all(line.holes, NULL);
    void *block = new_block(STITCHED, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_OK(tenure_enable_peer_access(0, 1));
    use_device(1);
    fill(block, STITCHED, NEW, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(block, STITCHED, NEW);
}

/* The second and third sizes lie at the end of the top hole, and the last needs more than they
 * leave above them, but too little more for a view. */
TEST(loop_that_fills_the_top_hole_from_its_end_stops_growing) {
    use_device(0);
    CHECK_OK(tenure_free(new_block(512 * MIB, TENURE_DEVICE, NULL), NULL));
    for (int i = 0; i < 4; i++)
        new_block(MIB, TENURE_DEVICE, NULL);
    for (int round = 0; round < 8; round++) {
        void *outer = new_block(60 * MIB, TENURE_DEVICE, NULL);
        void *blocks[HOLES] = {new_block(4 * MIB, TENURE_DEVICE, NULL)};
        blocks[1] = new_block(444 * MIB, TENURE_DEVICE, NULL);
        CHECK_OK(tenure_free(outer, NULL));
        blocks[2] = new_block(64 * MIB, TENURE_DEVICE, NULL);
        free_all(blocks, NULL);
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, 516 * MIB);
}

TEST(aligned_block_at_the_end_of_the_top_hole_stays_in_it) {
    use_device(0);
    tenure_alloc_options options = {.size = sizeof options, .alignment = 128 * MIB};
    for (size_t top = 574 * MIB; top <= 638 * MIB; top += 64 * MIB) {
        for (size_t hole = 130 * MIB; hole <= 250 * MIB; hole += 8 * MIB) {
            CHECK_OK(tenure_free(new_block(top, TENURE_DEVICE, NULL), NULL));
            void *blocks[HOLES] = {new_block(4 * MIB, TENURE_DEVICE, NULL),
                                   new_block(4 * MIB, TENURE_DEVICE, NULL)};
            char *below = blocks[2] = new_block(top - hole - 8 * MIB, TENURE_DEVICE, NULL);
            void *aligned;
            CHECK_OK(tenure_alloc_with(&aligned, 4 * MIB, TENURE_DEVICE, NULL, &options));
            CHECK_EQUAL((uintptr_t)aligned % options.alignment, 0);
            CHECK((size_t)((char *)aligned - below) >= top - hole - 8 * MIB);
            CHECK_OK(tenure_free(aligned, NULL));
            free_all(blocks, NULL);
            check_all_returned();
        }
    }
}
