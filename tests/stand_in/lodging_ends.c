/* Lodged pages end when they are outlived or their room is needed, and no sooner. */
#include "host/kernel_files.h"
#include "stand_in/lodger.h"
#include "support/reader.h"

#include <pthread.h>
#include <stdlib.h>

TEST(host_gets_its_memory_back_once_the_library_allocates) {
    set_up();
    dropped(array(ARRAY, OLD));
    trim();
    void *next = array(ARRAY, NEW);
    await_their_end();
    CHECK_OK(tenure_check());
    CHECK_EQUAL(reserved_on_card(), ARRAY);
    CHECK_FILLED(next, ARRAY, NEW);
}

TEST(host_gets_its_memory_back_when_the_cache_is_emptied) {
    set_up();
    dropped(array(ARRAY, OLD));
    trim();
    CHECK_OK(tenure_tenant_trim(library, TENURE_DEVICE, 0));
    await_their_end();
}

TEST(lodged_page_outlasts_the_work_on_it) {
    set_up();
    void *result = array(ARRAY, NEW), *block = dropped(array(ARRAY, OLD));
    trim();
    CUstream side = new_stream();
    struct gate gate = gate_close(side, 5000);
    CHECK_CUDA(cuda.copy_async((uintptr_t)result, (uintptr_t)block, ARRAY, side));
    CHECK_OK(tenure_tenant_trim(library, TENURE_DEVICE, 0));
    sleep_milliseconds(1500);
    CHECK_EQUAL(lodged(), ARRAY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(side));
    CHECK_FILLED(result, ARRAY, OLD);
    await_their_end();
}

TEST(host_gets_its_memory_back_after_a_reset) {
    set_up();
    lodged_array();
    CHECK_CUDA(cuda.primary_reset(0));
    await_their_end();
}

TEST(host_gets_its_memory_back_after_a_reset_though_the_program_goes_on) {
    set_up();
    CUstream stream = new_stream();
    CHECK_OK(tenure_free(new_block_of(library, ARRAY, TENURE_DEVICE, stream), stream));
    CHECK_EQUAL(trim(), ARRAY);
    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    array(ARRAY, NEW);
    await_their_end();
}

TEST(host_that_is_short_takes_none_and_gets_all_back) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1024 kB\n");
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), 0);
    check_usable(block, ARRAY, OLD);
    show_file("/proc", "meminfo", "MemAvailable: 1099511627776 kB\n");
    CHECK_EQUAL(trim(), ARRAY);
    show_file("/proc", "meminfo", "MemAvailable: 1024 kB\n");
    await_their_end();
}

TEST(hosts_shares_are_those_of_the_container) {
    set_up();
    show_file("/proc/self", "cgroup", "0::/\n");
    show_file("/sys/fs/cgroup", "memory.max", "1073741824\n");
    show_file("/sys/fs/cgroup", "memory.current", "0\n");
    void *block = lodged_array();
    show_file("/sys/fs/cgroup", "memory.current", "805306368\n");
    sleep_milliseconds(600);
    check_usable(block, ARRAY, OLD);
}

TEST(pinned_request_that_the_host_has_no_room_for_ends_them) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\n");
    lodged_array();
    CHECK_EQUAL(tenure_alloc(&(void *){0}, GIB + ARRAY, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(lodged(), 0);
}

TEST(pinned_request_that_the_driver_refuses_gets_their_room) {
    set_up();
    require_cpu_driver();
    lodged_array();
    cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    new_pinned(ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    CHECK_EQUAL(lodged(), 0);
}

static void *ask_for_pinned(void *result) {
    use_device(0);
    *(CUresult *)result = cuda.host_alloc(&(void *){0}, ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    return NULL;
}

/* Ending them waits for the device, and the second request comes meanwhile. */
TEST(request_gets_the_room_that_another_thread_is_making) {
    set_up();
    require_cpu_driver();
    lodged_array();
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    pthread_t threads[2];
    CUresult results[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
        CHECK(!pthread_create(&threads[i], NULL, ask_for_pinned, &results[i]));
        sleep_milliseconds(300);
    }
    gate_open(gate);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        CHECK_CUDA(results[i]);
    }
}

/* The upkeep does not end them while a thread is busy on the host. */
TEST(request_gets_the_room_of_those_that_are_due) {
    set_up();
    require_cpu_driver();
    lodged_array();
    array(ARRAY, NEW);
    for (uint64_t end = now_milliseconds() + 400; now_milliseconds() < end;) {
    }
    cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    new_pinned(ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    CHECK_EQUAL(lodged(), 0);
}

static void *ask_for_pinned_cancelled(void *result) {
    use_device(0);
    cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    pthread_cancel(pthread_self());
    return ask_for_pinned(result);
}

TEST(thread_that_is_cancelled_still_ends_them) {
    set_up();
    require_cpu_driver();
    lodged_array();
    gate_close(new_stream(), 300);
    pthread_t thread;
    CUresult result = CUDA_ERROR_UNKNOWN;
    CHECK(!pthread_create(&thread, NULL, ask_for_pinned_cancelled, &result));
    pthread_join(thread, NULL);
    CHECK_CUDA(result);
    CHECK_EQUAL(lodged(), 0);
}

TEST(request_that_they_cannot_help_ends_none_and_waits_for_no_work) {
    CHECK(!setenv("TENURE_PINNED_LIMIT", "64MiB", 1));
    set_up();
    require_cpu_driver();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\nSwapFree: 1048576 kB\n");
    void *block = lodged_array(), *none;
    new_block(400 * MIB, TENURE_DEVICE, NULL);
    new_block(48 * MIB, TENURE_PINNED, NULL);
    struct gate gate = gate_close(new_stream(), GATE_LONG / 2);
    CHECK_EQUAL(tenure_alloc(&none, 400 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(tenure_alloc(&none, 48 * MIB, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(tenure_alloc(&none, 4 * GIB, TENURE_SHARED, NULL), TENURE_OUT_OF_MEMORY);
    use_device(1);
    new_block(400 * MIB, TENURE_DEVICE, NULL);
    CHECK_EQUAL(tenure_alloc(&none, 400 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    use_device(0);
    CHECK(gate_open(gate));
    CHECK_EQUAL(lodged(), ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(hopeless_request_for_managed_memory_ends_none) {
    set_up();
    require_cpu_driver();
    cpu.fail("cuMemAllocManaged", 1, CUDA_ERROR_OUT_OF_MEMORY, true);
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\n");
    void *block = lodged_array();
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 3 * GIB, TENURE_MANAGED, NULL), TENURE_OUT_OF_MEMORY);
    check_usable(block, ARRAY, OLD);
}

TEST(swap_is_no_room_for_a_pinned_request) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\nSwapFree: 8388608 kB\n");
    void *block = lodged_array();
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 2 * GIB, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    check_usable(block, ARRAY, OLD);
}

static void *lodged_beside_spilling(void) {
    CHECK(!setenv("TENURE_SPILL", "on", 1) && !setenv("TENURE_SPILL_LIMIT", "64MiB", 1) &&
          !setenv("TENURE_CPU_MEMORY", "100MiB", 1));
    set_up();
    require_cpu_driver();
    return lodged_array();
}

TEST(spill_on_another_device_ends_none_if_it_fits_or_its_limit_refuses_it) {
    void *block = lodged_beside_spilling();
    use_device(1);
    new_block(120 * MIB, TENURE_DEVICE, NULL);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 80 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    use_device(0);
    sleep_milliseconds(1500);
    check_usable(block, ARRAY, OLD);
}

TEST(spill_that_is_refused_gets_their_room) {
    lodged_beside_spilling();
    use_device(1);
    new_block(120 * MIB, TENURE_DEVICE, NULL);
    cpu.fail("cuMemCreate", 1, CUDA_ERROR_OUT_OF_MEMORY, true);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 20 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(lodged(), 0);
}

TEST(rounds_on_new_streams_do_not_run_out_of_addresses) {
    CHECK(!setenv("TENURE_CPU_MEMORY", "32MiB", 1));
    set_up();
    require_cpu_driver();
    for (int round = 0; round < 14; round++) {
        CUstream stream = new_stream();
        CHECK_OK(tenure_free(new_block_of(library, 24 * MIB, TENURE_DEVICE, stream), stream));
        CHECK_EQUAL(trim(), 24 * MIB);
    }
}
