/* Limits and the pressure ladder. */
#include "scenarios/scenario.h"

/* Fills the limit with pages and frees every other one, so no hole is larger than a page. */
static void check_scattered_pages_serve_one_block(tenure_kind kind, const char *option) {
    enum { PAGES = 40 };
    use_device(0);
    CHECK_OK(tenure_set_option(option, "80MiB"));
    void *pages[PAGES];
    for (size_t i = 0; i < PAGES; i++)
        pages[i] = new_block(2 * MIB, kind, NULL);
    for (size_t i = 0; i < PAGES; i += 2)
        CHECK_OK(tenure_free(pages[i], NULL));
    void *large = new_block(40 * MIB, kind, NULL);
    CHECK_EQUAL(stats_of(kind, 0).peak_reserved_bytes, 80 * MIB);

    static const char value = 5;
    for (size_t i = 1; i < PAGES; i += 2) {
        CHECK_OK(tenure_copy(pages[i], &value, 1, NULL));
        CHECK_OK(tenure_copy((char *)large + i * MIB, pages[i], 1, NULL));
    }
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED((char *)large + 39 * MIB, 1, value);
    void *more;
    CHECK_STATUS(tenure_alloc(&more, 1, kind, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_OK(tenure_check());
}

TEST(scattered_device_pages_serve_one_block) {
    check_scattered_pages_serve_one_block(TENURE_DEVICE, "device_limit");
}

TEST(scattered_host_pages_serve_one_block) {
    check_scattered_pages_serve_one_block(TENURE_HOST, "host_limit");
}

TEST(small_and_large_blocks_give_way_to_each_other) {
    enum { SMALL_BLOCKS = 1024 };
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    static void *small[SMALL_BLOCKS];
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < SMALL_BLOCKS; i++)
            small[i] = new_block(256 * KIB, TENURE_DEVICE, NULL);
        for (size_t i = 0; i < SMALL_BLOCKS; i++)
            CHECK_OK(tenure_free(small[i], NULL));
        void *large = new_block(255 * MIB, TENURE_DEVICE, NULL);
        CHECK_OK(tenure_free(new_block(256 * KIB, TENURE_DEVICE, NULL), NULL));
        CHECK_OK(tenure_free(large, NULL));
    }
    check_all_returned();
}

TEST(full_card_is_no_different_from_a_limit) {
    use_device(0);
    size_t free_bytes;
    size_t total;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total));
    if (!on_cpu_driver() && !*test_argument())
        skip("it fills the card, so it runs only if given an argument");
    enum { PARTS = 20 };
    size_t part = (free_bytes - free_bytes / 128) / PARTS;
    void *parts[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        parts[i] = new_block(part, TENURE_DEVICE, NULL);
    for (size_t i = 0; i < PARTS; i += 2)
        CHECK_OK(tenure_free(parts[i], NULL));

    char *large = new_block(part * 9, TENURE_DEVICE, new_stream());
    fill(large + part * 9 - KIB, KIB, NEW, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(large + part * 9 - KIB, KIB, NEW);
    void *more;
    CHECK_STATUS(tenure_alloc(&more, part * 2, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_CONTAINS(tenure_last_error(), "is live");
    CHECK_OK(tenure_check());
}

TEST(message_says_who_holds_what) {
    use_small_pool();
    const char *names[] = {"lesser", "greater %s"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        tenure_alloc_options options = {.size = sizeof options};
        CHECK_OK(tenure_owner_create(&options.owner, names[i]));
        void *block;
        CHECK_OK(tenure_alloc_with(&block, (2 + 3 * i) * MIB, TENURE_DEVICE, NULL, &options));
    }
    void *block = &block;
    CHECK_STATUS(tenure_alloc(&block, 3 * MIB / 2, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK(!block);
    CHECK_CONTAINS(tenure_last_error(),
                   "cannot allocate 1.5 MiB on device 0: 7.0 MiB of the limit of 8.0 MiB is live "
                   "(greater %s 5.0 MiB, lesser 2.0 MiB), 1.0 MiB is idle (stranded");
    CHECK_CONTAINS(tenure_last_error(), "TENURE_DEVICE_LIMIT");
}

TEST(lowering_the_limit_gives_the_cache_back) {
    use_device(0);
    CHECK_OK(tenure_free(new_block(64 * MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_set_option("device_limit", "16MiB"));
    CHECK(stats_of(TENURE_DEVICE, 0).reserved_bytes <= 16 * MIB);
    void *block;
    CHECK_STATUS(tenure_alloc(&block, 32 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_OK(tenure_set_option("device_limit", "none"));
    CHECK_OK(tenure_alloc(&block, 32 * MIB, TENURE_DEVICE, NULL));
}

struct hoard {
    void *block;
    int calls;
    size_t asked;
};

static void give_up_hoard(tenure_kind kind, int device, size_t bytes, void *argument) {
    struct hoard *hoard = argument;
    CHECK(kind == TENURE_DEVICE && device == 0);
    hoard->calls++;
    hoard->asked = bytes;
    /* A handler may allocate, and running out there does not call it again. */
    void *scratch;
    CHECK_STATUS(tenure_alloc(&scratch, POOL, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_OK(tenure_free(hoard->block, TENURE_STREAM_UNKNOWN));
    hoard->block = NULL;
}

TEST(handlers_run_in_order_and_only_until_there_is_room) {
    use_small_pool();
    struct hoard hoards[2] = {{new_block(POOL / 2, TENURE_DEVICE, NULL), 0, 0},
                              {new_block(POOL / 4, TENURE_DEVICE, NULL), 0, 0}};
    for (size_t i = 0; i < COUNT_OF(hoards); i++)
        CHECK_OK(tenure_add_pressure_handler(give_up_hoard, &hoards[i]));
    CHECK_OK(tenure_free(new_block(POOL / 4, TENURE_DEVICE, new_stream()), NULL));
    CHECK_EQUAL(hoards[0].calls, 0);

    new_block(POOL / 2, TENURE_DEVICE, NULL);
    CHECK(hoards[0].calls == 1 && hoards[0].asked == POOL / 2 && hoards[1].calls == 0);
    CHECK_OK(tenure_remove_pressure_handler(give_up_hoard, &hoards[0]));
    CHECK_STATUS(tenure_remove_pressure_handler(give_up_hoard, &hoards[0]),
                 TENURE_INVALID_ARGUMENT);
    new_block(POOL / 2, TENURE_DEVICE, NULL);
    CHECK(hoards[0].calls == 1 && hoards[1].calls == 1);
}

static void remove_self(tenure_kind kind, int device, size_t bytes, void *calls) {
    (void)kind, (void)device, (void)bytes;
    ++*(int *)calls;
    CHECK_OK(tenure_remove_pressure_handler(remove_self, calls));
}

TEST(handler_can_remove_itself) {
    use_small_pool();
    int calls = 0;
    CHECK_OK(tenure_add_pressure_handler(remove_self, &calls));
    void *block = new_block(POOL, TENURE_DEVICE, NULL);
    for (int i = 0; i < 2; i++)
        CHECK_STATUS(tenure_alloc(&block, 1, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(calls, 1);
}

/* The host runs far ahead of work that every block has to wait for, as cudaFree would. */
static void check_unknown_frees_are_capped(tenure_stream allocating) {
    use_device(0);
    CHECK_OK(tenure_set_option("waiting_limit", "8MiB"));
    gate_close(new_stream(), GATE_BRIEF);
    for (int i = 0; i < 50; i++)
        CHECK_OK(tenure_free(new_block(2 * MIB, TENURE_DEVICE, allocating), TENURE_STREAM_UNKNOWN));
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 12 * MIB);
    check_all_returned();
}

TEST(unknown_frees_are_capped_for_a_stream) {
    check_unknown_frees_are_capped(NULL);
}

TEST(unknown_frees_are_capped_for_the_unknown_stream) {
    check_unknown_frees_are_capped(TENURE_STREAM_UNKNOWN);
}

TEST(cap_does_not_wait_for_work_from_after_the_free) {
    use_device(0);
    CHECK_OK(tenure_set_option("waiting_limit", "8MiB"));
    CUstream collective = new_stream();
    gate_open(gate_close(collective, GATE_LONG));
    CHECK_OK(tenure_free(new_block(16 * MIB, TENURE_DEVICE, NULL), TENURE_STREAM_UNKNOWN));
    struct gate gate = gate_close(collective, GATE_LONG);
    new_block(16 * MIB, TENURE_DEVICE, TENURE_STREAM_UNKNOWN);
    CHECK(gate_open(gate));
}

static void do_nothing(void *block, size_t bytes, void *argument) {
    (void)block, (void)bytes, (void)argument;
}

/* The work that the blocks wait for may itself be waiting for this thread, as a collective does. */
TEST(named_streams_are_not_waited_for_while_there_is_room) {
    static char adopted[8];
    use_device(0);
    CHECK_OK(tenure_set_option("waiting_limit", "8MiB"));
    CHECK_OK(tenure_set_option("deferred_count", "2"));
    CUstream collective = new_stream(), working = new_stream();
    struct gate gate = gate_close(collective, GATE_LONG);
    for (size_t i = 0; i < COUNT_OF(adopted); i++) {
        for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_PINNED; kind++) {
            void *block = new_block(4 * MIB, kind, i % 2 ? working : TENURE_STREAM_UNKNOWN);
            CHECK_OK(tenure_record_use(block, collective));
            CHECK_OK(tenure_free(block, working));
        }
        CHECK_OK(tenure_adopt(&adopted[i], 1, TENURE_HOST, do_nothing, NULL, NULL));
        CHECK_OK(tenure_free(&adopted[i], collective));
    }
    CHECK_CUDA(cuda.stream_synchronize(working));
    CHECK(gate_open(gate));
    check_all_returned();
}

/* An event on the legacy stream would put the second stream behind the first. */
TEST(looking_for_memory_does_not_tie_blocking_streams_together) {
    use_device(0);
    CUstream collective, working;
    CHECK_CUDA(cuda.stream_create(&collective, CU_STREAM_DEFAULT));
    CHECK_CUDA(cuda.stream_create(&working, CU_STREAM_DEFAULT));
    CHECK_OK(tenure_free(new_block(4 * MIB, TENURE_DEVICE, NULL), NULL));
    struct gate gate = gate_close(collective, GATE_LONG);
    fill(new_block(4 * MIB, TENURE_DEVICE, working), 4 * MIB, NEW, working);
    CHECK_CUDA(cuda.stream_synchronize(working));
    CHECK(gate_open(gate));
}

/* It is never idle, so only an event can show that the earlier frees have finished. */
TEST(busy_legacy_stream_gives_up_its_finished_blocks) {
    use_device(0);
    CUstream working = new_stream();
    CUevent passed = new_event();
    struct gate gate = gate_close(NULL, GATE_LONG);
    for (int i = 0; i < 20; i++) {
        CHECK_OK(tenure_free(new_block(2 * MIB, TENURE_DEVICE, working), NULL));
        CHECK_CUDA(cuda.event_record(passed, NULL));
        struct gate next = gate_close(NULL, GATE_LONG);
        CHECK(gate_open(gate));
        CHECK_CUDA(cuda.event_synchronize(passed));
        gate = next;
    }
    CHECK(gate_open(gate));
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 16 * MIB);
}

TEST(hopeless_request_does_not_take_the_card_first) {
    require_cpu_driver();
    use_device(0);
    size_t free_bytes, total_bytes;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    new_foreign_block(free_bytes / 2);
    void *block;
    CHECK_STATUS(tenure_alloc(&block, free_bytes / 4 * 3, TENURE_DEVICE, NULL),
                 TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(cpu.calls("cuMemCreate"), 0);
}

TEST(hopeless_request_does_not_wait_for_the_gpu) {
    use_small_pool();
    CUstream busy = new_stream();
    new_block(POOL / 2, TENURE_DEVICE, NULL);
    void *block = new_block(POOL / 2, TENURE_DEVICE, busy);
    struct gate gate = gate_close(busy, GATE_LONG);
    CHECK_OK(tenure_free(block, busy));
    CHECK_STATUS(tenure_alloc(&block, POOL, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(gate_open(gate));
}

TEST(pages_below_an_aligned_site_can_move_too) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "128MiB"));
    void *block = new_block(128 * MIB, TENURE_DEVICE, NULL);
    tenure_alloc_options options = {.size = sizeof options,
                                    .alignment = (size_t)2 << __builtin_ctzll((uintptr_t)block)};
    if (options.alignment > 128 * MIB)
        skip("the pool happens to be too well aligned");
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_alloc_with(&block, 128 * MIB, TENURE_DEVICE, NULL, &options));
    CHECK_EQUAL((uintptr_t)block % options.alignment, 0);
}

/* Frees a block behind running work, and pushes the allocating stream out of Tenure's memory. */
static void make_reopening_fail(tenure_kind kind, int device, size_t bytes, void *block) {
    (void)kind, (void)device, (void)bytes;
    CUstream busy = new_stream();
    gate_close(busy, GATE_BRIEF);
    CHECK_OK(tenure_free(block, busy));
    for (int i = 0; i < 300; i++)
        CHECK_OK(tenure_synchronize(new_stream()));
    CHECK_CUDA(cpu.fail("cuStreamGetId", 1, CUDA_ERROR_UNKNOWN, true));
}

TEST(stream_that_cannot_be_opened_again_is_served_on_the_host) {
    require_cpu_driver();
    use_small_pool();
    void *whole = new_block(POOL, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_add_pressure_handler(make_reopening_fail, whole));
    new_block(MIB, TENURE_DEVICE, new_stream());
    CHECK_OK(tenure_check());
}

TEST(aligned_block_fits_the_hole_that_its_like_left) {
    use_device(0);
    tenure_alloc_options options = {.size = sizeof options, .alignment = 512};
    void *blocks[3], *again;
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(tenure_alloc_with(&blocks[i], MIB, TENURE_DEVICE, NULL, &options));
    new_block(MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(new_block(4 * MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_free(blocks[1], NULL));
    CHECK_OK(tenure_alloc_with(&again, MIB, TENURE_DEVICE, NULL, &options));
    CHECK(again == blocks[1]);
}

/* As if another thread took the room that the first two calls make, and dropped it again. */
static void lose_the_race_twice(tenure_kind kind, int device, size_t bytes, void *argument) {
    (void)device;
    struct hoard *hoard = argument;
    CHECK_OK(tenure_free(hoard->block, NULL));
    hoard->block = ++hoard->calls < 3 ? new_block(bytes, kind, NULL) : NULL;
}

TEST(handlers_run_again_when_others_took_what_they_freed) {
    use_small_pool();
    struct hoard hoard = {new_block(POOL, TENURE_DEVICE, NULL), 0, 0};
    CHECK_OK(tenure_add_pressure_handler(lose_the_race_twice, &hoard));
    new_block(POOL, TENURE_DEVICE, NULL);
    CHECK_EQUAL(hoard.calls, 3);
}

TEST(shortage_in_a_context_without_a_marker_is_not_blamed_on_the_driver) {
    require_cpu_driver();
    CHECK_OK(tenure_set_option("device_limit", "4MiB"));
    use_device(0);
    CHECK_CUDA(cpu.fail("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, true));
    void *blocks[4];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(blocks[0], NULL));
    CHECK_OK(tenure_free(blocks[2], NULL));
    CUcontext popped;
    CHECK_CUDA(cuda.context_pop(&popped));
    CHECK_REFUSED(tenure_alloc(&blocks[0], 2 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "stranded");
    CHECK(cpu.stop_failing() > 0);
}
