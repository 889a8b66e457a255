/* Pages that are mostly idle are split, and nothing that may still be used is lost. */
#include "stand_in/unchanged.h"

enum { SURVIVORS = 12 };
#define PAGE (32 * MIB)

/* The survivors lie in pages that are mostly idle, and the card is full. */
static CUmemGenericAllocationHandle strand_pages(void *survivors[SURVIVORS]) {
    use_card_of("32GiB");
    CHECK_OK(tenure_free(new_block(SURVIVORS * PAGE, TENURE_DEVICE, NULL), NULL));
    void *between[SURVIVORS];
    for (int i = 0; i < SURVIVORS; i++) {
        between[i] = new_block(PAGE - 9 * MIB - (size_t)i * KIB * 128, TENURE_DEVICE, NULL);
        size_t bytes = 9 * MIB + (size_t)i * KIB * 128;
        survivors[i] = filled(new_block(bytes, TENURE_DEVICE, NULL), 9 * MIB, (uint8_t)i);
    }
    for (int i = 0; i < SURVIVORS; i++)
        CHECK_OK(tenure_free(between[i], NULL));
    /* A trim splits nothing on a full card. */
    CUmemGenericAllocationHandle most = take_as_neighbour(free_on_card());
    CHECK_OK(tenure_trim());
    give_back_as_neighbour(most);
    CHECK(reserved_on_card() >= 10 * PAGE);
    return new_page(free_on_card());
}

static void check_survivors(void *survivors[SURVIVORS], CUmemGenericAllocationHandle rest) {
    CHECK_OK(tenure_check());
    for (int i = 0; i < SURVIVORS; i++) {
        CHECK_FILLED(survivors[i], 9 * MIB, (uint8_t)i);
        CHECK_OK(tenure_free(survivors[i], NULL));
    }
    CHECK_CUDA(cuda.page_release(rest));
    check_all_returned();
}

TEST(stranded_memory_is_split_off_before_an_allocation_fails) {
    void *survivors[SURVIVORS];
    CUmemGenericAllocationHandle rest = strand_pages(survivors);
    size_t bytes = reserved_on_card() - live_on_card() - SURVIVORS * 4 * MIB;
    CHECK_OK(tenure_free(filled(new_block(bytes, TENURE_DEVICE, NULL), bytes, NEW), NULL));
    check_survivors(survivors, rest);
}

enum { ROUNDS = 48 };

struct rounds {
    tenure_owner tenant;
    void *kept[ROUNDS], *dropped[ROUNDS];
};

/* A larger temporary leaves holes that the other two sizes share. */
static struct rounds mix_two_sizes(void) {
    const size_t kept_bytes = 9 * MIB, dropped_bytes = 63 * MIB;
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    struct rounds rounds = {.tenant = tenant};
    for (size_t i = 0; i < ROUNDS; i++) {
        rounds.dropped[i] = new_block_of(tenant, dropped_bytes, TENURE_DEVICE, NULL);
        CHECK_OK(tenure_free(new_block_of(tenant, 2 * dropped_bytes, TENURE_DEVICE, NULL), NULL));
        void *kept = new_block_of(tenant, kept_bytes, TENURE_DEVICE, NULL);
        rounds.kept[i] = filled(kept, KIB, (uint8_t)i);
    }
    return rounds;
}

static void drop_one_size_and_trim(const struct rounds *rounds) {
    for (size_t i = 0; i < ROUNDS; i++)
        CHECK_OK(tenure_free(rounds->dropped[i], NULL));
    CHECK_OK(tenure_tenant_trim(rounds->tenant, TENURE_DEVICE, 0));
    for (size_t i = 0; i < ROUNDS; i++)
        CHECK_FILLED(rounds->kept[i], KIB, (uint8_t)i);
    CHECK_OK(tenure_check());
}

TEST(trim_splits_pages_where_much_is_stranded) {
    struct rounds rounds = mix_two_sizes();
    drop_one_size_and_trim(&rounds);
    CHECK(reserved_on_card() <= live_on_card() / 2 * 3 + 128 * MIB);
}

#define STITCHED (200 * MIB)

/* A freed block that was stitched from two clean holes, and ended within a page. */
static char *stitch_and_free(tenure_owner owner, CUstream capturing) {
    CUdeviceptr holes[2];
    for (size_t i = 0; i < COUNT_OF(holes); i++) {
        holes[i] = new_plain(128 * MIB);
        new_plain(4 * MIB);
    }
    for (size_t i = 0; i < COUNT_OF(holes); i++)
        CHECK_CUDA(cuda.memory_free(holes[i]));
    if (capturing)
        begin_capture(capturing);
    char *block = owner ? new_block_of(owner, STITCHED, TENURE_DEVICE, capturing)
                        : new_block(STITCHED, TENURE_DEVICE, capturing);
    fill(block + STITCHED - KIB, KIB, OLD, capturing);
    CHECK_OK(tenure_free(block, capturing));
    return block;
}

static void check_graph_outlives_a_split(bool of_library) {
    struct rounds rounds = mix_two_sizes();
    CUstream stream = new_stream();
    char *temporary = stitch_and_free(of_library ? rounds.tenant : 0, stream);
    if (of_library)
        new_block_of(rounds.tenant, STITCHED / 2, TENURE_DEVICE, stream);
    CUgraphExec graph = end_capture(stream);
    drop_one_size_and_trim(&rounds);
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(temporary + STITCHED - KIB, KIB, OLD);
}

TEST(trim_keeps_the_view_of_a_graphs_temporary) {
    check_graph_outlives_a_split(false);
}

TEST(trim_keeps_the_view_of_a_temporary_that_a_librarys_graph_has_used_again) {
    check_graph_outlives_a_split(true);
}

TEST(trim_keeps_the_view_that_another_library_has_just_freed) {
    struct rounds rounds = mix_two_sizes();
    char *freed = stitch_and_free(new_tenant("other"), NULL);
    drop_one_size_and_trim(&rounds);
    CHECK_FILLED(freed + STITCHED - KIB, KIB, OLD);
}

static void refuse_pages_for_a_while(void *unused) {
    (void)unused;
    CHECK_CUDA(cpu.fail("cuMemCreate", 1, CUDA_ERROR_OUT_OF_MEMORY, false));
}

TEST(split_that_loses_its_room_waits_and_loses_nothing) {
    void *survivors[SURVIVORS];
    CUmemGenericAllocationHandle rest = strand_pages(survivors);
    CHECK_CUDA(cpu.pause("cuMemRelease", 1, TENURE_CPU_AFTER, refuse_pages_for_a_while, NULL));
    void *block;
    if (tenure_alloc(&block, 4 * PAGE, TENURE_DEVICE, NULL) == TENURE_OK)
        CHECK_OK(tenure_free(block, NULL));
    CHECK_EQUAL(cpu.stop_failing(), 1);
    check_survivors(survivors, rest);
}

static void check_split_survives(const char *call) {
    void *survivors[SURVIVORS];
    CUmemGenericAllocationHandle rest = strand_pages(survivors);
    CHECK_CUDA(cpu.fail(call, 1, CUDA_ERROR_UNKNOWN, false));
    void *block;
    if (tenure_alloc(&block, 4 * PAGE, TENURE_DEVICE, NULL) == TENURE_OK)
        CHECK_OK(tenure_free(filled(block, 4 * PAGE, NEW), NULL));
    CHECK_EQUAL(cpu.stop_failing(), 1);
    check_survivors(survivors, rest);
}

TEST(split_whose_copy_fails_loses_nothing) {
    check_split_survives("cuMemcpyAsync");
}

TEST(split_whose_page_cannot_be_unmapped_loses_nothing) {
    check_split_survives("cuMemUnmap");
}
