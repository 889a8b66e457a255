/* What the driver says of an address, the flags and peers of a context, advice, and arrays. */
#include "pools.h"

static CUdeviceptr new_classic(void) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.memory_alloc(&block, MIB));
    return block;
}

static CUdeviceptr new_managed(void) {
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.managed_alloc(&block, MIB, CU_MEM_ATTACH_GLOBAL));
    return block;
}

/* cuda.h gives no width for most attributes, so each is read into a zeroed word. */
static uint64_t attribute_at(CUdeviceptr address, CUpointer_attribute attribute) {
    uint64_t alone = 0, in_a_list = 0;
    CHECK_CUDA(cuda.pointer_attribute(&alone, attribute, address));
    CHECK_CUDA(cuda.pointer_attributes(1, &attribute, (void *[]){&in_a_list}, address));
    CHECK_EQUAL(in_a_list, alone);
    return alone;
}

TEST(legacy_sharing_is_offered_where_it_works) {
    use_device(0);
    CUdeviceptr blocks[] = {new_classic(), new_mapping(PAGE), new_managed()};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CUipcMemHandle handle;
        CHECK_EQUAL(attribute_at(blocks[i], CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE),
                    cuda.slab_export(&handle, blocks[i]) == CUDA_SUCCESS);
    }
}

TEST(page_names_the_handle_types_that_it_was_made_for) {
    use_device(0);
    CUdeviceptr address = reserve(PAGE);
    CHECK_CUDA(cuda.page_map(address, PAGE, 0, new_exportable_page(PAGE), 0));
    CHECK_CUDA(allow(address, PAGE, 0));
    CHECK_EQUAL(attribute_at(address, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), BY_DESCRIPTOR);
    CHECK_EQUAL(attribute_at(new_mapping(PAGE), CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), 0);
    CHECK_EQUAL(attribute_at(new_classic(), CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES), 0);
}

TEST(only_a_pooled_block_names_a_pool) {
    use_device(0);
    CUmemoryPool pool = new_pool();
    CUdeviceptr block = 0, by_default = new_ordered_block(MIB, NULL);
    CHECK_CUDA(cuda.pool_alloc_async(&block, MIB, pool, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_EQUAL(attribute_at(block + 1, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), pool);
    CHECK_EQUAL(attribute_at(by_default, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), default_pool());
    CHECK_EQUAL(attribute_at(block, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
    CHECK_EQUAL(attribute_at(new_classic(), CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE), 0);
}

TEST(only_an_address_with_memory_behind_it_is_mapped) {
    use_device(0);
    CHECK(attribute_at(new_classic(), CU_POINTER_ATTRIBUTE_MAPPED));
    CHECK(attribute_at(new_mapping(PAGE), CU_POINTER_ATTRIBUTE_MAPPED));
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MAPPED;
    uint64_t mapped = 1;
    CHECK_CUDA(cuda.pointer_attributes(1, &name, (void *[]){&mapped}, reserve(PAGE)));
    CHECK_EQUAL(mapped, 0);
}

TEST(unknown_address_has_null_attributes_in_a_list) {
    use_device(0);
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_CONTEXT,
                                   CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                   CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t value = 1;
        CHECK_CUDA(cuda.pointer_attributes(1, &names[i], (void *[]){&value}, 4 * KIB));
        CHECK_EQUAL(value, 0);
    }
}

static CUresult set_always_synchronous(CUdeviceptr address, unsigned value) {
    return cuda.pointer_set_attribute(&value, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
}

static void expect_memset_to_wait(CUdeviceptr block) {
    struct gate gate = gate_close(NULL, GATE_BRIEF);
    CHECK_CUDA(cuda.set_bytes(block, 1, MIB));
    CHECK(!gate_open(gate));
}

TEST(block_can_be_made_always_synchronous) {
    use_device(0);
    CUdeviceptr block = new_classic();
    CHECK_CUDA(set_always_synchronous(block, 1));
    CHECK_EQUAL(attribute_at(block, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 1);
    expect_memset_to_wait(block);
    CHECK_CUDA(set_always_synchronous(block, 0));
    CHECK_EQUAL(attribute_at(block, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS), 0);
    CHECK_RESULT(cuda.pointer_set_attribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_IS_MANAGED, block),
                 CUDA_ERROR_INVALID_VALUE);
}

TEST(context_can_be_made_always_synchronous) {
    open_driver();
    if (!cuda.context_set_flags)
        skip("needs a 12.1 driver");
    CUcontext context = NULL;
    unsigned flags = 0;
    CHECK_CUDA(cuda.context_create(&context, CU_CTX_SCHED_YIELD, 0));
    CHECK_CUDA(cuda.context_flags(&flags));
    CHECK_EQUAL(flags & (CU_CTX_SCHED_MASK | CU_CTX_SYNC_MEMOPS), CU_CTX_SCHED_YIELD);
    CHECK_CUDA(cuda.context_set_flags(CU_CTX_SCHED_SPIN | CU_CTX_SYNC_MEMOPS));
    CHECK_CUDA(cuda.context_flags(&flags));
    CHECK_EQUAL(flags & (CU_CTX_SCHED_MASK | CU_CTX_SYNC_MEMOPS),
                CU_CTX_SCHED_SPIN | CU_CTX_SYNC_MEMOPS);
    expect_memset_to_wait(new_mapping(PAGE));
}

TEST(retained_handle_is_the_mapped_one_and_keeps_the_page) {
    use_device(0);
    CUdeviceptr address = reserve(PAGE);
    CUmemGenericAllocationHandle page = new_page(PAGE), retained = 0;
    CHECK_CUDA(cuda.page_map(address, PAGE, 0, page, 0));
    CHECK_CUDA(allow(address, PAGE, 0));
    fill_now(address, PAGE, 3);
    CHECK_CUDA(cuda.page_retain(&retained, (char *)address + 100));
    CHECK_EQUAL(retained, page);
    CHECK_CUDA(cuda.page_release(page));
    CHECK_CUDA(cuda.page_unmap(address, PAGE));
    CHECK(cuda.page_retain(&page, (void *)address) != CUDA_SUCCESS);

    CHECK_CUDA(cuda.page_map(address, PAGE, 0, retained, 0));
    CHECK_CUDA(cuda.page_release(retained));
    CHECK_CUDA(allow(address, PAGE, 0));
    CHECK_FILLED((void *)address, PAGE, 3);
}

TEST(classic_block_has_no_handle_to_retain) {
    use_device(0);
    CUmemGenericAllocationHandle page = 0;
    CHECK(cuda.page_retain(&page, (void *)new_classic()) != CUDA_SUCCESS);
}

TEST(peer_access_is_disabled_once) {
    require_devices(2);
    int can = 0;
    CHECK_CUDA(cuda.device_can_access_peer(&can, 1, 0));
    if (!can)
        skip("needs peers");
    CUcontext owner = use_device(0);
    use_device(1);
    CHECK_RESULT(cuda.context_disable_peer(owner), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    CHECK_CUDA(cuda.context_enable_peer(owner, 0));
    CHECK_CUDA(cuda.context_disable_peer(owner));
    CHECK_RESULT(cuda.context_disable_peer(owner), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    CHECK_CUDA(cuda.context_enable_peer(owner, 0));
}

TEST(only_a_whole_managed_block_attaches_to_a_stream) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = new_managed();
    CHECK_CUDA(cuda.managed_attach(stream, block, 0, CU_MEM_ATTACH_SINGLE));
    CHECK_CUDA(cuda.managed_attach(stream, block, MIB, CU_MEM_ATTACH_GLOBAL));
    CHECK(cuda.managed_attach(stream, block, KIB, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS);
    CHECK(cuda.managed_attach(NULL, block, 0, CU_MEM_ATTACH_SINGLE) != CUDA_SUCCESS);
    CHECK(cuda.managed_attach(stream, new_classic(), 0, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS);
}

TEST(advice_is_for_managed_memory_and_real_processors) {
    use_device(0);
    CUdeviceptr block = new_managed();
    CHECK_CUDA(cuda.managed_advise(block, KIB, CU_MEM_ADVISE_SET_READ_MOSTLY, 0));
    CHECK_CUDA(cuda.managed_advise(block, MIB, CU_MEM_ADVISE_SET_ACCESSED_BY, CU_DEVICE_CPU));
    CHECK(cuda.managed_advise(block, MIB, CU_MEM_ADVISE_SET_ACCESSED_BY, 999) != CUDA_SUCCESS);
    CHECK_RESULT(cuda.managed_advise(new_classic(), MIB, CU_MEM_ADVISE_SET_READ_MOSTLY, 0),
                 CUDA_ERROR_INVALID_VALUE);

    PFN_cuMemAdvise_v12020 advise = find_driver_call("cuMemAdvise", 12020);
    if (!advise)
        skip("needs a 12.2 driver");
    CUmemLocation node = {.type = CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT};
    CHECK_CUDA(advise(block, MIB, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, on_first_device.location));
    CHECK(advise(block, MIB, CU_MEM_ADVISE_SET_ACCESSED_BY, node) != CUDA_SUCCESS);
}

/* Each is a GiB, so that other users of a GPU are unlikely to hide it. */
static const CUDA_ARRAY_DESCRIPTOR square = {
    .Width = 8192, .Height = 8192, .Format = CU_AD_FORMAT_FLOAT, .NumChannels = 4};
static const CUDA_ARRAY3D_DESCRIPTOR cube = {
    .Width = 1024, .Height = 1024, .Depth = 512, .Format = CU_AD_FORMAT_HALF, .NumChannels = 1};

TEST(arrays_take_device_memory_until_they_are_destroyed) {
    use_device(0);
    size_t before = free_bytes();
    CUarray flat = NULL, solid = NULL;
    CUmipmappedArray levels = NULL;
    CHECK_CUDA(cuda.array_create(&flat, &square));
    CHECK_CUDA(cuda.array_create_3d(&solid, &cube));
    CHECK_CUDA(cuda.mipmap_create(&levels, &cube, 1000));
    CHECK(free_bytes() + (on_cpu_driver() ? 3 : 2) * GIB < before);
    CHECK_CUDA(cuda.array_destroy(flat));
    CHECK_CUDA(cuda.array_destroy(solid));
    CHECK_CUDA(cuda.mipmap_destroy(levels));
    CHECK(free_bytes() + GIB / 2 > before);
}

TEST(arrays_die_with_their_context) {
    use_device(0);
    size_t before = free_bytes();
    CUcontext context = new_context(0);
    CUarray flat = NULL;
    CUmipmappedArray levels = NULL;
    CHECK_CUDA(cuda.context_push(context));
    CHECK_CUDA(cuda.array_create(&flat, &square));
    CHECK_CUDA(cuda.mipmap_create(&levels, &cube, 1));
    CHECK_CUDA(cuda.context_destroy(context));
    CHECK(free_bytes() + GIB / 2 > before);
}

TEST(array_of_an_impossible_shape_is_refused) {
    use_device(0);
    CUarray array = NULL;
    CUDA_ARRAY3D_DESCRIPTOR shapes[] = {cube, cube, cube};
    shapes[0].NumChannels = 5;
    shapes[1].Width = 0;
    shapes[2].Flags = CUDA_ARRAY3D_CUBEMAP;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        CHECK_RESULT(cuda.array_create_3d(&array, &shapes[i]), CUDA_ERROR_INVALID_VALUE);
}
