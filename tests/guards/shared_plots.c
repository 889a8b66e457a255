/* Memory that a tenant's graphs share goes to nobody else while one of them, or a stream that was
 * never named, can still write it. */
#include "meanwhile.h"

static tenure_owner tenant;
static CUstream stream;

static void set_up(void) {
    use_roomy_pool();
    tenant = new_tenant("library");
    stream = new_stream();
    CHECK_OK(tenure_stream_promise(stream));
}

static void *array(size_t bytes, uint8_t value, CUstream on) {
    void *block = new_block_of(tenant, bytes, TENURE_DEVICE, on);
    fill(block, bytes, value, on);
    return block;
}

static void temporary(size_t bytes) {
    CHECK_OK(tenure_free(array(bytes, OLD, stream), stream));
}

/* A plain temporary stops counting as waiting at the moment that Tenure learns of the end. */
static CUgraphExec end_marked_capture(void) {
    CHECK_OK(tenure_free(device_block(KIB, stream), stream));
    return end_capture(stream);
}

static void end_graph(CUgraphExec graph) {
    uint64_t waiting = stats_of(TENURE_DEVICE, 0).waiting_bytes;
    CHECK_CUDA(cuda.executable_destroy(graph));
    uint64_t deadline = now_milliseconds() + GATE_LONG;
    for (; stats_of(TENURE_DEVICE, 0).waiting_bytes == waiting; sleep_milliseconds(1))
        CHECK(now_milliseconds() < deadline);
}

static CUgraphExec graph_with_temporary(size_t bytes) {
    begin_capture(stream);
    temporary(bytes);
    return end_marked_capture();
}

static void launch(CUgraphExec graph) {
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

static void check_launch_misses(CUgraphExec graph, void *block, size_t bytes) {
    launch(graph);
    CHECK_FILLED(block, bytes, NEW);
    CHECK_OK(tenure_check());
}

/* Makes the next block of twice LARGE or more a stitched one. */
static void leave_holes(void) {
    void *blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = device_block(2 * LARGE, stream);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 4)
        CHECK_OK(tenure_free(blocks[i], stream));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
}

static void check_array_avoids_the_graph_that_stays(size_t bytes) {
    CUgraphExec first = graph_with_temporary(bytes), second = graph_with_temporary(bytes);
    end_graph(first);
    check_launch_misses(second, array(bytes, NEW, stream), bytes);
}

TEST(array_avoids_a_temporary_until_its_last_graph_ends) {
    set_up();
    check_array_avoids_the_graph_that_stays(LARGE);
}

TEST(array_avoids_a_stitched_temporary_until_its_last_graph_ends) {
    set_up();
    leave_holes();
    check_array_avoids_the_graph_that_stays(4 * LARGE);
}

/* The dropped result gives the wait something to take back. */
TEST(settling_leaves_a_living_graphs_temporary) {
    set_up();
    CUgraphExec lasting = graph_with_temporary(2 * LARGE);
    begin_capture(stream);
    void *shared = array(2 * LARGE, OLD, stream);
    void *result = array(LARGE, OLD, stream);
    CHECK_OK(tenure_free(shared, stream));
    end_graph(end_marked_capture());
    CHECK_OK(tenure_free(result, stream));
    CHECK_OK(tenure_tenant_settle(tenant, TENURE_DEVICE, 0));
    check_launch_misses(lasting, array(2 * LARGE, NEW, stream), 2 * LARGE);
}

/* In the stock pools too, it fits in neither and gets new memory. */
static void check_larger_result_avoids_the_temporaries(bool after_sharing_one) {
    set_up();
    begin_capture(stream);
    void *temporaries[] = {array(LARGE, OLD, stream), array(LARGE, OLD, stream)};
    for (size_t i = 0; i < COUNT_OF(temporaries); i++)
        CHECK_OK(tenure_free(temporaries[i], stream));
    CUgraphExec first = end_capture(stream);
    begin_capture(stream);
    if (after_sharing_one)
        temporary(LARGE);
    void *result = array(2 * LARGE, NEW, stream);
    launch(end_capture(stream));
    check_launch_misses(first, result, 2 * LARGE);
}

TEST(larger_result_avoids_an_earlier_graphs_temporaries) {
    check_larger_result_avoids_the_temporaries(false);
}

TEST(larger_result_avoids_a_temporary_that_its_graph_shares) {
    check_larger_result_avoids_the_temporaries(true);
}

/* An unnamed stream is still to write the result of a graph that has ended. */
static struct gate drop_result_behind_late_write(size_t bytes) {
    begin_capture(stream);
    void *result = array(bytes, OLD, stream);
    end_graph(end_marked_capture());
    struct gate gate = write_late(result, bytes, new_stream());
    CHECK_OK(tenure_free(result, stream));
    return gate;
}

TEST(dropped_result_stays_with_its_stream) {
    set_up();
    struct gate gate = drop_result_behind_late_write(LARGE);
    check_write_misses(gate, device_block(LARGE, NULL), LARGE, NULL);
}

TEST(dropped_stitched_result_stays_with_its_stream) {
    set_up();
    leave_holes();
    struct gate gate = drop_result_behind_late_write(4 * LARGE);
    check_write_misses(gate, device_block(4 * LARGE, NULL), 4 * LARGE, NULL);
}

/* A real driver may wait for the gate as it builds or destroys the later graph. */
TEST(dropped_result_stays_with_its_stream_after_a_later_graph) {
    require_cpu_driver();
    set_up();
    struct gate gate = drop_result_behind_late_write(LARGE);
    begin_capture(stream);
    temporary(LARGE);
    void *larger = array(2 * LARGE, OLD, stream);
    CHECK_OK(tenure_free(larger, stream));
    end_graph(end_marked_capture());
    check_write_misses(gate, device_block(3 * LARGE, NULL), 3 * LARGE, NULL);
}

static void *late_result;
static struct gate late_gate;

static void drop_late_result(void) {
    late_gate = write_late(late_result, LARGE, new_stream());
    CHECK_OK(tenure_free(late_result, stream));
}

TEST(wait_covers_no_result_that_is_dropped_later) {
    require_cpu_driver();
    set_up();
    begin_capture(stream);
    late_result = array(LARGE, OLD, stream);
    end_graph(end_marked_capture());
    temporary(SMALL);
    meanwhile(TENURE_CPU_AFTER, "cuMemFree", 1, drop_late_result);
    CHECK_OK(tenure_tenant_settle(tenant, TENURE_DEVICE, 0));
    check_steps_ran();
    check_write_misses(late_gate, device_block(LARGE, NULL), LARGE, NULL);
}

/* The CPU driver runs a graph's branches in turn, so this compares addresses. */
TEST(parallel_branch_with_a_reused_handle_gets_other_memory) {
    set_up();
    CUstream side = new_stream();
    CUevent fork = new_event(), join = new_event();
    begin_capture(stream);
    CHECK_CUDA(cuda.event_record(fork, stream));
    void *temporaries[2];
    for (size_t i = 0; i < COUNT_OF(temporaries); i++) {
        CHECK_CUDA(cuda.stream_wait_event(side, fork, 0));
        temporaries[i] = array(LARGE, OLD, side);
        CHECK_OK(tenure_free(temporaries[i], side));
        CHECK_CUDA(cuda.event_record(join, side));
        CHECK_CUDA(cuda.stream_wait_event(stream, join, 0));
        CHECK_CUDA(cuda.stream_destroy(side));
        side = new_stream_with_handle(side);
    }
    CHECK(temporaries[0] != temporaries[1]);
    launch(end_capture(stream));
}

static void check_dropped_result_avoids_later_graphs(void) {
    begin_capture(stream);
    void *dropped = array(LARGE, OLD, stream);
    CUgraphExec first = end_capture(stream);
    CHECK_OK(tenure_free(dropped, stream));
    CHECK_EQUAL(tenant_info(tenant, TENURE_DEVICE, 0).waiting_bytes, LARGE);
    begin_capture(stream);
    void *result = array(LARGE, NEW, stream);
    launch(end_capture(stream));
    check_launch_misses(first, result, LARGE);
}

TEST(dropped_result_stays_its_graphs) {
    set_up();
    check_dropped_result_avoids_later_graphs();
}

TEST(dropped_result_stays_its_graphs_under_check) {
    CHECK_OK(tenure_set_option("check", "on"));
    set_up();
    check_dropped_result_avoids_later_graphs();
}
