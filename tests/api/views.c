/* Stitched blocks where other features meet them: exports, peers, and more than a pool keeps. */
#include "scenarios/scenario.h"

#include <stdio.h>

#define PAGE (2 * MIB)

/* Reserves a limit of twice as many pages, and frees every other one. */
static void scatter_holes(size_t count) {
    char limit[32];
    snprintf(limit, sizeof limit, "%zu", 2 * count * PAGE);
    CHECK_OK(tenure_set_option("device_limit", limit));
    use_device(0);
    void *holes[520];
    CHECK(count <= COUNT_OF(holes));
    for (size_t i = 0; i < count; i++) {
        holes[i] = new_block(PAGE, TENURE_DEVICE, NULL);
        new_block(PAGE, TENURE_DEVICE, NULL);
    }
    for (size_t i = 0; i < count; i++)
        CHECK_OK(tenure_free(holes[i], NULL));
}

static char *new_stitched_block(size_t pages) {
    uint64_t created = cpu.calls("cuMemCreate");
    char *block = new_block(pages * PAGE, TENURE_DEVICE, NULL);
    CHECK_EQUAL(cpu.calls("cuMemCreate"), created);
    return block;
}

TEST(import_of_a_stitched_block_has_its_pages_in_order) {
    scatter_holes(3);
    char *block = new_stitched_block(3), *import;
    for (int page = 0; page < 3; page++)
        fill(block + page * PAGE, PAGE, OLD + page, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    char token[TENURE_TOKEN_BYTES];
    CHECK_OK(tenure_export(token, block + KIB, 3 * PAGE - KIB));
    CHECK_OK(tenure_import((void **)&import, NULL, token, NULL));
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_trim());
    for (int page = 0; page < 3; page++)
        CHECK_FILLED(import + page * PAGE, PAGE - KIB, OLD + page);
    CHECK_OK(tenure_check());
}

TEST(peer_access_reaches_a_pool_with_gaps) {
    scatter_holes(3);
    char *block = new_stitched_block(2);
    CHECK_OK(tenure_trim());
    CHECK_OK(tenure_enable_peer_access(0, 0));
    CHECK_OK(tenure_enable_peer_access(0, 1));
    use_device(1);
    fill(block, 2 * PAGE, NEW, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(block, 2 * PAGE, NEW);
}

TEST(pages_move_once_the_pool_has_all_the_views_that_it_keeps) {
    enum { VIEWS_KEPT = 256 };
    scatter_holes((size_t)2 * (VIEWS_KEPT + 1));
    for (int view = 0; view < VIEWS_KEPT; view++)
        new_stitched_block(2);
    uint64_t created = cpu.calls("cuMemCreate");
    char *last = new_block(2 * PAGE, TENURE_DEVICE, NULL);
    CHECK(cpu.calls("cuMemCreate") > created);
    fill(last, 2 * PAGE, NEW, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(last, 2 * PAGE, NEW);
    CHECK_OK(tenure_check());
}
