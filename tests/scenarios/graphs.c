/* Tenure leaves captures valid, and leaves a graph's memory alone for as long as it can run. */
#include "scenario.h"

enum { REPLAYS = 100, SENTINEL = 0x33 };
#define BLOCK (256 * KIB)

static void replay(CUgraphExec executable, CUstream stream, int times) {
    for (int i = 0; i < times; i++)
        CHECK_CUDA(cuda.graph_launch(executable, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

static void write_through_temporary(void *result, uint8_t value, CUstream stream) {
    void *temporary = new_block(BLOCK, TENURE_DEVICE, stream);
    fill(temporary, BLOCK, value, stream);
    CHECK_CUDA(cuda.copy_async(device_address(result), device_address(temporary), BLOCK, stream));
    CHECK_OK(tenure_free(temporary, stream));
}

/* Fills all that the limit allows with sentinels, replays, and checks that they are untouched. */
static void check_replays_touch_no_other_block(CUgraphExec executable, CUstream stream) {
    void *sentinels[POOL / BLOCK];
    size_t count = 0;
    tenure_status status;
    while ((status = tenure_alloc(&sentinels[count], BLOCK, TENURE_DEVICE, stream)) == TENURE_OK) {
        fill(sentinels[count++], BLOCK, SENTINEL, stream);
        CHECK(count < COUNT_OF(sentinels));
    }
    CHECK_STATUS(status, TENURE_OUT_OF_MEMORY);
    CHECK(count >= COUNT_OF(sentinels) / 2);
    CHECK_OK(tenure_trim());
    replay(executable, stream, REPLAYS);
    for (size_t i = 0; i < count; i++) {
        CHECK_FILLED(sentinels[i], BLOCK, SENTINEL);
        CHECK_OK(tenure_free(sentinels[i], stream));
    }
    /* With nothing live around it, the graph's page has only the graph to keep it. */
    CHECK_OK(tenure_trim());
    replay(executable, stream, 1);
}

TEST(temporary_belongs_to_its_graph_until_that_is_destroyed) {
    use_small_pool();
    CUstream stream = open_lane().stream;
    void *result = new_foreign_block(BLOCK);
    begin_capture(stream);
    write_through_temporary(result, NEW, stream);
    CUgraphExec executable = end_capture(stream);
    CHECK(stats_of(TENURE_DEVICE, 0).waiting_bytes >= BLOCK);
    check_replays_touch_no_other_block(executable, stream);
    CHECK_FILLED(result, BLOCK, NEW);
    CHECK_CUDA(cuda.executable_destroy(executable));
    check_all_returned();
}

TEST(capture_reuses_its_own_temporaries) {
    use_small_pool();
    CUstream stream = open_lane().stream;
    void *result = new_foreign_block(BLOCK);
    begin_capture(stream);
    for (size_t i = 0; i < 2 * POOL / BLOCK; i++)
        write_through_temporary(result, OLD, stream);
    write_through_temporary(result, NEW, stream);
    CUgraphExec executable = end_capture(stream);
    replay(executable, stream, 2);
    CHECK_FILLED(result, BLOCK, NEW);
}

TEST(block_allocated_in_a_capture_and_freed_after_it_stays_with_the_graph) {
    use_small_pool();
    CUstream stream = open_lane().stream;
    begin_capture(stream);
    void *block = new_block(BLOCK, TENURE_DEVICE, stream);
    fill(block, BLOCK, OLD, stream);
    CUgraphExec executable = end_capture(stream);
    CHECK_OK(tenure_free(block, stream));
    check_replays_touch_no_other_block(executable, stream);
    CHECK_CUDA(cuda.executable_destroy(executable));
    check_all_returned();
}

TEST(older_blocks_that_a_capture_touches_stay_with_the_graph) {
    use_small_pool();
    CUstream stream = open_lane().stream;
    void *freed = new_block(BLOCK, TENURE_DEVICE, stream);
    void *declared = new_block(BLOCK, TENURE_DEVICE, stream);
    void *copied = new_block(BLOCK, TENURE_DEVICE, stream);
    void *source = new_foreign_block(BLOCK);
    fill(source, BLOCK, OLD, stream);
    begin_capture(stream);
    fill(freed, BLOCK, OLD, stream);
    CHECK_OK(tenure_free(freed, stream));
    /* Each replay expects to find this block as it was before the capture. */
    void *later = new_block(BLOCK, TENURE_DEVICE, stream);
    CHECK(later != freed);
    CHECK_OK(tenure_free(later, stream));
    fill(declared, BLOCK, OLD, stream);
    CHECK_OK(tenure_record_use(declared, stream));
    CHECK_OK(tenure_copy(copied, source, BLOCK, stream));
    CUgraphExec executable = end_capture(stream);
    CHECK_OK(tenure_free(declared, stream));
    CHECK_OK(tenure_free(copied, stream));
    check_replays_touch_no_other_block(executable, stream);
    CHECK_CUDA(cuda.executable_destroy(executable));
    check_all_returned();
}

TEST(running_launch_keeps_its_memory_after_the_graph_is_destroyed) {
    use_device(0);
    CUstream stream = open_lane().stream;
    void *result = new_foreign_block(BLOCK);
    begin_capture(stream);
    write_through_temporary(result, NEW, stream);
    CUgraphExec executable = end_capture(stream);
    gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.graph_launch(executable, stream));
    CHECK_CUDA(cuda.executable_destroy(executable));
    check_all_returned();
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(result, BLOCK, NEW);
}

TEST(frees_of_every_sort_leave_a_capture_valid) {
    use_device(0);
    CUstream stream = open_lane().stream;
    CUstream other = new_stream();
    void *result = new_foreign_block(BLOCK);
    begin_capture(stream);
    write_through_temporary(result, OLD, stream);
    CUgraphExec old = end_capture(stream);
    const tenure_stream streams[] = {stream, other, NULL, TENURE_STREAM_UNKNOWN};
    void *blocks[COUNT_OF(streams)][2];
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        blocks[i][0] = new_block(BLOCK, TENURE_DEVICE, streams[i]);
        blocks[i][1] = new_block(BLOCK, TENURE_HOST, streams[i]);
    }

    begin_capture(stream);
    /* The driver itself refuses this one in global mode. */
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CHECK_CUDA(cuda.exchange_capture_mode(&mode));
    CHECK_CUDA(cuda.executable_destroy(old));
    CHECK_CUDA(cuda.exchange_capture_mode(&mode));
    for (size_t i = COUNT_OF(streams); i-- > 0;) {
        CHECK_OK(tenure_free(blocks[i][0], streams[i]));
        CHECK_OK(tenure_free(blocks[i][1], streams[i]));
    }
    write_through_temporary(result, NEW, stream);
    CHECK_OK(tenure_trim());
    CUgraphExec executable = end_capture(stream);
    replay(executable, stream, 1);
    CHECK_FILLED(result, BLOCK, NEW);
    CHECK_CUDA(cuda.executable_destroy(executable));
    check_all_returned();
}

TEST(growth_leaves_a_capture_valid) {
    use_device(0);
    CUstream stream = open_lane().stream;
    CUstream other = new_stream();
    /* A fence for the allocations to look at, which is itself unsafe in a capture. */
    CHECK_OK(tenure_free(new_block(BLOCK, TENURE_DEVICE, other), other));
    begin_capture(stream);
    char *large = new_block(512 * MIB, TENURE_DEVICE, stream);
    fill(large + 511 * MIB, MIB, NEW, stream);
    CHECK_OK(tenure_free(new_block(512 * MIB, TENURE_DEVICE, other), other));
    replay(end_capture(stream), stream, 1);
    CHECK_FILLED(large + 511 * MIB, MIB, NEW);
}

TEST(capture_gets_out_of_memory_rather_than_wait) {
    use_small_pool();
    CUstream stream = open_lane().stream;
    CUstream other = new_stream();
    void *block = new_block(POOL, TENURE_DEVICE, other);
    struct gate gate = gate_close(other, GATE_LONG);
    CHECK_OK(tenure_free(block, other));
    begin_capture(stream);
    CHECK_STATUS(tenure_alloc(&block, 2 * POOL, TENURE_DEVICE, stream), TENURE_OUT_OF_MEMORY);
    CHECK_STATUS(tenure_alloc(&block, POOL, TENURE_DEVICE, stream), TENURE_OUT_OF_MEMORY);
    CHECK(!block);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    check_all_returned();
}

static void free_without_context(void *argument) {
    void **blocks = argument;
    CHECK_OK(tenure_free(blocks[0], NULL));
    CHECK_OK(tenure_free(blocks[1], TENURE_STREAM_UNKNOWN));
    use_device(0);
    CHECK_OK(tenure_free(blocks[2], NULL));
    CHECK_OK(tenure_free(blocks[3], new_stream()));
    CHECK_OK(tenure_free(blocks[4], TENURE_STREAM_PER_THREAD));
}

TEST(frees_from_another_thread_leave_a_capture_valid) {
    use_device(0);
    CUstream stream = open_lane().stream;
    void *result = new_foreign_block(BLOCK);
    void *blocks[5];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_block(BLOCK, TENURE_DEVICE, NULL);
    /* Tenure is told nothing of this capture. */
    begin_capture(stream);
    fill(result, BLOCK, NEW, stream);
    run_on_thread(free_without_context, (void *)blocks);
    replay(end_capture(stream), stream, 1);
    CHECK_FILLED(result, BLOCK, NEW);
    check_all_returned();
}

TEST(abandoned_capture_leaks_nothing) {
    use_device(0);
    CUstream stream = open_lane().stream;
    void *result = new_foreign_block(BLOCK);
    begin_capture(stream);
    write_through_temporary(result, OLD, stream);
    void *kept = new_block(BLOCK, TENURE_DEVICE, stream);
    void *unwound = new_block(BLOCK, TENURE_DEVICE, stream);
    CHECK_RESULT(cuda.stream_synchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK_OK(tenure_free(unwound, stream));
    CUgraph graph = NULL;
    CHECK_RESULT(cuda.stream_end_capture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK_OK(tenure_free(kept, stream));
    check_all_returned();
}

TEST(parallel_branch_with_a_reused_handle_gets_other_memory) {
    use_device(0);
    CUstream origin = open_lane().stream;
    CUstream side = new_stream();
    CUevent fork = new_event();
    CUevent join = new_event();
    begin_capture(origin);
    CHECK_CUDA(cuda.event_record(fork, origin));
    void *temporaries[2];
    for (size_t i = 0; i < COUNT_OF(temporaries); i++) {
        CHECK_CUDA(cuda.stream_wait_event(side, fork, 0));
        temporaries[i] = new_block(BLOCK, TENURE_DEVICE, side);
        fill(temporaries[i], BLOCK, OLD, side);
        CHECK_OK(tenure_free(temporaries[i], side));
        CHECK_CUDA(cuda.event_record(join, side));
        CHECK_CUDA(cuda.stream_wait_event(origin, join, 0));
        CHECK_CUDA(cuda.stream_destroy(side));
        side = new_stream_with_handle(side);
    }
    CHECK(temporaries[0] != temporaries[1]);
    replay(end_capture(origin), origin, 1);
}

TEST(temporary_is_reused_across_other_work_and_branches) {
    use_device(0);
    CUstream stream = open_lane().stream;
    CUstream side = new_stream();
    CUevent event = new_event();
    char *other = new_foreign_block(2);
    begin_capture(stream);
    void *first = new_block(BLOCK, TENURE_DEVICE, stream);
    fill(first, BLOCK, OLD, stream);
    CHECK_OK(tenure_free(first, stream));
    for (int i = 0; i < 30; i++) {
        CHECK_CUDA(cuda.event_record(event, stream));
        CHECK_CUDA(cuda.stream_wait_event(side, event, 0));
        fill(other, 1, OLD, side);
        fill(other + 1, 1, OLD, stream);
        CHECK_CUDA(cuda.event_record(event, side));
        CHECK_CUDA(cuda.stream_wait_event(stream, event, 0));
    }
    CHECK(new_block(BLOCK, TENURE_DEVICE, stream) == first);
    replay(end_capture(stream), stream, 1);
}

TEST(capture_after_a_whole_synchronize_gets_all_idle_memory) {
    use_small_pool();
    CUstream stream = open_lane().stream;
    void *halves[] = {new_block(POOL / 2, TENURE_DEVICE, stream),
                      new_block(POOL / 2, TENURE_DEVICE, NULL)};
    CHECK_OK(tenure_free(halves[0], stream));
    CHECK_OK(tenure_free(halves[1], NULL));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    begin_capture(stream);
    /* A request that fails takes nothing away from the next ones. */
    new_block(POOL / 2, TENURE_DEVICE, stream);
    CHECK_STATUS(tenure_alloc(&halves[0], POOL, TENURE_DEVICE, stream), TENURE_OUT_OF_MEMORY);
    new_block(POOL / 2, TENURE_DEVICE, stream);
    end_capture(stream);
}

TEST(fault_after_a_capture_is_not_taken_for_a_capture) {
    use_device(0);
    CUstream stream = open_lane().stream;
    begin_capture(stream);
    CHECK_OK(tenure_free(new_block(BLOCK, TENURE_DEVICE, stream), stream));
    end_capture(stream);
    launch_fault(stream);
    CHECK(cuda.stream_synchronize(stream) != CUDA_SUCCESS);
    CHECK_STATUS(tenure_synchronize(TENURE_STREAM_UNKNOWN), TENURE_DRIVER_ERROR);
}

static uint64_t fences_made(void) {
    return cpu.calls("cuEventRecord") + cpu.calls("cuCtxRecordEvent") +
           cpu.calls("cuCtxSynchronize");
}

/* Another thread's capture may begin and end around the recording of a fence. Nothing can time
 * that, so the driver is made to give the answers that it has for such an event. */
TEST(fence_that_went_into_a_capture_is_replaced) {
    require_cpu_driver();
    use_small_pool();
    struct lane lane = open_lane();
    const CUresult answers[] = {CUDA_ERROR_CAPTURED_EVENT, CUDA_ERROR_INVALID_VALUE};
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        void *block = new_block(POOL, TENURE_DEVICE, lane.named);
        uint64_t before = fences_made();
        CHECK_OK(tenure_free(block, lane.named));
        CHECK_CUDA(cpu.fail("cuEventQuery", 1, answers[i], false));
        check_all_returned();
        CHECK_EQUAL(cpu.stop_failing(), 1);
        CHECK_EQUAL(fences_made(), before + 2);
    }
}
