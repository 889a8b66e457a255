/* The order of work on streams, and what events say about it. */
#include "support/harness.h"

#include <string.h>

static CUstream new_blocking_stream(void) {
    CUstream stream = NULL;
    CHECK_CUDA(cuda.stream_create(&stream, CU_STREAM_DEFAULT));
    return stream;
}

static unsigned long long id_of(CUstream stream) {
    unsigned long long id = 0;
    CHECK_CUDA(cuda.stream_id(stream, &id));
    return id;
}

/* Whether an event recorded on `follower` has to wait for earlier work on `leader`. */
static bool follows(CUstream follower, CUstream leader) {
    CUevent event = new_event();
    struct gate gate = gate_close(leader, GATE_BRIEF);
    CHECK_CUDA(cuda.event_record(event, follower));
    CHECK_CUDA(cuda.event_synchronize(event));
    bool waited = !gate_open(gate);
    CHECK_CUDA(cuda.context_synchronize());
    return waited;
}

TEST(event_finishes_with_the_work_before_it) {
    use_device(0);
    CUstream stream = new_stream();
    CUevent event = new_event();
    CHECK_CUDA(cuda.event_query(event));
    struct gate first = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.event_record(event, stream));
    struct gate second = gate_close(stream, GATE_LONG);
    CHECK_RESULT(cuda.event_query(event), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(first));
    CHECK_CUDA(cuda.event_synchronize(event));
    CHECK_RESULT(cuda.stream_query(stream), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(second));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_CUDA(cuda.stream_query(stream));
}

TEST(stream_wait_outlives_the_event_and_does_not_block_the_host) {
    use_device(0);
    CUstream first = new_stream();
    CUstream second = new_stream();
    CUevent event = new_event();
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, MIB));
    struct gate gate = gate_close(first, GATE_LONG);
    fill((void *)block, MIB, 1, first);
    CHECK_CUDA(cuda.event_record(event, first));
    CHECK_CUDA(cuda.stream_wait_event(second, event, 0));
    CHECK_CUDA(cuda.event_record(event, new_stream()));
    CHECK_CUDA(cuda.event_destroy(event));
    fill((void *)block, MIB, 2, second);
    sleep_milliseconds(20);
    CHECK_RESULT(cuda.stream_query(second), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)block, MIB, 2);
}

TEST(legacy_and_blocking_streams_wait_for_each_other) {
    use_device(0);
    CUstream blocking = new_blocking_stream();
    CHECK(follows(CU_STREAM_LEGACY, blocking));
    CHECK(follows(blocking, CU_STREAM_LEGACY));
    CHECK(follows(NULL, CU_STREAM_PER_THREAD));
}

TEST(legacy_event_ties_blocking_streams_together_and_a_query_does_not) {
    use_device(0);
    CUstream held, other;
    CUevent event = new_event();
    char *block = NULL;
    CHECK_CUDA(cuda.host_alloc((void **)&block, 1, 0));
    CHECK_CUDA(cuda.stream_create(&held, CU_STREAM_DEFAULT));
    CHECK_CUDA(cuda.stream_create(&other, CU_STREAM_DEFAULT));
    struct gate gate = gate_close(held, GATE_LONG);
    CHECK_RESULT(cuda.stream_query(CU_STREAM_LEGACY), CUDA_ERROR_NOT_READY);
    fill(block, 1, 1, other);
    CHECK_CUDA(cuda.stream_synchronize(other));
    CHECK_CUDA(cuda.event_record(event, CU_STREAM_LEGACY));
    fill(block, 1, 2, other);
    sleep_milliseconds(20);
    CHECK_RESULT(cuda.stream_query(other), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(gate));
}

TEST(other_streams_run_independently) {
    use_device(0);
    CUstream pairs[][2] = {{new_stream(), CU_STREAM_LEGACY},
                           {CU_STREAM_LEGACY, new_stream()},
                           {new_blocking_stream(), new_blocking_stream()}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        struct gate gate = gate_close(pairs[i][0], GATE_LONG);
        gate_open(gate_close(pairs[i][1], GATE_LONG));
        CHECK_CUDA(cuda.stream_synchronize(pairs[i][1]));
        CHECK(gate_open(gate));
        CHECK_CUDA(cuda.context_synchronize());
    }
}

TEST(busy_stream_is_destroyed_at_once_and_its_handle_returns_with_a_new_id) {
    use_device(0);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, MIB));
    CUstream stream = new_stream();
    unsigned long long id = id_of(stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    fill((void *)block, MIB, 7, stream);
    CHECK_CUDA(cuda.stream_destroy(stream));
    CUstream next = new_stream();
    for (int tries = 0; next != stream && tries < 20; tries++)
        next = new_stream();
    if (next != stream) {
        gate_open(gate);
        skip("the handle is a heap address, and something else has taken it");
    }
    CHECK(id_of(next) != id);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)block, MIB, 7);
}

static void read_default_ids(void *argument) {
    unsigned long long *ids = argument;
    use_device(0);
    ids[0] = id_of(CU_STREAM_PER_THREAD);
    ids[1] = id_of(CU_STREAM_LEGACY);
}

TEST(default_streams_have_an_id_for_each_thread_and_context) {
    unsigned long long ids[3][2];
    read_default_ids(ids[0]);
    run_on_thread(read_default_ids, ids[1]);
    run_on_thread(read_default_ids, ids[2]);
    CHECK(ids[0][0] != ids[1][0] && ids[1][0] != ids[2][0] && ids[0][0] != ids[0][1]);
    CHECK_EQUAL(ids[1][1], ids[0][1]);
    CHECK_EQUAL(id_of(NULL), ids[0][1]);
    CHECK_CUDA(cuda.context_push(new_context(0)));
    CHECK(id_of(CU_STREAM_PER_THREAD) != ids[0][0]);
    CHECK(id_of(CU_STREAM_LEGACY) != ids[0][1]);
}

TEST(ids_leave_their_upper_bits_unused) {
    use_device(0);
    unsigned long long context = 0;
    CHECK_CUDA(cuda.context_id(NULL, &context));
    unsigned long long all =
        context | id_of(new_stream()) | id_of(CU_STREAM_LEGACY) | id_of(CU_STREAM_PER_THREAD);
    CHECK_EQUAL(all >> 48, 0);
}

TEST(context_event_covers_every_stream_without_blocking) {
    CUcontext context = use_device(0);
    if (!cuda.context_record_event)
        skip("needs a 12.5 driver");
    CUevent event = new_event();
    CUstream stream = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.stream_destroy(stream));
    CHECK_CUDA(cuda.context_record_event(context, event));
    sleep_milliseconds(20);
    CHECK_RESULT(cuda.event_query(event), CUDA_ERROR_NOT_READY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.event_synchronize(event));
}

TEST(event_is_recorded_in_its_own_context_and_awaited_in_any) {
    use_device(0);
    CUevent event = new_event();
    CUevent spare = new_event();
    CUcontext other = new_context(0);
    struct gate gate = gate_close(NULL, GATE_BRIEF);
    CHECK_CUDA(cuda.event_record(event, NULL));
    CHECK_CUDA(cuda.context_push(other));
    CUstream stream = new_stream();
    CHECK_RESULT(cuda.event_record(spare, stream), CUDA_ERROR_INVALID_HANDLE);
    CHECK_CUDA(cuda.stream_wait_event(stream, event, 0));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK(!gate_open(gate));
}

static void count_call(void *counter) {
    ++*(atomic_int *)counter;
}

TEST(host_function_runs_in_stream_order) {
    use_device(0);
    CUstream stream = new_stream();
    atomic_int calls = 0;
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.launch_host_function(stream, count_call, &calls));
    sleep_milliseconds(20);
    CHECK_EQUAL(calls, 0);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_EQUAL(calls, 1);
}

TEST(small_pageable_upload_is_staged_and_a_download_waits) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = 0;
    char bytes[4 * KIB];
    CHECK_CUDA(cuda.memory_alloc(&block, sizeof bytes));
    memset(bytes, 1, sizeof bytes);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.copy_async(block, device_address(bytes), sizeof bytes, stream));
    memset(bytes, 2, sizeof bytes);
    CHECK(gate_open(gate));

    gate = gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.copy_async(device_address(bytes), block, sizeof bytes, stream));
    CHECK(!gate_open(gate));
    CHECK_FILLED(bytes, sizeof bytes, 1);
}

TEST(large_pageable_upload_has_read_its_source_when_it_returns) {
    static char bytes[4 * MIB];
    use_device(0);
    if (attribute_of_device(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES))
        skip("this GPU reads pageable memory in place");
    CUstream stream = new_stream();
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, sizeof bytes));
    memset(bytes, 1, sizeof bytes);
    gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.copy_async(block, device_address(bytes), sizeof bytes, stream));
    memset(bytes, 2, sizeof bytes);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED((void *)block, sizeof bytes, 1);
}
