/* Mapped, classic and registered memory: what is accepted, what survives, and what waits. */
#include "pages.h"

#include <pthread.h>
#include <sys/mman.h>

static char *new_host_pages(size_t bytes) {
    char *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

TEST(page_maps_whole_or_not_at_all) {
    use_device(0);
    size_t granularity = 0;
    CHECK_CUDA(
        cuda.page_granularity(&granularity, &on_first_device, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    CHECK_EQUAL(granularity, PAGE);
    CUmemGenericAllocationHandle page = 0;
    CHECK_RESULT(cuda.page_create(&page, MIB, &on_first_device, 0), CUDA_ERROR_INVALID_VALUE);
    page = new_page(2 * PAGE);
    CUdeviceptr address = reserve(4 * PAGE);
    CHECK_RESULT(cuda.page_map(address, PAGE, PAGE, page, 0), CUDA_ERROR_NOT_SUPPORTED);
    CHECK_RESULT(cuda.page_map(address, PAGE, 0, page, 0), CUDA_ERROR_NOT_SUPPORTED);
    CHECK_CUDA(cuda.page_map(address, 2 * PAGE, 0, page, 0));
    CHECK_RESULT(cuda.page_map(address, 2 * PAGE, 0, page, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.page_unmap(address, PAGE), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.address_free(address, 4 * PAGE), CUDA_ERROR_INVALID_VALUE);
}

TEST(page_can_be_mapped_twice) {
    use_device(0);
    CUmemGenericAllocationHandle page = new_page(PAGE);
    CUdeviceptr address = reserve(2 * PAGE);
    CHECK_CUDA(cuda.page_map(address, PAGE, 0, page, 0));
    CHECK_CUDA(cuda.page_map(address + PAGE, PAGE, 0, page, 0));
    CHECK_CUDA(allow(address, 2 * PAGE, 0));
    fill_now(address, PAGE, 5);
    CHECK_FILLED((void *)(address + PAGE), PAGE, 5);
}

TEST(adjacent_mappings_are_opened_used_and_unmapped_together) {
    use_device(0);
    CUdeviceptr address = reserve(64 * GIB);
    map_new_page(address, PAGE);
    map_new_page(address + PAGE, 3 * PAGE);
    CHECK_RESULT(allow(address, 5 * PAGE, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(allow(address, 4 * PAGE, 0));
    fill_now(address, 4 * PAGE, 9);
    CHECK_FILLED((void *)address, 4 * PAGE, 9);
    CHECK_CUDA(cuda.page_unmap(address, 4 * PAGE));
    CHECK_CUDA(cuda.address_free(address, 64 * GIB));
}

TEST(released_page_stays_valid_and_counted_until_it_is_unmapped) {
    use_device(0);
    CUdeviceptr address = new_mapping(GIB);
    fill_now(address, PAGE, 3);
    CHECK_FILLED((void *)address, PAGE, 3);
    size_t before = free_bytes();
    CHECK_CUDA(cuda.page_unmap(address, GIB));
    CHECK(free_bytes() >= before + GIB / 2);
}

TEST(mapped_memory_outlives_contexts) {
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    CUdeviceptr address = new_mapping(PAGE);
    fill_now(address, PAGE, 4);
    CHECK_CUDA(cuda.context_destroy(context));
    use_device(0);
    CHECK_FILLED((void *)address, PAGE, 4);
    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    CHECK_FILLED((void *)address, PAGE, 4);
}

TEST(memory_is_mapped_before_any_context_exists) {
    open_driver();
    CUdeviceptr address = new_mapping(PAGE);
    CHECK(!primary_is_active(0));
    use_device(0);
    fill_now(address, PAGE, 6);
    CHECK_FILLED((void *)address, PAGE, 6);
}

TEST(more_than_the_device_has_is_out_of_memory) {
    use_device(0);
    size_t total = 0;
    CHECK_CUDA(cuda.device_total_memory(&total, 0));
    size_t bytes = (total / PAGE + 1) * PAGE;
    CUdeviceptr block = 0;
    CUmemGenericAllocationHandle page = 0;
    CHECK_RESULT(cuda.memory_alloc(&block, bytes), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_RESULT(cuda.page_create(&page, bytes, &on_first_device, 0), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(pointer_attributes_tell_the_kinds_apart) {
    CUcontext context = use_device(0);
    CUdeviceptr classic = 0;
    void *pinned = NULL;
    CHECK_CUDA(cuda.memory_alloc(&classic, MIB));
    CHECK_CUDA(cuda.host_alloc(&pinned, MIB, 0));
    const struct {
        CUdeviceptr address;
        CUmemorytype type;
        CUcontext context;
    } kinds[] = {{classic, CU_MEMORYTYPE_DEVICE, context},
                 {device_address(pinned), CU_MEMORYTYPE_HOST, context},
                 {new_mapping(PAGE), CU_MEMORYTYPE_DEVICE, NULL}};
    unsigned type = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        CUdeviceptr inside = kinds[i].address + 100;
        CUcontext owner = NULL;
        int device = -1;
        CHECK_CUDA(cuda.pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, inside));
        CHECK_CUDA(cuda.pointer_attribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, inside));
        CHECK_CUDA(cuda.pointer_attribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, inside));
        CHECK_EQUAL(type, kinds[i].type);
        CHECK(owner == kinds[i].context);
        CHECK_EQUAL(device, 0);
    }
    CUdeviceptr unknown[] = {device_address(&type), reserve(PAGE)};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        CHECK_RESULT(cuda.pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, unknown[i]),
                     CUDA_ERROR_INVALID_VALUE);
}

TEST(one_question_describes_any_address_without_failing) {
    use_device(0);
    CUdeviceptr classic = 0;
    CUdeviceptr managed = 0;
    void *pinned = NULL;
    CHECK_CUDA(cuda.memory_alloc(&classic, MIB));
    CHECK_CUDA(cuda.managed_alloc(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
    CHECK_CUDA(cuda.host_alloc(&pinned, MIB, 0));
    const struct {
        CUdeviceptr address;
        unsigned type;
    } kinds[] = {{classic, CU_MEMORYTYPE_DEVICE},
                 {managed, CU_MEMORYTYPE_DEVICE},
                 {new_mapping(PAGE), CU_MEMORYTYPE_DEVICE},
                 {device_address(pinned), CU_MEMORYTYPE_HOST},
                 {device_address(&classic), 0},
                 {reserve(PAGE), 0}};
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        unsigned type = ~0U;
        unsigned is_managed = 0;
        int device = -1;
        void *values[] = {&type, &is_managed, &device};
        CHECK_CUDA(cuda.pointer_attributes(COUNT_OF(names), names, values, kinds[i].address + 1));
        CHECK_EQUAL(type, kinds[i].type);
        CHECK_EQUAL(is_managed, kinds[i].address == managed);
        CHECK(!type || device == 0);
    }
}

TEST(drivers_own_blocks_are_aligned_to_256_bytes) {
    use_device(0);
    for (int round = 0; round < 2; round++) {
        CUdeviceptr classic = 0;
        CUdeviceptr managed = 0;
        void *pinned = NULL;
        CHECK_CUDA(cuda.memory_alloc(&classic, 64 * KIB + 1));
        CHECK_CUDA(cuda.managed_alloc(&managed, 64 * KIB + 1, CU_MEM_ATTACH_GLOBAL));
        CHECK_CUDA(cuda.host_alloc(&pinned, 64 * KIB + 1, CU_MEMHOSTALLOC_WRITECOMBINED));
        CHECK_EQUAL((classic | managed | device_address(pinned)) % 256, 0);
        CHECK_EQUAL(classic % 512, 0); /* as a texture needs */
    }
}

TEST(classic_frees_wait_for_an_unrelated_kernel) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = 0, byte = 0;
    void *pinned = NULL;
    char *registered = new_host_pages(MIB);
    CHECK_CUDA(cuda.memory_alloc(&block, 64 * MIB));
    CHECK_CUDA(cuda.host_alloc(&pinned, MIB, 0));
    CHECK_CUDA(cuda.host_register(registered, MIB, 0));

    struct gate gate = gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.memory_free(block));
    CHECK(!gate_open(gate));
    gate = gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.memory_alloc(&byte, 1));
    CHECK_CUDA(cuda.memory_free(byte));
    CHECK(!gate_open(gate));
    gate = gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.host_free(pinned));
    CHECK(!gate_open(gate));
    gate = gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.host_unregister(registered));
    CHECK(!gate_open(gate));
}

static void *unregister(void *pages) {
    use_device(0);
    CHECK_CUDA(cuda.host_unregister(pages));
    return NULL;
}

TEST(waiting_unregister_stalls_other_threads_launches) {
    use_device(0);
    CUstream other = new_stream();
    char *pages = new_host_pages(MIB);
    CHECK_CUDA(cuda.host_register(pages, MIB, 0));
    struct gate gate = gate_close(new_stream(), 5 * GATE_BRIEF);
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, unregister, pages), 0);
    /* Nothing shows when the thread begins to wait, so launch until one launch is held up. */
    uint64_t give_up = now_milliseconds() + 5 * GATE_BRIEF;
    uint64_t longest = 0;
    for (uint64_t start; (start = now_milliseconds()) < give_up; sleep_milliseconds(10)) {
        gate_open(gate_close(other, GATE_LONG));
        uint64_t spent = now_milliseconds() - start;
        longest = spent > longest ? spent : longest;
    }
    CHECK(!gate_open(gate));
    CHECK(longest >= GATE_BRIEF);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
}

TEST(allocating_and_mapping_do_not_wait_for_kernels) {
    use_device(0);
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, 64 * MIB));
    CHECK_CUDA(cuda.host_register(new_host_pages(MIB), MIB, 0));
    CHECK_CUDA(cuda.page_unmap(new_mapping(PAGE), PAGE));
    CHECK(gate_open(gate));
}

TEST(registration_is_by_byte_and_copies_stay_inside_one) {
    use_device(0);
    char *page = new_host_pages(4 * KIB);
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, 4 * KIB));
    CHECK_CUDA(cuda.host_register(page + 1, 80, 0));
    CHECK_CUDA(cuda.host_register(page + 81, 20, 0));
    CHECK_RESULT(cuda.host_register(page + 90, 20, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    CHECK_CUDA(cuda.copy(block, device_address(page + 1), 80));
    CHECK_CUDA(cuda.copy(block, device_address(page + 200), 80));
    CHECK_RESULT(cuda.copy(block, device_address(page + 1), 100), CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(cuda.copy(block, device_address(page + 81), 21), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuda.host_unregister(page + 1));
    CHECK_RESULT(cuda.host_unregister(page + 1), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

TEST(kernels_reach_another_device_only_with_access) {
    /* On a GPU the driver may refuse such a memset itself, which would say nothing about kernels.
     */
    require_cpu_driver();
    CUcontext first = use_device(0);
    CUdeviceptr blocks[2] = {new_mapping(PAGE)};
    CHECK_CUDA(cuda.memory_alloc(&blocks[1], PAGE));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        use_device(1);
        fill((void *)blocks[i], PAGE, 1, NULL);
        CHECK_RESULT(cuda.context_synchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
        CHECK_CUDA(cuda.primary_reset(1));
        use_device(1);
        CHECK_CUDA(i == 0 ? allow(blocks[i], PAGE, 1) : cuda.context_enable_peer(first, 0));
        fill_now(blocks[i], PAGE, 2);
        CHECK_FILLED((void *)blocks[i], PAGE, 2);
        CHECK_CUDA(cuda.primary_reset(1));
    }
}
