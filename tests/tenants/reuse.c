/* A tenant reuses its memory as its library's own pool would, and never waits or breaks a capture
 * for it. */
#include "host/host.h"

static tenure_owner tenant;
static CUstream collective;

static void set_up(void) {
    use_device(0);
    tenant = new_tenant("library");
    collective = new_stream();
    CHECK_OK(tenure_set_option("waiting_limit", "0"));
}

static void churn(tenure_kind kind, tenure_stream stream) {
    for (int i = 0; i < 10; i++)
        CHECK_OK(tenure_free(new_block_of(tenant, POOL, kind, stream), TENURE_STREAM_UNKNOWN));
}

static void check_loop_reuses(tenure_kind kind, tenure_stream stream) {
    struct gate gate = gate_close(collective, GATE_LONG);
    churn(kind, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK(gate_open(gate));
    CHECK_EQUAL(stats_of(kind, 0).peak_reserved_bytes, POOL);
}

TEST(loop_on_a_stream_that_the_free_cannot_name) {
    set_up();
    check_loop_reuses(TENURE_DEVICE, new_stream());
}

TEST(loop_on_the_per_thread_stream) {
    set_up();
    check_loop_reuses(TENURE_DEVICE, TENURE_STREAM_PER_THREAD);
}

TEST(loop_of_pinned_staging_buffers) {
    set_up();
    check_loop_reuses(TENURE_PINNED, new_stream());
}

static void allocate_on_own_stream(void *block) {
    use_device(0);
    *(void **)block = new_block_of(tenant, POOL, TENURE_DEVICE, TENURE_STREAM_PER_THREAD);
}

TEST(each_thread_has_a_stream_of_its_own) {
    set_up();
    void *ours, *theirs, *again;
    allocate_on_own_stream(&ours);
    CHECK_OK(tenure_free(ours, TENURE_STREAM_UNKNOWN));
    run_on_thread(allocate_on_own_stream, &theirs);
    CHECK_OK(tenure_free(theirs, TENURE_STREAM_PER_THREAD));
    allocate_on_own_stream(&again);
    CHECK(theirs != ours && again == ours);
}

TEST(stream_for_each_step_reuses_with_its_handle) {
    set_up();
    CUstream stream = new_stream();
    for (int step = 0; step < 5; step++) {
        CHECK_OK(tenure_free(new_block_of(tenant, POOL, TENURE_DEVICE, stream), stream));
        CHECK_CUDA(cuda.stream_synchronize(stream));
        CHECK_CUDA(cuda.stream_destroy(stream));
        stream = new_stream_with_handle(stream);
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, POOL);
}

TEST(heir_of_a_handle_leaves_a_busy_streams_block_alone) {
    set_up();
    CUstream stream = new_stream();
    void *block = new_block_of(tenant, POOL, TENURE_DEVICE, stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_free(block, stream));
    CHECK_CUDA(cuda.stream_destroy(stream));
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, new_stream_with_handle(stream)) != block);
    CHECK(gate_open(gate));
}

TEST(declared_use_holds_a_block_without_a_wait) {
    set_up();
    CHECK_OK(tenure_stream_promise(collective));
    void *block = new_block_of(tenant, POOL, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_record_use(block, collective));
    struct gate gate = gate_close(collective, GATE_LONG);
    CHECK_OK(tenure_free(block, NULL));
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, NULL) != block);
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(collective));
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, NULL) == block);
}

TEST(declared_use_ends_at_the_free) {
    set_up();
    CHECK_OK(tenure_stream_promise(collective));
    void *block = new_block_of(tenant, POOL, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_record_use(block, collective));
    CHECK_OK(tenure_free(block, NULL));
    CHECK_CUDA(cuda.stream_synchronize(collective));
    struct gate gate = gate_close(collective, GATE_LONG);
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, NULL) == block);
    CHECK(gate_open(gate));
}

TEST(settled_blocks_of_the_unknown_stream_serve_again) {
    set_up();
    for (int i = 0; i < 5; i++) {
        CHECK_OK(tenure_free(new_block_of(tenant, POOL, TENURE_DEVICE, TENURE_STREAM_UNKNOWN),
                             TENURE_STREAM_UNKNOWN));
        CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).waiting_bytes, POOL);
        CHECK_OK(tenure_tenant_settle(tenant, TENURE_DEVICE, 0));
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, POOL);
}

TEST(unseen_capture_survives_allocations_pressure_and_trims) {
    set_up();
    CUstream unseen = new_stream();
    void *target = new_foreign_block(KIB);
    CHECK_OK(tenure_set_option("device_limit", "24MiB"));
    begin_capture(unseen);
    fill(target, KIB, OLD, unseen);
    churn(TENURE_DEVICE, TENURE_STREAM_UNKNOWN);
    churn(TENURE_PINNED, collective);
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_PINNED, 0));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, 0);
    end_capture(unseen);
}

TEST(capture_reuses_its_temporaries_and_keeps_its_inputs) {
    set_up();
    CUstream stream = new_stream();
    void *input = new_block_of(tenant, POOL, TENURE_DEVICE, stream);
    begin_capture(stream);
    void *temporary = new_block_of(tenant, POOL, TENURE_DEVICE, stream);
    CHECK_OK(tenure_free(temporary, stream));
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, stream) == temporary);
    CHECK_OK(tenure_free(temporary, TENURE_STREAM_UNKNOWN));
    CHECK_OK(tenure_free(input, stream));
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, stream) == temporary);
    CUgraphExec graph = end_capture(stream);
    CHECK_OK(tenure_tenant_settle(tenant, TENURE_DEVICE, 0));
    CHECK(new_block_of(tenant, POOL, TENURE_DEVICE, stream) != input);
    CHECK_CUDA(cuda.executable_destroy(graph));
}

/* Were their blocks to lie in turn, no stream could put its freed ones together. */
TEST(streams_that_grow_in_turn_each_keep_their_memory_in_one_piece) {
    set_up();
    CUstream streams[] = {new_stream(), new_stream(), new_stream(), new_stream()};
    void *blocks[24];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block_of(tenant, 9 * MIB, TENURE_DEVICE, streams[i % 4]);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(tenure_free(blocks[i], streams[i % 4]));
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        new_block_of(tenant, 54 * MIB, TENURE_DEVICE, streams[i]);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, 216 * MIB);
}

TEST(many_streams_with_small_blocks_share_pages) {
    set_up();
    for (int i = 0; i < 100; i++)
        new_block_of(tenant, KIB, TENURE_DEVICE, new_stream());
    CHECK(stats_of(TENURE_DEVICE, 0).reserved_bytes <= 20 * MIB);
}

TEST(many_streams_leave_addresses_for_a_large_block) {
    require_cpu_driver();
    set_up();
    size_t free_bytes, total_bytes;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    for (int i = 0; i < 64; i++)
        new_block_of(tenant, 2 * MIB, TENURE_DEVICE, new_stream());
    CHECK_OK(tenure_free(new_block_of(tenant, free_bytes / 10 * 9, TENURE_DEVICE, NULL), NULL));
    new_block(free_bytes / 10 * 9, TENURE_DEVICE, NULL);
}

TEST(crowd_on_one_stream_sets_no_run_aside_on_the_others) {
    set_up();
    for (int i = 0; i < 96; i++)
        new_block_of(tenant, 900 * KIB, TENURE_DEVICE, i < 64 ? NULL : new_stream());
    CHECK(stats_of(TENURE_DEVICE, 0).reserved_bytes <= 132 * MIB);
}

TEST(use_on_the_unknown_stream_does_not_pile_up) {
    set_up();
    if (!cuda.context_record_event)
        skip("the driver cannot fence a context without blocking");
    for (int i = 0; i < 10; i++) {
        void *block = new_block_of(tenant, POOL, TENURE_DEVICE, NULL);
        CHECK_OK(tenure_record_use(block, TENURE_STREAM_UNKNOWN));
        CHECK_OK(tenure_free(block, NULL));
        CHECK_CUDA(cuda.context_synchronize());
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, POOL);
}

TEST(trim_that_can_free_no_page_does_not_wait) {
    set_up();
    new_block_of(tenant, KIB, TENURE_DEVICE, NULL);
    struct gate gate = gate_close(collective, GATE_LONG);
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK(gate_open(gate));
}

TEST(memory_serves_the_default_stream_after_a_reset) {
    set_up();
    churn(TENURE_DEVICE, NULL);
    reset_device();
    churn(TENURE_DEVICE, NULL);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, POOL);
    check_all_returned();
}
