/* What only the CPU driver has: its settings, its controls and its count of violations. */
#include "pages.h"

#include <stdlib.h>

static void expect_violation(const char *part) {
    CHECK_EQUAL(cpu.violations(), 1);
    CHECK_CONTAINS(cpu.last_violation(), part);
    cpu.clear_violations();
}

TEST(settings_shape_the_devices) {
    setenv("TENURE_CPU_DEVICES", "3", 1);
    setenv("TENURE_CPU_MEMORY", "6MiB", 1);
    setenv("TENURE_CPU_VERSION", "12000", 1);
    setenv("TENURE_CPU_MAPPED_PAGES", "0", 1);
    use_device(2);
    CHECK(!cuda.context_record_event);
    int mapped = 1;
    CHECK_CUDA(
        cuda.device_attribute(&mapped, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 2));
    CHECK_EQUAL(mapped, 0);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, 6 * MIB));
    CHECK_RESULT(cuda.memory_alloc(&block, 1), CUDA_ERROR_OUT_OF_MEMORY);
}

static void init_with(void *setting) {
    putenv(setting);
    load_driver();
    CHECK_RESULT(cuda.init(0), CUDA_ERROR_INVALID_VALUE);
}

TEST(bad_setting_fails_init) {
    char *bad[] = {"TENURE_CPU_DEVICES=-1",     "TENURE_CPU_DEVICES=65",
                   "TENURE_CPU_MEMORY=4GB",     "TENURE_CPU_MEMORY=99999999999999GiB",
                   "TENURE_CPU_MEMORY=0",       "TENURE_CPU_VERSION=12.0",
                   "TENURE_CPU_MAPPED_PAGES=no"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_EQUAL(run_in_child(init_with, bad[i]), 0);
}

TEST(no_thread_starts_until_work_is_queued) {
    size_t threads = count_entries("/proc/self/task");
    use_device(0);
    CUevent event = new_event();
    CHECK_CUDA(cuda.event_record(event, NULL));
    CHECK_CUDA(cuda.event_query(event));
    CHECK_CUDA(cuda.stream_wait_event(new_stream(), event, 0));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_EQUAL(count_entries("/proc/self/task"), threads);
}

TEST(pages_cost_no_descriptors) {
    open_driver();
    new_mapping(PAGE);
    size_t descriptors = count_entries("/proc/self/fd");
    for (int i = 0; i < 100; i++)
        new_exportable_page(PAGE);
    CHECK_EQUAL(count_entries("/proc/self/fd"), descriptors);
}

TEST(planned_call_fails_once_or_lastingly) {
    open_driver();
    int value = 0;
    CHECK_CUDA(cpu.fail("cuDeviceGet", 2, CUDA_ERROR_UNKNOWN, false));
    CHECK_CUDA(cuda.device_get(&value, 0));
    CHECK_CUDA(cuda.device_count(&value));
    CHECK_RESULT(cuda.device_get(&value, 0), CUDA_ERROR_UNKNOWN);
    CHECK_CUDA(cuda.device_get(&value, 0));
    CHECK_EQUAL(cpu.calls("cuDeviceGet"), 3);

    CHECK_CUDA(cpu.fail(NULL, 1, CUDA_ERROR_OUT_OF_MEMORY, true));
    CHECK_RESULT(cuda.device_count(&value), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_RESULT(cuda.device_get(&value, 0), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQUAL(cpu.stop_failing(), 2);
    CHECK_CUDA(cuda.device_count(&value));

    CHECK_RESULT(cpu.fail("cuMisspelt", 1, CUDA_ERROR_UNKNOWN, false), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQUAL(cpu.calls("cuMisspelt"), UINT64_MAX);
}

TEST(variants_count_and_fail_under_their_name) {
    use_device(0);
    CUresult (*synchronize)(CUcontext) = find_driver_call("cuCtxSynchronize", 13000);
    CHECK_CUDA(cpu.fail("cuCtxSynchronize", 2, CUDA_ERROR_UNKNOWN, false));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_RESULT(synchronize(NULL), CUDA_ERROR_UNKNOWN);
    CHECK_EQUAL(cpu.calls("cuCtxSynchronize"), 2);
}

TEST(call_that_is_not_modelled_is_found_and_refuses) {
    use_device(0);
    PFN_cuModuleLoad_v2000 load = find_driver_call("cuModuleLoad", 2000);
    CUmodule module = NULL;
    CHECK_RESULT(load(&module, "kernels.cubin"), CUDA_ERROR_NOT_SUPPORTED);
    CHECK(!find_driver_call("cuModuleLoad", 13010));
}

TEST(mapped_page_cannot_be_made_always_synchronous) {
    use_device(0);
    CHECK_RESULT(cuda.pointer_set_attribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                            new_mapping(PAGE)),
                 CUDA_ERROR_NOT_SUPPORTED);
}

struct sighting {
    CUevent event;
    CUresult state;
    int pauses;
};

/* The query takes the driver's lock, so it would hang if a pause held that. */
static void look_at_event(void *argument) {
    struct sighting *sighting = argument;
    sighting->state = cuda.event_query(sighting->event);
    sighting->pauses++;
}

TEST(pause_comes_just_before_or_just_after_the_call) {
    use_device(0);
    struct gate gate = gate_close(NULL, GATE_LONG);
    struct sighting before = {.event = new_event()}, after = {.event = new_event()};
    CHECK_CUDA(cpu.pause("cuEventRecord", 1, TENURE_CPU_BEFORE, look_at_event, &before));
    CHECK_CUDA(cuda.event_record(before.event, NULL));
    CHECK_CUDA(cpu.pause("cuEventRecord", 1, TENURE_CPU_AFTER, look_at_event, &after));
    CHECK_CUDA(cuda.event_record(after.event, NULL));
    CHECK(before.pauses == 1 && after.pauses == 1);
    CHECK_RESULT(before.state, CUDA_SUCCESS);
    CHECK_RESULT(after.state, CUDA_ERROR_NOT_READY);
    CHECK(gate_open(gate));
}

static void count_pause(void *pauses) {
    ++*(int *)pauses;
}

static void get_device(void *unused) {
    (void)unused;
    CUdevice device = 0;
    CHECK_CUDA(cuda.device_get(&device, 0));
}

TEST(pause_comes_once_at_its_own_threads_nth_call) {
    open_driver();
    int pauses = 0, value = 0;
    CHECK_CUDA(cpu.pause("cuDeviceGet", 2, TENURE_CPU_AFTER, count_pause, &pauses));
    get_device(NULL);
    run_on_thread(get_device, NULL);
    CHECK_CUDA(cuda.device_count(&value));
    CHECK_EQUAL(pauses, 0);
    CHECK_RESULT(cuda.device_get(&value, -1), CUDA_ERROR_INVALID_DEVICE);
    CHECK_EQUAL(pauses, 1);
    get_device(NULL);
    CHECK_EQUAL(pauses, 1);

    CHECK_RESULT(cpu.pause("cuMisspelt", 1, TENURE_CPU_AFTER, count_pause, &pauses),
                 CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cpu.pause(NULL, 0, TENURE_CPU_AFTER, count_pause, &pauses),
                 CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cpu.pause(NULL, 1, TENURE_CPU_AFTER, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
}

static void plan_another_pause(void *pauses) {
    CHECK_CUDA(cpu.pause(NULL, 1, TENURE_CPU_BEFORE, count_pause, pauses));
}

TEST(pause_can_plan_the_next) {
    open_driver();
    int pauses = 0;
    CHECK_CUDA(cpu.pause(NULL, 1, TENURE_CPU_BEFORE, plan_another_pause, &pauses));
    get_device(NULL);
    CHECK_EQUAL(pauses, 0);
    get_device(NULL);
    CHECK_EQUAL(pauses, 1);
}

TEST(dead_handles_are_violations) {
    use_device(0);
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    CUstream stream = new_stream();
    CUevent event = new_event();
    CHECK_CUDA(cuda.context_destroy(context));
    CHECK_RESULT(cuda.stream_query(stream), CUDA_ERROR_INVALID_HANDLE);
    expect_violation("cuStreamQuery: the stream is dead");
    CHECK_RESULT(cuda.event_query(event), CUDA_ERROR_INVALID_HANDLE);
    expect_violation("the event is dead");
    CHECK_RESULT(cuda.context_push(context), CUDA_ERROR_INVALID_CONTEXT);
    expect_violation("the context is dead");
}

TEST(replacing_memory_under_queued_work_is_a_violation) {
    use_device(0);
    CUdeviceptr address = new_mapping(PAGE);
    struct gate gate = gate_close(NULL, GATE_LONG);
    fill((void *)address, PAGE, 1, NULL);
    CHECK_CUDA(cuda.page_unmap(address, PAGE));
    map_new_page(address, PAGE);
    CHECK_CUDA(allow(address, PAGE, 0));
    CHECK(gate_open(gate));
    CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    expect_violation("unmapped");
}

static void call_driver(void *result) {
    CUcontext context = NULL;
    *(CUresult *)result = cuda.context_current(&context);
}

TEST(call_from_a_host_function_is_a_violation) {
    use_device(0);
    CUresult result = CUDA_SUCCESS;
    CHECK_CUDA(cuda.launch_host_function(NULL, call_driver, &result));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_RESULT(result, CUDA_ERROR_NOT_PERMITTED);
    expect_violation("host function");
}

TEST(ignored_fences_hold_nothing_back) {
    use_device(0);
    CUstream follower = new_stream();
    CUevent event = new_event();
    struct gate gate = gate_close(NULL, GATE_LONG);
    CHECK_CUDA(cuda.event_record(event, NULL));
    cpu.ignore_fences(true);
    CHECK_CUDA(cuda.event_query(event));
    CHECK_CUDA(cuda.stream_wait_event(follower, event, 0));
    CHECK_CUDA(cuda.stream_query(follower));
    CHECK(gate_open(gate));
}
