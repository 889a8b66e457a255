/* Memory changes shape: a stream reuses it at once, and it is merged, split and stitched. Whatever
 * it becomes must still wait for the work that was queued on it before. */
#include "late_write.h"

/* Stitching two holes of this size saves enough to be chosen over growth. */
#define HOLE (8 * MIB)

static CUstream stream, rival;

static void set_up(void) {
    use_roomy_pool();
    stream = new_stream();
    rival = new_stream();
}

/* Nothing has ordered `rival` after `stream`, so its own fence says nothing of the late write. */
static void free_on_rival_and_check(struct gate gate, void *block, size_t bytes) {
    CHECK_OK(tenure_free(block, rival));
    check_write_misses_all(gate, bytes, rival);
}

static void reuse_and_free_on_rival(size_t bytes) {
    set_up();
    char *block = device_block(bytes, stream);
    struct gate gate = free_behind_late_write(block, bytes, stream);
    CHECK(device_block(bytes, stream) == block);
    free_on_rival_and_check(gate, block, bytes);
}

TEST(cached_block_freed_elsewhere_waits_for_its_earlier_user) {
    reuse_and_free_on_rival(SMALL);
}

TEST(idle_block_freed_elsewhere_waits_for_its_earlier_user) {
    reuse_and_free_on_rival(LARGE);
}

TEST(half_clean_block_freed_elsewhere_waits_for_its_earlier_user) {
    set_up();
    char *clean_half = device_block(LARGE, stream), *busy_half = device_block(LARGE, stream);
    CHECK_OK(tenure_free(clean_half, stream));
    CHECK_OK(tenure_synchronize(stream));
    device_block(3 * LARGE, rival); /* its search for room finds that the free has finished */
    struct gate gate = free_behind_late_write(busy_half, LARGE, stream);
    CHECK(device_block(2 * LARGE, stream) == clean_half);
    free_on_rival_and_check(gate, clean_half, 2 * LARGE);
}

/* Once a size is common, Tenure sets a run of several such blocks aside at a time. This returns the
 * first block of a run that lies under a late write. */
static char *begin_run_under_late_write(struct gate *gate) {
    enum { COMMON = 16 };
    char *hole = device_block(HOLE, stream);
    for (int i = 0; i < COMMON; i++)
        device_block(MIB, stream);
    *gate = free_behind_late_write(hole, HOLE, stream);
    for (int i = 0; i < COMMON; i++)
        if (device_block(MIB, stream) == hole)
            return hole;
    FAIL("the stream did not reuse its freed block");
}

TEST(block_of_a_run_freed_elsewhere_waits_for_its_earlier_user) {
    set_up();
    struct gate gate;
    char *first = begin_run_under_late_write(&gate), *second = device_block(MIB, stream);
    CHECK(second == first + MIB);
    free_on_rival_and_check(gate, second, MIB);
}

/* A tenant's trim does that if the tenant has freed nothing. */
static void trim_without_waiting(void) {
    tenure_owner tenant = new_tenant("bystander");
    CHECK_OK(tenure_tenant_set_limit(tenant, 0, GIB, TENURE_BOUND_USED));
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
}

TEST(rest_of_an_ended_run_waits_for_its_earlier_user) {
    set_up();
    struct gate gate;
    begin_run_under_late_write(&gate);
    trim_without_waiting();
    check_write_misses_all(gate, MIB, rival);
}

/* The cache gives up its newest block first, so the finished one joins the busy one, and not the
 * other way round. */
static void merge_finished_into_busy(int busy) {
    set_up();
    char *blocks[2];
    for (int i = 0; i < 2; i++)
        blocks[i] = device_block(SMALL, stream);
    CHECK(blocks[1] == blocks[0] + SMALL);
    CHECK_OK(tenure_free(blocks[!busy], stream));
    CHECK_OK(tenure_synchronize(stream));
    check_write_misses_all(free_behind_late_write(blocks[busy], SMALL, stream), SMALL, rival);
}

TEST(merged_block_waits_for_its_busy_lower_part) {
    merge_finished_into_busy(0);
}

TEST(merged_block_waits_for_its_busy_upper_part) {
    merge_finished_into_busy(1);
}

/* Leaves holes between live blocks, the first of them under a late write. */
static struct gate scatter_holes(int count) {
    char *holes[3] = {NULL};
    CHECK(count <= (int)COUNT_OF(holes));
    for (int i = 0; i < count; i++) {
        holes[i] = device_block(HOLE, stream);
        device_block(HOLE, stream);
    }
    struct gate gate = write_late(holes[0], HOLE, stream);
    for (int i = 0; i < count; i++)
        CHECK_OK(tenure_free(holes[i], stream));
    return gate;
}

static char *stitched_block(int holes) {
    uint64_t reserved = reserved_bytes();
    char *block = device_block(holes * HOLE, stream);
    CHECK_EQUAL(reserved_bytes(), reserved);
    return block;
}

TEST(stitched_block_freed_elsewhere_waits_for_its_earlier_user) {
    set_up();
    struct gate gate = scatter_holes(2);
    free_on_rival_and_check(gate, stitched_block(2), HOLE);
}

TEST(pieces_of_a_failed_view_wait_for_their_earlier_user) {
    require_cpu_driver();
    set_up();
    struct gate gate = scatter_holes(2);
    void *block;
    CHECK_CUDA(cpu.fail("cuMemAddressReserve", 1, CUDA_ERROR_UNKNOWN, false));
    CHECK_STATUS(tenure_alloc(&block, 2 * HOLE, TENURE_DEVICE, stream), TENURE_DRIVER_ERROR);
    CHECK_EQUAL(cpu.stop_failing(), 1);
    check_write_misses_all(gate, HOLE, rival);
}

/* The last block uses two of the view's three pieces. Releasing the third ends the view. */
TEST(view_stays_mapped_until_its_work_has_ended) {
    set_up();
    CHECK(gate_open(scatter_holes(3)));
    char *view = stitched_block(3);
    CHECK_OK(tenure_free(view, stream));
    CHECK_OK(tenure_synchronize(stream));
    CHECK(stitched_block(2) == view);
    struct gate gate = free_behind_late_write(view, 2 * HOLE, stream);

    uint64_t reserved = reserved_bytes();
    trim_without_waiting();
    CHECK_EQUAL(reserved_bytes(), reserved - HOLE);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
}
