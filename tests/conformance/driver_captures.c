/* The life of a capture: forks and joins, its graph, and the user objects that the graph holds. */
#include "support/harness.h"

static CUstreamCaptureStatus status_of(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CHECK_CUDA(cuda.stream_is_capturing(stream, &status));
    return status;
}

static CUstream begin(void) {
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static void follow(CUstream follower, CUstream leader) {
    CUevent event = new_event();
    CHECK_CUDA(cuda.event_record(event, leader));
    CHECK_CUDA(cuda.stream_wait_event(follower, event, 0));
    CHECK_CUDA(cuda.event_destroy(event));
}

/* A stream that is in the capture but adds nothing to it. */
static CUstream new_witness(CUstream stream) {
    CUstream witness = new_stream();
    follow(witness, stream);
    follow(stream, witness);
    return witness;
}

static void *new_block(void) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, MIB));
    return (void *)block;
}

static void count_call(void *counter) {
    ++*(atomic_int *)counter;
}

static void attach_counter(CUstream stream, atomic_int *counter) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = NULL;
    CUuserObject object = NULL;
    CHECK_CUDA(cuda.stream_capture_info(stream, &status, NULL, &graph, NULL, NULL));
    CHECK_CUDA(cuda.user_object_create(&object, counter, count_call, 1,
                                       CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    CHECK_CUDA(cuda.graph_retain_user_object(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
}

static int count_after(const atomic_int *counter, unsigned milliseconds) {
    uint64_t deadline = now_milliseconds() + milliseconds;
    while (*counter == 0 && now_milliseconds() < deadline)
        sleep_milliseconds(1);
    return *counter;
}

TEST(captured_work_runs_only_when_the_graph_is_launched) {
    use_device(0);
    char *block = new_block();
    fill(block, MIB, 1, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CUstream stream = begin();
    CUstream side = new_stream();
    fill(block, MIB / 2, 2, stream);
    follow(side, stream);
    CHECK_CUDA(
        cuda.copy_async(device_address(block + MIB / 2), device_address(block), MIB / 2, side));
    follow(stream, side);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    CHECK_CUDA(cuda.graph_destroy(graph));
    CHECK_FILLED(block, MIB, 1);
    CHECK_CUDA(cuda.graph_launch(executable, side));
    CHECK_CUDA(cuda.stream_synchronize(side));
    CHECK_FILLED(block, MIB, 2);
}

TEST(fork_with_work_must_be_joined) {
    use_device(0);
    void *block = new_block();
    CUstream stream = begin();
    CUstream side = new_witness(stream);
    fill(block, MIB, 1, side);
    CUgraph graph = NULL;
    CHECK_RESULT(cuda.stream_end_capture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    CHECK_EQUAL(status_of(stream), CU_STREAM_CAPTURE_STATUS_NONE);
    CHECK_EQUAL(status_of(side), CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST(fork_without_work_need_not_be_joined) {
    use_device(0);
    void *block = new_block();
    CUstream stream = begin();
    fill(block, MIB, 1, stream);
    follow(new_stream(), stream);
    fill(block, MIB, 2, stream);
    CUgraph graph = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
}

TEST(witness_reports_capturing_until_the_capture_ends) {
    use_device(0);
    void *block = new_block();
    for (int work_before = 0; work_before < 2; work_before++) {
        CUstream stream = begin();
        if (work_before)
            fill(block, MIB, 1, stream);
        CUstream witness = new_witness(stream);
        fill(block, MIB, 2, stream);
        CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
        cuuint64_t ids[2] = {0};
        CHECK_CUDA(cuda.stream_capture_info(stream, &status, &ids[0], NULL, NULL, NULL));
        CHECK_CUDA(cuda.stream_capture_info(witness, &status, &ids[1], NULL, NULL, NULL));
        CHECK_EQUAL(ids[1], ids[0]);
        CHECK_EQUAL(status_of(witness), CU_STREAM_CAPTURE_STATUS_ACTIVE);
        CUgraph graph = NULL;
        CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
        CHECK_EQUAL(status_of(witness), CU_STREAM_CAPTURE_STATUS_NONE);
        CHECK_CUDA(cuda.stream_destroy(witness));
    }
}

TEST(stream_that_has_been_joined_back_can_be_destroyed_in_the_capture) {
    use_device(0);
    void *block = new_block();
    CUstream stream = begin(), branch = new_stream();
    follow(branch, stream);
    fill(block, MIB, 1, branch);
    follow(stream, branch);
    CHECK_CUDA(cuda.stream_destroy(branch));
    CHECK_EQUAL(status_of(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    CHECK_CUDA(cuda.graph_launch(executable, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(block, MIB, 1);
}

TEST(witness_follows_an_invalidated_capture_to_its_end) {
    use_device(0);
    CUstream stream = begin();
    CUstream witness = new_witness(stream);
    static atomic_int destroyed;
    attach_counter(stream, &destroyed);
    CHECK_RESULT(cuda.stream_synchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK_EQUAL(status_of(witness), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    CHECK_RESULT(cuda.event_record(new_event(), stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CUgraph graph = NULL;
    CHECK_RESULT(cuda.stream_end_capture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(!graph);
    CHECK_EQUAL(status_of(witness), CU_STREAM_CAPTURE_STATUS_NONE);
    CHECK_EQUAL(count_after(&destroyed, GATE_LONG), 1);
}

TEST(destroying_the_origin_stream_ends_the_capture) {
    use_device(0);
    CUstream stream = begin();
    CUstream witness = new_witness(stream);
    static atomic_int destroyed;
    attach_counter(stream, &destroyed);
    CHECK_CUDA(cuda.stream_destroy(stream));
    CHECK_EQUAL(status_of(witness), CU_STREAM_CAPTURE_STATUS_NONE);
    CHECK_EQUAL(count_after(&destroyed, GATE_LONG), 1);
}

TEST(witness_of_a_side_stream_leaves_the_capture_joinable) {
    use_device(0);
    void *block = new_block();
    CUstream stream = begin();
    CUstream side = new_stream();
    follow(side, stream);
    fill(block, MIB, 1, side);
    follow(stream, side);
    CUstream witness = new_witness(side);
    CUgraph graph = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_EQUAL(status_of(witness), CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST(captured_event_is_of_no_use_outside_its_capture) {
    use_device(0);
    CUevent event = new_event();
    CUstream stream = begin();
    CHECK_CUDA(cuda.event_record(event, stream));
    CUgraph graph = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_RESULT(cuda.event_query(event), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.stream_wait_event(stream, event, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuda.event_record(event, stream));
    CHECK_CUDA(cuda.event_synchronize(event));
}

TEST(user_object_lives_until_graph_executable_and_launches_are_gone) {
    use_device(0);
    void *block = new_block();
    CUstream stream = begin();
    static atomic_int destroyed;
    attach_counter(stream, &destroyed);
    fill(block, MIB, 1, stream);
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&executable, graph, 0));
    CHECK_CUDA(cuda.graph_destroy(graph));
    CHECK_EQUAL(count_after(&destroyed, 50), 0);

    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.graph_launch(executable, stream));
    CHECK_CUDA(cuda.executable_destroy(executable));
    CHECK_EQUAL(count_after(&destroyed, 50), 0);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_EQUAL(count_after(&destroyed, GATE_LONG), 1);
}

struct attempt {
    CUstreamCaptureMode mode;
    CUevent event;
    CUresult result;
};

static void query_in_mode(void *argument) {
    struct attempt *attempt = argument;
    use_device(0);
    CHECK_CUDA(cuda.exchange_capture_mode(&attempt->mode));
    attempt->result = cuda.event_query(attempt->event);
}

TEST(only_a_global_capture_restricts_other_threads_and_only_global_ones) {
    use_device(0);
    CUstream stream = new_stream();
    CUevent event = new_event();
    CHECK_CUDA(cuda.event_record(event, stream));
    for (unsigned capture = 0; capture <= CU_STREAM_CAPTURE_MODE_RELAXED; capture++) {
        for (unsigned thread = 0; thread <= CU_STREAM_CAPTURE_MODE_RELAXED; thread++) {
            bool refused =
                capture == CU_STREAM_CAPTURE_MODE_GLOBAL && thread == CU_STREAM_CAPTURE_MODE_GLOBAL;
            struct attempt attempt = {.mode = thread, .event = event};
            CUgraph graph = NULL;
            CHECK_CUDA(cuda.stream_begin_capture(stream, capture));
            run_on_thread(query_in_mode, &attempt);
            CHECK_RESULT(attempt.result,
                         refused ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS);
            CHECK_RESULT(cuda.stream_end_capture(stream, &graph),
                         refused ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
        }
    }
}
