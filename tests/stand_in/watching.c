/* The stand-in sees streams, captures and contexts begin and end, so that Tenure need not guess. */
#include "stand_in/unchanged.h"

#include <pthread.h>

TEST(free_on_any_stream_records_no_event) {
    require_cpu_driver();
    use_device(0);
    CUstream stream = new_stream();
    for (int round = 0; round < 100; round++) {
        CHECK_CUDA(cuda.free_async(new_ordered(KIB, stream), stream));
        CHECK_OK(tenure_free(new_block(KIB, TENURE_DEVICE, stream), stream));
    }
    CHECK_EQUAL(cpu.calls("cuEventRecord"), 0);
    CHECK_REFUSED(tenure_stream_withdraw(stream), TENURE_INVALID_ARGUMENT, "not promised");
    CHECK_OK(tenure_stream_promise(stream));
    CHECK_OK(tenure_stream_withdraw(stream));
}

TEST(heir_to_a_streams_handle_does_not_inherit_its_blocks) {
    use_small_pool();
    CUstream stream = new_stream();
    CUdeviceptr block = new_ordered(POOL, stream);
    struct race race = race_begin(stream, false);
    fill((void *)block, POOL, OLD, stream);
    CHECK_CUDA(cuda.free_async(block, stream));
    CHECK_CUDA(cuda.stream_destroy(stream));
    CUstream heir = new_stream_with_handle(stream);
    CUdeviceptr next = new_ordered(POOL, heir);
    fill((void *)next, POOL, NEW, heir);
    race_end(race, heir);
    CHECK_FILLED((void *)next, POOL, NEW);
}

TEST(thousands_of_streams_leave_nothing_behind) {
    use_device(0);
    CUstream streams[400];
    for (int round = 0; round < 5; round++) {
        for (size_t i = 0; i < COUNT_OF(streams); i++) {
            streams[i] = new_stream();
            CHECK_CUDA(cuda.free_async(new_ordered(KIB, streams[i]), streams[i]));
        }
        for (size_t i = 0; i < COUNT_OF(streams); i++)
            CHECK_CUDA(cuda.stream_destroy(streams[i]));
    }
    check_all_returned();
}

/* Without the stand-in, this fences the whole context. */
TEST(capture_that_tenure_was_never_told_of_stays_whole) {
    use_device(0);
    CUstream stream = new_stream();
    CHECK_OK(tenure_free(new_block(MIB, TENURE_DEVICE, NULL), TENURE_STREAM_UNKNOWN));
    begin_capture(stream);
    CHECK_OK(
        tenure_free(new_block(MIB, TENURE_DEVICE, TENURE_STREAM_UNKNOWN), TENURE_STREAM_UNKNOWN));
    CHECK_OK(tenure_trim());
    CHECK_STATUS(tenure_synchronize(TENURE_STREAM_UNKNOWN), TENURE_CAPTURING);
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    check_all_returned();
}

TEST(free_beside_a_relaxed_capture_waits_and_leaves_it_whole) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = new_plain(MIB);
    struct gate gate = gate_close(new_stream(), GATE_BRIEF);
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_CUDA(cuda.memory_free(block));
    CHECK(!gate_open(gate));
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    check_all_returned();
}

TEST(capture_is_over_however_it_ends) {
    use_device(0);
    CUgraph graph;
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK(cuda.stream_synchronize(stream) != CUDA_SUCCESS);
    CHECK_RESULT(cuda.stream_end_capture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    CHECK(is_served(new_plain(KIB)));

    CHECK(cuda.stream_begin_capture(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL) != CUDA_SUCCESS);
    CHECK(is_served(new_plain(KIB)));

    begin_capture(CU_STREAM_PER_THREAD);
    CHECK_CUDA(cuda.executable_destroy(end_capture(CU_STREAM_PER_THREAD)));
    CHECK(is_served(new_plain(KIB)));

    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_CUDA(cuda.stream_destroy(stream));
    CHECK(is_served(new_plain(KIB)));

    CHECK_CUDA(cuda.stream_begin_capture(new_stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
    reset_device();
    CHECK(is_served(new_plain(KIB)));
}

TEST(memory_freed_before_a_capture_is_within_its_reach) {
    use_small_pool();
    CUstream stream = new_stream();
    CHECK_OK(tenure_free(new_block(POOL, TENURE_DEVICE, stream), stream));
    begin_capture(stream);
    void *block;
    CHECK_EVENTUALLY(tenure_alloc(&block, POOL, TENURE_DEVICE, stream) == TENURE_OK);
    end_capture(stream);
}

/* Another thread's call, which starts while this thread is paused inside Tenure. */
struct rival {
    pthread_t thread;
    CUcontext context;
    CUstream stream;
    CUevent event;
    CUdeviceptr block;
    _Atomic bool returned;
};

static void *begin_rival_capture(void *argument) {
    struct rival *rival = argument;
    CHECK_CUDA(cuda.context_set_current(rival->context));
    CHECK_CUDA(cuda.stream_begin_capture(rival->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    rival->returned = true;
    return NULL;
}

static void start_rival(struct rival *rival, void *(*call)(void *)) {
    CHECK_EQUAL(pthread_create(&rival->thread, NULL, call, rival), 0);
    for (int i = 0; i < 100 && !rival->returned; i++)
        sleep_milliseconds(1);
}

static void start_capturing(void *rival) {
    start_rival(rival, begin_rival_capture);
}

static void check_capture_survives(const char *call, unsigned stream_flags,
                                   void (*step)(CUdeviceptr)) {
    struct rival rival = {.context = use_device(0)};
    CHECK_CUDA(cuda.stream_create(&rival.stream, stream_flags));
    CUdeviceptr block = new_plain(MIB);
    CHECK_CUDA(cpu.pause(call, 1, TENURE_CPU_BEFORE, start_capturing, &rival));
    step(block);
    CHECK(rival.thread && pthread_join(rival.thread, NULL) == 0);
    end_capture(rival.stream);
}

static void free_through_driver(CUdeviceptr block) {
    CHECK_CUDA(cuda.memory_free(block));
}

TEST(capture_does_not_begin_under_a_frees_wait) {
    require_cpu_driver();
    check_capture_survives("cuCtxSynchronize", CU_STREAM_NON_BLOCKING, free_through_driver);
}

static void fence_the_context(CUdeviceptr block) {
    CHECK_OK(tenure_free((void *)block, TENURE_STREAM_UNKNOWN));
    new_block(8 * MIB, TENURE_DEVICE, TENURE_STREAM_UNKNOWN);
}

TEST(capture_does_not_begin_under_a_fence_on_the_context) {
    require_cpu_driver();
    if (!cuda.context_record_event)
        skip("needs a 12.5 driver");
    check_capture_survives("cuCtxRecordEvent", CU_STREAM_NON_BLOCKING, fence_the_context);
}

static void poll_the_legacy_stream(CUdeviceptr block) {
    CHECK_OK(tenure_free((void *)block, NULL));
    new_block(8 * MIB, TENURE_DEVICE, new_stream());
}

TEST(capture_does_not_begin_under_a_poll_of_the_legacy_stream) {
    require_cpu_driver();
    check_capture_survives("cuStreamQuery", CU_STREAM_DEFAULT, poll_the_legacy_stream);
}

static void *destroy_rival_context(void *argument) {
    struct rival *rival = argument;
    CHECK_CUDA(cuda.context_destroy(rival->context));
    rival->returned = true;
    return NULL;
}

static void start_destroying(void *rival) {
    start_rival(rival, destroy_rival_context);
}

/* The program never used that context on this thread. The CPU driver counts a use of a dead one. */
TEST(context_does_not_end_while_another_thread_polls_its_stream) {
    require_cpu_driver();
    use_device(0);
    struct rival rival = {.context = new_context(0)};
    CHECK_CUDA(cuda.context_push(rival.context));
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.free_async(new_ordered(MIB, stream), stream));
    CHECK_CUDA(cuda.context_pop(&rival.context));
    CHECK_CUDA(cpu.pause("cuEventQuery", 1, TENURE_CPU_BEFORE, start_destroying, &rival));
    new_ordered(8 * MIB, NULL);
    CHECK(rival.thread && pthread_join(rival.thread, NULL) == 0);
}

static void *join_rival_capture(void *argument) {
    struct rival *rival = argument;
    CHECK_CUDA(cuda.context_set_current(rival->context));
    CHECK_CUDA(cuda.stream_wait_event(rival->stream, rival->event, 0));
    rival->returned = true;
    return NULL;
}

static void start_joining(void *rival) {
    start_rival(rival, join_rival_capture);
}

TEST(blocking_stream_does_not_join_a_capture_under_a_poll_of_the_legacy_stream) {
    require_cpu_driver();
    struct rival rival = {.context = use_device(0)};
    rival.stream = new_blocking_stream();
    rival.event = new_event();
    CUstream origin = new_stream(), own = new_stream();
    CHECK_OK(tenure_free(new_block(MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_CUDA(cuda.stream_begin_capture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_CUDA(cuda.event_record(rival.event, origin));
    CHECK_CUDA(cpu.pause("cuStreamQuery", 1, TENURE_CPU_BEFORE, start_joining, &rival));
    new_ordered(8 * MIB, own);
    CHECK(rival.thread && pthread_join(rival.thread, NULL) == 0);
    end_capture(origin);
}

static void capture_in_the_heir(void *argument) {
    struct rival *rival = argument;
    CUcontext heir = NULL;
    CHECK_CUDA(cuda.context_create(&heir, 0, 0));
    CHECK(heir == rival->context);
    rival->block = new_plain(MIB);
    rival->stream = new_stream();
    CHECK_CUDA(cuda.stream_begin_capture(rival->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static void capture_meanwhile(void *rival) {
    run_on_thread(capture_in_the_heir, rival);
}

TEST(end_of_a_context_leaves_the_capture_of_its_handles_heir) {
    require_cpu_driver();
    struct rival rival = {.context = new_context(0)};
    CHECK_CUDA(cpu.pause("cuCtxDestroy", 1, TENURE_CPU_AFTER, capture_meanwhile, &rival));
    CHECK_CUDA(cuda.context_destroy(rival.context));
    CHECK_CUDA(cuda.context_set_current(rival.context));
    CHECK_CUDA(cuda.memory_free(rival.block));
    end_capture(rival.stream);
}

TEST(allocation_under_pressure_gets_freed_memory_beside_a_capture) {
    use_small_pool();
    CUstream stream = new_stream(), other = new_stream();
    CHECK_OK(tenure_free(new_block(POOL, TENURE_DEVICE, NULL), TENURE_STREAM_UNKNOWN));
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK(is_served(new_ordered(POOL, other)));
    end_capture(stream);
}

static void *allocate_as_rival(void *argument) {
    use_device(0);
    CUdeviceptr block = new_managed(MIB);
    CHECK(is_served(block));
    CHECK_CUDA(cuda.memory_free(new_managed(KIB)));
    CHECK_CUDA(cuda.memory_free(block));
    ((struct rival *)argument)->returned = true;
    return NULL;
}

static void start_allocating(void *rival) {
    start_rival(rival, allocate_as_rival);
}

TEST(addresses_of_an_ending_context_can_be_another_threads_at_once) {
    require_cpu_driver();
    use_device(0);
    struct rival rival = {.context = new_context(0)};
    CHECK_CUDA(cuda.context_push(rival.context));
    new_managed(MIB);
    CHECK_CUDA(cpu.pause("cuCtxDestroy", 1, TENURE_CPU_AFTER, start_allocating, &rival));
    CHECK_CUDA(cuda.context_destroy(rival.context));
    CHECK(rival.thread && pthread_join(rival.thread, NULL) == 0);
    check_every_kind_returned();
}

TEST(library_that_opens_the_driver_by_its_path_is_served_and_gated) {
    use_device(0);
    CUdeviceptr block;
    CHECK_CUDA(((PFN_cuMemAlloc_v3020)find_in_drivers_file("cuMemAlloc_v2"))(&block, MIB));
    CHECK(is_served(block));
    CHECK(find_in_drivers_file("cuGetProcAddress_v2") !=
          find_behind_stand_in("cuGetProcAddress_v2"));
    if (tenure_pause(NULL) == TENURE_UNSUPPORTED)
        return;
    PFN_cuMemsetD8Async_v3020 set = find_in_drivers_file("cuMemsetD8Async");
    CHECK_CUDA(set(block, NEW, MIB, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)block, MIB, NEW);
    CHECK_CUDA(((PFN_cuMemFree_v3020)find_in_drivers_file("cuMemFree_v2"))(block));
    check_all_returned();
}

TEST(capture_into_a_graphics_queue_lasts_as_long_as_its_stream) {
    require_cpu_driver();
    use_device(0);
    CUresult (*begin)(CUstream, void *) = find_in_drivers_file("cuStreamBeginCaptureToCig");
    CUstream stream = new_stream();
    for (int frame = 0; frame < 3; frame++)
        CHECK_CUDA(begin(stream, &frame));
    CHECK_STATUS(tenure_synchronize(TENURE_STREAM_UNKNOWN), TENURE_CAPTURING);
    CHECK_CUDA(cuda.stream_destroy(stream));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
}
