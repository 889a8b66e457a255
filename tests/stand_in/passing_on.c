/* What Tenure cannot serve is the driver's, and is still counted and held to the limit. */
#include "stand_in/unchanged.h"

#include <pthread.h>
#include <stdlib.h>

static void begin_relaxed_capture(CUstream stream) {
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CHECK_CUDA(cuda.exchange_capture_mode(&mode));
}

/* This is how PyTorch grows a graph's pool. */
TEST(allocation_during_a_capture_is_counted_and_limited) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    CHECK_OK(
        tenure_free(new_block_of(new_tenant("library"), 192 * MIB, TENURE_DEVICE, NULL), NULL));
    CUstream stream = new_stream();
    begin_relaxed_capture(stream);
    CUdeviceptr block = new_plain(192 * MIB), more;
    CHECK(is_served(block)); /* or a pause would leave it on the card */
    CHECK_EQUAL(live_bytes_of("program"), 192 * MIB);
    CHECK_RESULT(cuda.memory_alloc(&more, 128 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 256 * MIB);
    CHECK_CUDA(cuda.memory_free(block));
    check_all_returned();
}

TEST(page_counts_until_its_handle_and_its_mappings_are_gone) {
    use_device(0);
    CUdeviceptr base = 0;
    CHECK_CUDA(cuda.address_reserve(&base, 8 * MIB, 0, 0, 0));
    CUmemGenericAllocationHandle first = new_page(2 * MIB), second = new_page(4 * MIB), again;
    CHECK_CUDA(cuda.page_map(base, 2 * MIB, 0, first, 0));
    CHECK_CUDA(cuda.page_map(base + 2 * MIB, 4 * MIB, 0, second, 0));
    CHECK_CUDA(cuda.page_map(base + 6 * MIB, 2 * MIB, 0, first, 0));
    CHECK_CUDA(cuda.page_retain(&again, (void *)(base + 2 * MIB)));
    CHECK_CUDA(cuda.page_release(first));
    CHECK_CUDA(cuda.page_release(second));
    CHECK_CUDA(cuda.page_unmap(base, 6 * MIB));
    CHECK_EQUAL(live_on_card(), 6 * MIB);
    CHECK_CUDA(cuda.page_release(again));
    CHECK_EQUAL(live_on_card(), 2 * MIB);
    CHECK_CUDA(cuda.page_unmap(base + 6 * MIB, 2 * MIB));
    check_all_returned();
}

TEST(page_takes_the_place_of_idle_memory_under_the_limit) {
    use_small_pool();
    CHECK_CUDA(cuda.memory_free(new_plain(POOL)));
    CUmemGenericAllocationHandle page = new_page(POOL), more;
    CUmemAllocationProp properties = page_on(0);
    CHECK_RESULT(cuda.page_create(&more, 2 * MIB, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_RESULT(cuda.memory_alloc(&(CUdeviceptr){0}, 1), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, POOL);
    CHECK_CUDA(cuda.page_release(page));
    check_all_returned();
}

static void *ask_for_a_page_in_vain(void *unused) {
    CUmemAllocationProp properties = page_on(0);
    CHECK_RESULT(cuda.page_create(&(CUmemGenericAllocationHandle){0}, POOL, &properties, 0),
                 CUDA_ERROR_OUT_OF_MEMORY);
    return unused;
}

static void let_another_thread_ask(void *thread) {
    CHECK_EQUAL(pthread_create(thread, NULL, ask_for_a_page_in_vain, NULL), 0);
    sleep_milliseconds(GATE_BRIEF);
}

TEST(page_does_not_get_the_room_that_the_pool_is_growing_into) {
    require_cpu_driver();
    use_small_pool();
    CHECK_CUDA(cuda.memory_free(new_plain(POOL)));
    CHECK_OK(tenure_trim());
    pthread_t other;
    CHECK_CUDA(cpu.pause("cuMemCreate", 1, TENURE_CPU_BEFORE, let_another_thread_ask, &other));
    new_plain(POOL);
    CHECK_EQUAL(pthread_join(other, NULL), 0);
}

TEST(page_takes_the_place_of_idle_memory_on_a_full_card) {
    require_cpu_driver();
    use_device(0);
    size_t most = free_bytes_now() / 4 * 3;
    CHECK_OK(tenure_free(new_block_of(new_tenant("library"), most, TENURE_DEVICE, NULL), NULL));
    CHECK_CUDA(cuda.page_release(new_page(most)));
}

TEST(arrays_count_with_their_elements_until_they_or_their_context_end) {
    use_device(0);
    CUarray flat, volume;
    CUmipmappedArray levels;
    CUDA_ARRAY3D_DESCRIPTOR shape = {16, 16, 16, CU_AD_FORMAT_HALF, 2, 0};
    CHECK_CUDA(cuda.array_create(&flat, &(CUDA_ARRAY_DESCRIPTOR){100, 10, CU_AD_FORMAT_FLOAT, 4}));
    CHECK_EQUAL(live_on_card(), 16000);
    CHECK_CUDA(cuda.array_destroy(flat));
    CHECK_CUDA(cuda.mipmap_create(&levels, &shape, 2));
    CHECK_EQUAL(live_on_card(), 4 * (4096 + 512));
    CHECK_CUDA(cuda.mipmap_destroy(levels));
    CHECK_CUDA(cuda.array_create_3d(&volume, &shape));
    CHECK_EQUAL(live_on_card(), 4 * 4096);
    CHECK_OK(tenure_set_option("device_limit", "20KiB"));
    CHECK_RESULT(cuda.array_create_3d(&flat, &shape), CUDA_ERROR_OUT_OF_MEMORY);
    reset_device();
    check_all_returned();
}

TEST(registration_counts_until_it_or_its_context_ends) {
    use_device(0);
    char *bytes = aligned_alloc(4 * KIB, 64 * KIB);
    CHECK_CUDA(cuda.host_register(bytes, 16 * KIB, 0));
    CHECK_CUDA(cuda.host_register(bytes + 32 * KIB, 8 * KIB, 0));
    CHECK_RESULT(cuda.host_register(bytes, KIB, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    CHECK_EQUAL(stats_of(TENURE_REGISTERED, 0).live_bytes, 24 * KIB);
    CHECK_CUDA(cuda.host_unregister(bytes));
    CHECK_EQUAL(stats_of(TENURE_REGISTERED, 0).live_bytes, 8 * KIB);
    reset_device();
    CHECK_EQUAL(stats_of(TENURE_REGISTERED, 0).live_bytes, 0);
    free(bytes);
}

TEST(write_combined_memory_is_the_drivers_and_dies_with_its_context) {
    use_device(0);
    void *first = new_pinned(KIB, CU_MEMHOSTALLOC_WRITECOMBINED);
    new_pinned(KIB, CU_MEMHOSTALLOC_WRITECOMBINED);
    CHECK(!is_served((uintptr_t)first));
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).live_bytes, 2 * KIB);
    CHECK_RESULT(cuda.memory_free((uintptr_t)first), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).live_bytes, 2 * KIB);
    CHECK_CUDA(cuda.host_free(first));
    new_context(0); /* with which nothing is tidied up */
    reset_device();
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).reserved_bytes, 0);
    check_every_kind_returned();
}

TEST(block_that_was_passed_on_can_be_freed_through_tenure) {
    use_device(0);
    CUstream stream = new_stream();
    begin_relaxed_capture(stream);
    CUdeviceptr block = new_plain(MIB);
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    CHECK_OK(tenure_free((void *)block, NULL));
    check_all_returned();
    CHECK_EQUAL(buffer_id((void *)block), 0);
}

TEST(pinned_block_that_was_passed_on_can_be_freed_through_tenure) {
    use_device(0);
    void *block = new_pinned(MIB, CU_MEMHOSTALLOC_WRITECOMBINED);
    CHECK_OK(tenure_free(block, NULL));
    check_every_kind_returned();
    CHECK_EQUAL(buffer_id(block), 0);
}
