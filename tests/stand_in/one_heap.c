/* The driver's calls and Tenure's take each other's blocks. */
#include "heap/crossing.h"
#include "stand_in/unchanged.h"

#include <string.h>

TEST(either_free_takes_either_block) {
    use_device(0);
    CHECK_CUDA(cuda.memory_free((uintptr_t)new_block(MIB, TENURE_DEVICE, NULL)));
    CHECK_CUDA(cuda.memory_free((uintptr_t)new_block(MIB, TENURE_MANAGED, NULL)));
    CHECK_CUDA(cuda.host_free(new_block(MIB, TENURE_PINNED, NULL)));
    CHECK_CUDA(cuda.free_async((uintptr_t)new_block(MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_CUDA(cuda.free_async(new_plain(MIB), NULL));
    CHECK_OK(tenure_free((void *)new_plain(MIB), NULL));
    CHECK_OK(tenure_free((void *)new_ordered(MIB, NULL), NULL));
    CHECK_OK(tenure_free(new_pinned(MIB, 0), NULL));
    check_every_kind_returned();
}

TEST(wrong_free_gets_the_drivers_error_and_does_no_harm) {
    use_device(0);
    CUdeviceptr block = new_plain(MIB), gone = new_plain(MIB);
    void *pinned = new_pinned(MIB, 0);
    CHECK_CUDA(cuda.memory_free(gone));
    CUdeviceptr wrong[] = {gone, block + 512, (uintptr_t)pinned, (uintptr_t)&pinned};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        CHECK_RESULT(cuda.memory_free(wrong[i]), CUDA_ERROR_INVALID_VALUE);
        CHECK_RESULT(cuda.free_async(wrong[i], NULL), CUDA_ERROR_INVALID_VALUE);
    }
    CHECK_RESULT(cuda.host_free((void *)block), CUDA_ERROR_INVALID_VALUE);
    CHECK(is_served(block) && is_served((uintptr_t)pinned));
    CHECK_OK(tenure_check());
}

static void give_to_driver(void *block, size_t bytes, void *count) {
    (void)bytes;
    ++*(int *)count;
    CHECK_CUDA(cuda.memory_free((uintptr_t)block));
}

TEST(adopted_block_is_counted_once_and_deleted) {
    use_device(0);
    int deletions = 0;
    tenure_alloc_options options = {.size = sizeof options, .owner = new_tenant("adopter")};
    void *block = (void *)new_plain(MIB);
    CHECK_REFUSED(tenure_adopt(block, MIB + 1, TENURE_DEVICE, give_to_driver, &deletions, NULL),
                  TENURE_INVALID_ARGUMENT, "ends sooner");
    CHECK_OK(tenure_adopt(block, MIB, TENURE_DEVICE, give_to_driver, &deletions, &options));
    CHECK_REFUSED(tenure_adopt(block, MIB, TENURE_DEVICE, NULL, NULL, NULL),
                  TENURE_INVALID_ARGUMENT, "already");
    CHECK(info_of(block).adopted && live_bytes_of("adopter") == MIB);
    tenure_stats stats = stats_of(TENURE_DEVICE, 0);
    CHECK(stats.live_bytes == MIB && stats.peak_live_bytes == MIB && stats.live_blocks == 1);
    CHECK_OK(tenure_check());
    CHECK_OK(tenure_free(block, NULL));
    CHECK_STATUS(tenure_free(block, NULL), TENURE_ALREADY_FREED);
    CHECK_OK(tenure_check());
    check_all_returned();
    CHECK_EQUAL(deletions, 1);
}

TEST(block_of_tenures_own_still_cannot_be_adopted) {
    use_device(0);
    CHECK_REFUSED(
        tenure_adopt(new_block(MIB, TENURE_DEVICE, NULL), MIB, TENURE_DEVICE, NULL, NULL, NULL),
        TENURE_INVALID_ARGUMENT, "already");
}

TEST(pieces_of_another_allocators_block_can_be_adopted) {
    use_device(0);
    char *arena = (char *)new_plain(MIB);
    CHECK_OK(tenure_adopt(arena, KIB, TENURE_DEVICE, NULL, NULL, NULL));
    CHECK_OK(tenure_adopt(arena + KIB, KIB, TENURE_DEVICE, NULL, NULL, NULL));
    CHECK(info_of(arena + KIB + 1).block == arena + KIB);
    CHECK_OK(tenure_free(arena, NULL));
    CHECK_OK(tenure_free(arena + KIB, NULL));
    CHECK_EQUAL(live_on_card(), MIB);
    CHECK_CUDA(cuda.memory_free((uintptr_t)arena));
    check_all_returned();
}

/* An adapter that only counts a library's segments hears of their frees afterwards. */
TEST(address_is_not_reused_while_it_is_still_adopted) {
    use_device(0);
    for (int ordered = 0; ordered < 2; ordered++) {
        CUdeviceptr segment = ordered ? new_ordered(4 * MIB, NULL) : new_plain(4 * MIB);
        CHECK_OK(tenure_adopt((void *)segment, 4 * MIB, TENURE_DEVICE, NULL, NULL, NULL));
        CHECK_CUDA(ordered ? cuda.free_async(segment, NULL) : cuda.memory_free(segment));
        CHECK_EQUAL(live_on_card(), 0);
        void *tensor = new_block(4 * MIB, TENURE_DEVICE, NULL);
        CHECK(tensor != (void *)segment);
        CHECK_OK(tenure_free((void *)segment, TENURE_STREAM_UNKNOWN));
        CHECK_OK(tenure_free(tensor, NULL));
        check_all_returned();
    }
}

TEST(adopted_pages_of_the_programs_are_counted_once) {
    use_device(0);
    CUdeviceptr base = 0;
    CUmemGenericAllocationHandle page = new_page(2 * MIB);
    CHECK_CUDA(cuda.address_reserve(&base, 2 * MIB, 0, 0, 0));
    CHECK_CUDA(cuda.page_map(base, 2 * MIB, 0, page, 0));
    CHECK_CUDA(cuda.page_release(page));
    CHECK_OK(tenure_adopt((void *)base, 2 * MIB, TENURE_DEVICE, NULL, NULL, NULL));
    CHECK_EQUAL(reserved_on_card(), 2 * MIB);
    CHECK_CUDA(cuda.page_unmap(base, 2 * MIB));
    CHECK_OK(tenure_free((void *)base, TENURE_STREAM_UNKNOWN));
    check_all_returned();
}

TEST(kernels_block_can_be_freed_through_the_driver) {
    if (strcmp(option_named("device_backing").value, "classic") == 0)
        skip("needs mapped pages");
    tenure_heap heap = use_heap(4 * MIB);
    CUdeviceptr first = (uintptr_t)block_from_kernel(heap, KIB);
    CUdeviceptr second = (uintptr_t)block_from_kernel(heap, KIB);
    CHECK_CUDA(cuda.memory_free(first));
    CHECK_EQUAL(stats_of(TENURE_KERNEL, 0).live_blocks, 1);
    CHECK_CUDA(cuda.free_async(second, NULL));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    check_heap_is_empty(heap);
}
