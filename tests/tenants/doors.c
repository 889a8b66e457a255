/* Each way out of a tenant's lane, tried on a block that an unnamed stream still reads. */
#include "host/host.h"

#include <string.h>

static tenure_owner first, second;

/* The read is held up, and the block has been freed. */
struct hazard {
    struct race race;
    CUstream reader;
    void *result;
    size_t bytes;
};

static void set_up(void) {
    use_device(0);
    first = new_tenant("first");
    second = new_tenant("second");
}

static struct hazard read_and_drop(void *block, size_t bytes, tenure_stream home, bool may_wait) {
    struct hazard hazard = {
        .reader = new_stream(), .result = new_foreign_block(bytes), .bytes = bytes};
    fill(block, bytes, OLD, hazard.reader);
    CHECK_CUDA(cuda.stream_synchronize(hazard.reader));
    hazard.race = race_begin(hazard.reader, may_wait);
    CHECK_CUDA(cuda.copy_async(device_address(hazard.result), device_address(block), bytes,
                               hazard.reader));
    CHECK_OK(tenure_free(block, home));
    return hazard;
}

static struct hazard drop_new(size_t bytes, tenure_stream home, bool may_wait) {
    return read_and_drop(new_block_of(first, bytes, TENURE_DEVICE, home), bytes, home, may_wait);
}

static void check_unharmed(struct hazard hazard, CUstream rival) {
    race_end(hazard.race, rival);
    CHECK_FILLED(hazard.result, hazard.bytes, OLD);
}

static void overwrite_as(tenure_owner tenant, size_t bytes, CUstream stream) {
    fill(new_block_of(tenant, bytes, TENURE_DEVICE, stream), bytes, NEW, stream);
}

TEST(another_stream_grows_instead) {
    set_up();
    CUstream other = new_stream();
    struct hazard hazard = drop_new(POOL, NULL, false);
    overwrite_as(first, POOL, other);
    check_unharmed(hazard, other);
}

TEST(another_tenant_on_the_same_stream_grows_instead) {
    set_up();
    struct hazard hazard = drop_new(KIB, NULL, false);
    overwrite_as(second, KIB, NULL);
    check_unharmed(hazard, NULL);
}

TEST(plain_allocation_grows_instead) {
    set_up();
    struct hazard hazard = drop_new(POOL, NULL, false);
    fill(new_block(POOL, TENURE_DEVICE, NULL), POOL, NEW, NULL);
    fill(new_block(POOL, TENURE_DEVICE, TENURE_STREAM_UNKNOWN), POOL, NEW, NULL);
    check_unharmed(hazard, NULL);
}

TEST(synchronizing_the_allocating_stream_is_not_enough) {
    set_up();
    CUstream home = new_stream(), other = new_stream();
    struct hazard hazard = drop_new(POOL, home, false);
    CHECK_OK(tenure_synchronize(home));
    overwrite_as(first, POOL, other);
    check_unharmed(hazard, other);
}

TEST(block_from_the_unknown_stream_is_not_reused) {
    set_up();
    struct hazard hazard = drop_new(POOL, TENURE_STREAM_UNKNOWN, false);
    fill(new_block_of(first, POOL, TENURE_DEVICE, TENURE_STREAM_UNKNOWN), POOL, NEW, NULL);
    check_unharmed(hazard, NULL);
}

TEST(full_pool_waits_for_the_whole_device) {
    set_up();
    use_small_pool();
    CUstream other = new_stream();
    struct hazard hazard = drop_new(POOL, NULL, true);
    overwrite_as(second, POOL, other);
    check_unharmed(hazard, other);
    CHECK_EQUAL(tenant_info(second, TENURE_DEVICE, 0).retries, 1);
}

TEST(plain_stream_does_not_borrow_from_a_tenant) {
    set_up();
    use_small_pool();
    CUstream other = new_stream();
    struct hazard hazard = drop_new(POOL, NULL, true);
    fill(new_block(POOL, TENURE_DEVICE, other), POOL, NEW, other);
    check_unharmed(hazard, other);
}

TEST(pages_move_to_the_other_pool_only_after_all_work) {
    set_up();
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    new_block_of(first, 256 * MIB - POOL, TENURE_DEVICE, NULL);
    struct hazard hazard = drop_new(POOL, NULL, true);
    overwrite_as(second, KIB, NULL);
    check_unharmed(hazard, NULL);
}

TEST(trim_waits_for_the_whole_device) {
    set_up();
    struct hazard hazard = drop_new(POOL, NULL, true);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, 0);
    check_unharmed(hazard, NULL);
}

TEST(tenants_trim_waits_for_the_whole_device) {
    set_up();
    struct hazard hazard = drop_new(POOL, NULL, true);
    CHECK_OK(tenure_tenant_trim(first, TENURE_DEVICE, 0));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, 0);
    check_unharmed(hazard, NULL);
}

TEST(trim_waits_when_the_card_has_no_byte_left) {
    require_cpu_driver();
    set_up();
    struct hazard hazard = drop_new(POOL, NULL, true);
    CHECK_CUDA(cpu.fail("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, true));
    CHECK_OK(tenure_tenant_trim(first, TENURE_DEVICE, 0));
    CHECK(cpu.stop_failing());
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, 0);
    check_unharmed(hazard, NULL);
}

TEST(another_tenants_trim_neither_waits_nor_takes_it) {
    set_up();
    struct hazard hazard = drop_new(POOL, NULL, false);
    CHECK_OK(tenure_tenant_trim(second, TENURE_DEVICE, 0));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, POOL);
    check_unharmed(hazard, NULL);
}

TEST(work_in_another_context_is_waited_for) {
    set_up();
    void *block = new_block_of(first, POOL, TENURE_DEVICE, NULL);
    CHECK_CUDA(cuda.context_push(new_context(0)));
    CHECK_OK(tenure_synchronize(NULL));
    struct hazard hazard = read_and_drop(block, POOL, NULL, true);
    CUcontext other;
    CHECK_CUDA(cuda.context_pop(&other));
    CHECK_OK(tenure_tenant_trim(first, TENURE_DEVICE, 0));
    CHECK_CUDA(cuda.context_push(other));
    check_unharmed(hazard, NULL);
}

/* So many that the first one's timeline is bound to another. */
TEST(new_streams_do_not_inherit_it) {
    set_up();
    CUstream streams[150];
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = new_stream();
    struct hazard hazard = drop_new(KIB, new_stream(), false);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        overwrite_as(first, KIB, streams[i]);
    check_unharmed(hazard, streams[COUNT_OF(streams) - 1]);
}

/* The view that holds the block is torn when one of its other pages goes, and must stay mapped. */
TEST(view_outlasts_the_work_on_its_block) {
    set_up();
    CHECK_OK(tenure_set_option("device_limit", "12MiB"));
    void *pages[3];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = new_block_of(first, 4 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(pages[0], NULL));
    CHECK_OK(tenure_free(pages[2], NULL));
    struct hazard hazard = drop_new(POOL, NULL, true);
    CUstream other = new_stream();
    overwrite_as(second, 6 * MIB, other);
    CHECK_OK(tenure_trim());
    check_unharmed(hazard, other);
}

TEST(block_from_a_capture_returns_to_its_tenant) {
    set_up();
    CUstream home = new_stream(), other = new_stream();
    begin_capture(home);
    void *block = new_block_of(first, POOL, TENURE_DEVICE, home);
    CHECK_CUDA(cuda.executable_destroy(end_capture(home)));
    sleep_milliseconds(20);
    struct hazard hazard = read_and_drop(block, POOL, home, false);
    overwrite_as(first, POOL, other);
    check_unharmed(hazard, other);
}

TEST(pinned_block_stays_with_its_tenant_and_size) {
    set_up();
    struct hazard hazard =
        read_and_drop(new_block_of(first, POOL, TENURE_PINNED, NULL), POOL, NULL, false);
    memset(new_block_of(second, POOL, TENURE_PINNED, NULL), NEW, POOL);
    memset(new_block_of(first, POOL / 2, TENURE_PINNED, NULL), NEW, POOL / 2);
    memset(new_block(POOL, TENURE_PINNED, NULL), NEW, POOL);
    check_unharmed(hazard, NULL);
}

TEST(checking_does_not_poison_it) {
    CHECK_OK(tenure_set_option("check", "on"));
    set_up();
    check_unharmed(drop_new(POOL, NULL, true), NULL);
    CHECK_OK(tenure_check());
}
