/* What a library's own limits and counts are built on. */
#include "host/host.h"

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
