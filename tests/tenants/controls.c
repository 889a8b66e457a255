/* What a library's own limits and counts are built on. */
#include "host/host.h"

#include <pthread.h>

static tenure_owner tenant, neighbour;

static void set_up(void) {
    use_device(0);
    tenant = new_tenant("library");
    neighbour = new_tenant("neighbour");
}

static void *get(size_t bytes) {
    return new_block_of(tenant, bytes, TENURE_DEVICE, NULL);
}

static tenure_tenant_info info(void) {
    return tenant_info(tenant, TENURE_DEVICE, 0);
}

static void check_refused(size_t bytes) {
    void *block;
    CHECK_REFUSED(alloc_as(tenant, &block, bytes, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY,
                  "its own limit");
}

TEST(counts_leave_out_other_tenants) {
    set_up();
    CHECK_OK(tenure_free(new_block_of(neighbour, POOL, TENURE_DEVICE, NULL), NULL));
    new_block_of(neighbour, 2 * POOL, TENURE_DEVICE, NULL);
    void *small = get(100);
    CHECK_OK(tenure_free(get(POOL), NULL));
    CHECK_EQUAL(info().used_bytes, 512);
    CHECK_EQUAL(info().reserved_bytes, POOL + 2 * MIB);
    CHECK_EQUAL(info().idle_blocks, 2);
    CHECK_EQUAL(info().growths, 2);

    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, TENURE_ALL_DEVICES));
    CHECK_EQUAL(info().reserved_bytes, 2 * MIB);
    CHECK_OK(tenure_free(small, NULL));
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK_EQUAL(info().reserved_bytes, 0);
    CHECK_EQUAL(info().peak_reserved_bytes, POOL + 2 * MIB);
    CHECK_EQUAL(info().releases, 2);
    CHECK_EQUAL(info().retries, 0);
}

TEST(block_that_waits_for_another_stream_stays_reserved) {
    set_up();
    CUstream side = new_stream();
    void *block = get(POOL);
    struct gate gate = gate_close(side, GATE_LONG);
    CHECK_OK(tenure_record_use(block, side));
    CHECK_OK(tenure_free(block, NULL));
    CHECK_EQUAL(info().used_bytes, 0);
    CHECK_EQUAL(info().waiting_bytes, POOL);
    CHECK_EQUAL(info().reserved_bytes, POOL);
    CHECK(gate_open(gate));
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK_EQUAL(info().reserved_bytes, 0);
    check_all_returned();
}

TEST(trim_of_device_memory_leaves_pinned_memory) {
    set_up();
    CHECK_OK(tenure_free(new_block_of(tenant, POOL, TENURE_PINNED, NULL), NULL));
    CHECK_OK(tenure_free(get(POOL), NULL));
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK_EQUAL(tenant_info(tenant, TENURE_PINNED, 0).reserved_bytes, POOL);
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_PINNED, 0));
    check_every_kind_returned();
}

TEST(peak_is_reset_for_one_device) {
    require_devices(2);
    set_up();
    for (int device = 0; device < 2; device++) {
        use_device(device);
        CHECK_OK(tenure_free(get(POOL), NULL));
    }
    CHECK_OK(tenure_trim());
    CHECK_OK(tenure_tenant_reset_peak(tenant, TENURE_DEVICE, 1));
    CHECK_EQUAL(tenant_info(tenant, TENURE_DEVICE, 1).peak_reserved_bytes, 0);
    CHECK_EQUAL(info().peak_reserved_bytes, POOL);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 1).peak_reserved_bytes, POOL);
}

TEST(reserved_limit_holds_across_streams_and_declared_uses) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 20 * MIB, TENURE_BOUND_RESERVED));
    CUstream side = new_stream();
    for (int i = 0; i < 6; i++) {
        CUstream stream = new_stream();
        void *block = new_block_of(tenant, POOL, TENURE_DEVICE, stream);
        gate_close(side, 10);
        CHECK_OK(tenure_record_use(block, side));
        CHECK_OK(tenure_free(block, stream));
    }
    check_refused(21 * MIB);
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 20 * MIB);
    CHECK(info().retries > 0);
    new_block_of(neighbour, 32 * MIB, TENURE_DEVICE, NULL);
}

/* Leaves each of eight pages half live. */
static void strand_memory(void) {
    void *blocks[16];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = get(MIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(tenure_free(blocks[i], NULL));
}

TEST(reserved_limit_counts_stranded_memory) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 16 * MIB, TENURE_BOUND_RESERVED));
    strand_memory();
    check_refused(8 * MIB);
    get(MIB);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, 16 * MIB);
}

TEST(used_limit_forgives_stranded_memory) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 16 * MIB, TENURE_BOUND_USED));
    strand_memory();
    get(8 * MIB);
    check_refused(1);
}

TEST(used_limit_is_exact_below_a_page) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 1024, TENURE_BOUND_USED));
    void *block = get(1);
    get(512);
    check_refused(1);
    CHECK_OK(tenure_free(block, NULL));
    get(1);
    CHECK_EQUAL(info().retries, 0);
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, UINT64_MAX, TENURE_BOUND_USED));
    get(POOL);
}

TEST(reserved_limit_holds_with_clean_memory_at_hand) {
    set_up();
    CHECK_OK(tenure_free(new_block(512 * MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 64 * MIB, TENURE_BOUND_RESERVED));
    for (int i = 0; i < 8; i++) {
        CUstream stream = new_stream();
        CHECK_OK(tenure_free(new_block_of(tenant, 64 * MIB, TENURE_DEVICE, stream), stream));
    }
    CHECK_EQUAL(tenant_info(tenant, TENURE_DEVICE, 0).peak_reserved_bytes / MIB, 64);
}

TEST(holes_of_others_do_not_count_against_the_limit) {
    set_up();
    void *blocks[512];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(512 * KIB, TENURE_DEVICE, NULL);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(tenure_free(blocks[i], NULL));
    CHECK_OK(tenure_trim());
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 256 * MIB, TENURE_BOUND_RESERVED));
    CHECK_OK(tenure_free(new_block_of(tenant, 150 * MIB, TENURE_DEVICE, NULL), NULL));
    CUstream other = new_stream();
    new_block_of(tenant, 150 * MIB, TENURE_DEVICE, other);
    new_block_of(tenant, 20 * MIB, TENURE_DEVICE, other);
}

static void *take_most_of_the_limit(void *unused) {
    use_device(0);
    void *block;
    alloc_as(tenant, &block, 48 * MIB, TENURE_DEVICE, new_stream());
    return unused;
}

TEST(threads_cannot_pass_the_limit_together) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, 64 * MIB, TENURE_BOUND_USED));
    CHECK_OK(tenure_free(get(60 * MIB), NULL));
    gate_close(new_stream(), GATE_BRIEF);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, take_most_of_the_limit, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    CHECK_EQUAL(info().used_bytes, 48 * MIB);
}

static void *free_soon(void *block) {
    sleep_milliseconds(GATE_BRIEF / 4);
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    return NULL;
}

TEST(neighbours_free_during_a_trim_does_not_undo_it) {
    set_up();
    void *large = get(POOL), *beside = get(2 * MIB);
    CHECK_OK(tenure_free(large, NULL));
    gate_close(new_stream(), GATE_BRIEF);
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, free_soon, beside), 0);
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    pthread_join(thread, NULL);
    CHECK(info().reserved_bytes <= 2 * MIB);
    check_all_returned();
}

TEST(reset_leaves_the_books_sound) {
    set_up();
    static const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_PINNED, TENURE_MANAGED};
    for (int round = 0; round < 6; round++) {
        CUstream stream = new_stream(), side = new_stream();
        void *live[3];
        for (int k = 0; k < 3; k++) {
            for (int i = 0; i < 60; i++) {
                CUstream home = i % 3 == 0 ? NULL : i % 3 == 1 ? stream : TENURE_STREAM_UNKNOWN;
                void *block = new_block_of(tenant, i % 2 ? KIB : 3 * MIB, kinds[k], home);
                fill(block, KIB, NEW, stream);
                CHECK_CUDA(cuda.stream_synchronize(stream));
                if (i % 5 == 4)
                    CHECK_OK(tenure_record_use(block, side));
                CHECK_OK(tenure_free(block, home));
            }
            live[k] = new_block_of(tenant, KIB, kinds[k], NULL);
        }
        reset_device();
        if (round % 2)
            fill(new_block_of(tenant, KIB, TENURE_DEVICE, NULL), KIB, NEW, NULL);
        for (int k = 0; k < 3; k++)
            CHECK_OK(tenure_free(live[k], round % 3 ? NULL : TENURE_STREAM_UNKNOWN));
        CHECK_OK(tenure_check());
    }
    CHECK_OK(tenure_owner_release(tenant, NULL));
    check_every_kind_returned();
    for (int k = 0; k < 3; k++)
        CHECK_EQUAL(tenant_info(tenant, kinds[k], 0).reserved_bytes, 0);
}

static void free_garbage(tenure_kind kind, int device, size_t bytes, void *garbage) {
    (void)kind, (void)device, (void)bytes;
    CHECK_OK(tenure_free(garbage, NULL));
}

TEST(handlers_run_before_the_limit_refuses) {
    set_up();
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, POOL, TENURE_BOUND_USED));
    void *garbage = get(POOL);
    CHECK_OK(tenure_add_pressure_handler(free_garbage, garbage));
    CHECK(get(POOL) == garbage);
}

TEST(bad_arguments_are_named) {
    set_up();
    void *block;
    tenure_tenant_info unsized = {0};
    CHECK_REFUSED(alloc_as(0, &block, 1, TENURE_DEVICE, NULL), TENURE_INVALID_ARGUMENT, "an owner");
    CHECK_REFUSED(alloc_as(tenant, &block, 1, TENURE_HOST, NULL), TENURE_INVALID_ARGUMENT, "flags");
    CHECK_REFUSED(tenure_tenant_trim(0, TENURE_DEVICE, 0), TENURE_INVALID_ARGUMENT, "no owner");
    CHECK_REFUSED(tenure_tenant_settle(tenant, TENURE_HOST, 0), TENURE_INVALID_ARGUMENT, "no kind");
    CHECK_REFUSED(tenure_tenant_reset_peak(tenant, TENURE_DEVICE, 99), TENURE_NO_DEVICE, "99");
    CHECK_REFUSED(tenure_tenant_set_limit(tenant, TENURE_ALL_DEVICES, 0, TENURE_BOUND_USED),
                  TENURE_INVALID_ARGUMENT, "one device");
    CHECK_REFUSED(tenure_tenant_set_limit(tenant, 0, 0, 2), TENURE_INVALID_ARGUMENT, "bound");
    CHECK_REFUSED(tenure_tenant_get_info(tenant, TENURE_DEVICE, 0, &unsized),
                  TENURE_INVALID_ARGUMENT, "`size`");
}

TEST(release_frees_its_live_blocks_and_no_others) {
    set_up();
    void *others = new_block_of(neighbour, KIB, TENURE_DEVICE, NULL), *large = get(8 * MIB);
    for (int i = 0; i < 5000; i++)
        get(KIB);
    CHECK_OK(tenure_free(get(2 * KIB), NULL));
    new_block_of(tenant, KIB, TENURE_PINNED, NULL);
    CHECK_OK(tenure_owner_release(tenant, NULL));
    CHECK_EQUAL(info().used_bytes, 0);
    CHECK_EQUAL(tenant_info(tenant, TENURE_PINNED, 0).used_bytes, 0);
    CHECK_STATUS(tenure_free(large, NULL), TENURE_ALREADY_FREED);
    CHECK_EQUAL(info_of(others).owner, neighbour);

    get(KIB);
    CHECK_OK(tenure_owner_destroy(tenant, NULL));
    tenure_stats heirs = {.size = sizeof heirs};
    CHECK_OK(tenure_get_owner_stats(new_tenant("heir"), TENURE_DEVICE, 0, &heirs));
    CHECK_EQUAL(heirs.peak_live_bytes + heirs.allocations, 0);
    CHECK_OK(tenure_free(others, NULL));
    check_all_returned();
}

enum { CHURNING_THREADS = 4, CHURNED_BLOCKS = 8, CHURNS = 500 };

static pthread_barrier_t all_are_full;

static void *churn(void *unused) {
    use_device(0);
    CUstream stream = new_stream();
    void *blocks[CHURNED_BLOCKS];
    for (int round = 0; round < CHURNS; round++) {
        for (int i = 0; i < CHURNED_BLOCKS; i++)
            blocks[i] = new_block_of(tenant, KIB, TENURE_DEVICE, stream);
        if (round == CHURNS / 2)
            pthread_barrier_wait(&all_are_full);
        for (int i = 0; i < CHURNED_BLOCKS; i++)
            CHECK_OK(tenure_free(blocks[i], stream));
    }
    return unused;
}

TEST(counts_are_exact_across_threads) {
    set_up();
    pthread_barrier_init(&all_are_full, NULL, CHURNING_THREADS);
    pthread_t threads[CHURNING_THREADS];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, churn, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    tenure_stats stats = {.size = sizeof stats};
    CHECK_OK(tenure_get_owner_stats(tenant, TENURE_DEVICE, 0, &stats));
    CHECK_EQUAL(stats.peak_live_bytes, KIB * CHURNING_THREADS * CHURNED_BLOCKS);
    CHECK_EQUAL(stats.allocations, CHURNING_THREADS * CHURNED_BLOCKS * CHURNS);
    CHECK_EQUAL(stats.live_bytes + stats.live_blocks, 0);
}
