/* Which pages a job that spills finds on the card, given the launches that it has made. */
#include "stand_in/spill_limit.h"

#include <unistd.h>

TEST(kernel_that_streams_has_nothing_moved) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    go_round(sums, 4, STREAMING, 3);
    uint64_t moved = counts().spill_moved_bytes;
    go_round(sums, 4, STREAMING, 20);
    CHECK_EQUAL(counts().spill_moved_bytes, moved);
}

TEST(kernel_that_rereads_finds_its_block_on_the_card) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sums[4];
    new_sums(sums, 4);
    go_round(sums, 4, REREADING, 4);
    for (size_t i = 0; i < 8; i++) {
        sum_add(&sums[i % 4], REREADING, (enum naming)(i / 4), NULL);
        CHECK_EQUAL(bytes_on_host(sums[i % 4].block, BLOCK), 0);
    }
    check_sums(sums, 4);
}

/* Enough launches for the last of them to go unread. */
static void repeat_on_the_card(struct sum *sum) {
    go_round(sum, 1, REREADING, 2200);
    CHECK_EQUAL(bytes_on_host(sum->block, sum->bytes), 0);
}

TEST(first_launch_after_a_long_loop_finds_its_block_on_the_card) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sums[4], small = new_sum(4 * KIB);
    new_sums(sums, 4);
    go_round(sums, 4, REREADING, 4);
    for (size_t i = 0; i < 4; i++) {
        repeat_on_the_card(&small);
        sum_add(&sums[i], REREADING, IN_ARGUMENTS, NULL);
        CHECK_EQUAL(bytes_on_host(sums[i].block, BLOCK), 0);
    }
    check_sum(small);
    for (size_t i = 0; i < 4; i++)
        check_sum(sums[i]);
}

static uint64_t lose_on_the_host(const uint64_t *arguments) {
    return 1 + 10000 * bytes_on_host(arguments[0], arguments[1]);
}

/* Its grid is the same for any size, as is that of a kernel that strides. */
static void launch_on(CUdeviceptr block, uint64_t bytes) {
    static struct tenure_cpu_kernel kernel = {do_nothing, lose_on_the_host, 2, true};
    void *arguments[] = {&block, &bytes};
    CHECK_CUDA(cuda.launch_kernel((CUfunction)&kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    CHECK_CUDA(cuda.context_synchronize());
}

TEST(address_that_passes_to_a_larger_block_is_soon_read_again) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sums[2];
    new_sums(sums, 2);
    CUdeviceptr small = new_plain(BLOCK), rest = new_plain(BLOCK);
    CHECK(!bytes_on_host(small, BLOCK) && bytes_on_host(rest, BLOCK));
    for (int i = 0; i < 2200; i++)
        launch_on(small, BLOCK);
    CHECK_CUDA(cuda.memory_free(small));
    CHECK_CUDA(cuda.memory_free(rest));
    CHECK_EQUAL(new_plain(2 * BLOCK), small);
    for (int i = 0; i < 1000 && bytes_on_host(small, 2 * BLOCK); i++) {
        usleep(10000);
        launch_on(small, 2 * BLOCK);
    }
    CHECK_EQUAL(bytes_on_host(small, 2 * BLOCK), 0);
}

TEST(pages_come_home_during_a_long_loop) {
    spill_beyond_the_limit("learn");
    struct sum sums[4], small = new_sum(4 * KIB);
    new_sums(sums, 4);
    repeat_on_the_card(&small);
    CHECK(counts().spilled_bytes);
    CHECK_OK(tenure_set_option("device_limit", "96MiB"));
    for (int round = 0; round < 200 && counts().spilled_bytes; round++) {
        usleep(10000);
        go_round(&small, 1, REREADING, 1);
    }
    CHECK_EQUAL(counts().spilled_bytes, 0);
    check_sum(small);
}

TEST(graph_that_was_captured_before_the_spill_gets_its_pages_back) {
    require_cpu_driver();
    spill_beyond_the_limit("learn");
    struct sum sums[5];
    new_sums(sums, 2);
    CUstream stream = new_stream();
    begin_capture(stream);
    for (int i = 0; i < 4; i++)
        sum_add(&sums[0], STREAMING, IN_ARGUMENTS, stream);
    CUgraphExec graph = end_capture(stream);
    new_sums(sums + 2, 3);
    go_round(sums + 2, 3, REREADING, 8);
    CHECK_EQUAL(bytes_on_host(sums[0].block, BLOCK), BLOCK);
    for (int i = 0; i < 60; i++)
        CHECK_CUDA(cuda.graph_launch(graph, NULL));
    CHECK_EQUAL(bytes_on_host(sums[0].block, BLOCK), 0);
    sums[0].value *= 60;
    check_sums(sums, 5);
}
