/* Pitched and plain pinned blocks, and the stream-ordered allocator with its pools. */
#include "pools.h"

TEST(pitched_rows_are_aligned_for_textures) {
    use_device(0);
    size_t base_alignment = attribute_of_device(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
    size_t row_alignment = attribute_of_device(CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT);
    CHECK(base_alignment > 0 && row_alignment > 0);
    CUdeviceptr block = 0;
    size_t pitch = 0;
    for (unsigned element = 4; element <= 16; element *= 2) {
        CHECK_CUDA(cuda.pitched_alloc(&block, &pitch, 1000, 7, element));
        CHECK(pitch >= 1000 && pitch % row_alignment == 0 && block % base_alignment == 0);
        fill_now(block, 7 * pitch, 3);
        CHECK_FILLED((void *)block, 7 * pitch, 3);
        CHECK_CUDA(cuda.memory_free(block));
    }
    CHECK_RESULT(cuda.pitched_alloc(&block, &pitch, 1000, 7, 3), CUDA_ERROR_INVALID_VALUE);
}

TEST(plain_pinned_block_has_one_address_for_host_and_device) {
    use_device(0);
    void *block = NULL;
    CUdeviceptr address = 0;
    CHECK_CUDA(cuda.host_alloc_plain(&block, KIB));
    CHECK_CUDA(cuda.host_device_pointer(&address, block, 0));
    CHECK_EQUAL(address, device_address(block));
    fill_now(address, KIB, 5);
    CHECK_EQUAL(((uint8_t *)block)[KIB - 1], 5);
    CHECK_CUDA(cuda.host_free(block));
}

TEST(queued_free_leaves_the_block_to_earlier_work) {
    use_device(0);
    CUstream stream = new_stream(), rival = new_stream();
    CUdeviceptr result = 0;
    CHECK_CUDA(cuda.memory_alloc(&result, MIB));
    CUdeviceptr block = new_ordered_block(MIB, stream);
    fill((void *)block, MIB, 1, stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.copy_async(result, block, MIB, stream));
    CHECK_CUDA(cuda.free_async(block, stream));
    fill((void *)new_ordered_block(MIB, rival), MIB, 2, rival);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)result, MIB, 1);
}

TEST(plain_free_of_an_ordered_block_does_not_wait) {
    use_device(0);
    CUstream stream = new_stream();
    CUdeviceptr block = new_ordered_block(MIB, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CHECK_CUDA(cuda.memory_free(block));
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.context_synchronize());
    /* NVIDIA's pool still counts the block as used at this point. */
    CHECK(used_bytes(default_pool()) == 0 || !(on_cpu_driver() || through_stand_in()));
}

TEST(ordered_block_outlives_its_context) {
    use_device(0);
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    CUdeviceptr block = new_ordered_block(MIB, NULL);
    fill_now(block, MIB, 4);
    CHECK_CUDA(cuda.context_destroy(context));
    CHECK_FILLED((void *)block, MIB, 4);
    CHECK_CUDA(cuda.free_async(block, NULL));
}

TEST(default_stream_needs_a_context) {
    open_driver();
    CUdeviceptr block = 0;
    CHECK_RESULT(cuda.alloc_async(&block, MIB, NULL), CUDA_ERROR_INVALID_CONTEXT);
}

TEST(counters_follow_the_blocks_and_keep_their_high_marks) {
    use_device(0);
    CUmemoryPool pool = default_pool();
    CUdeviceptr first = new_ordered_block(BLOCK, NULL), second = new_ordered_block(BLOCK, NULL);
    CHECK_EQUAL(used_bytes(pool), 2 * BLOCK);
    CHECK(reserved_bytes(pool) >= 2 * BLOCK);
    CHECK_CUDA(cuda.free_async(first, NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK_EQUAL(used_bytes(pool), BLOCK);
    CHECK_CUDA(cuda.free_async(second, NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK_EQUAL(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 2 * BLOCK);
    CHECK(pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) >= 2 * BLOCK);

    CHECK_RESULT(set_pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 1),
                 CUDA_ERROR_INVALID_VALUE);
    CHECK_RESULT(set_pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, 0),
                 CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(set_pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, 0));
    CHECK_CUDA(set_pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0));
    CHECK_EQUAL(pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 0);
    CHECK(pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH) <= reserved_bytes(pool));
}

TEST(each_kind_of_synchronize_releases_what_is_over_the_threshold) {
    use_device(0);
    CUmemoryPool pool = default_pool();
    CHECK_EQUAL(pool_figure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), 0);
    CUstream stream = new_stream();
    CUevent event = new_event();
    for (int kind = 0; kind < 3; kind++) {
        CHECK_CUDA(cuda.free_async(new_ordered_block(BLOCK, stream), stream));
        CHECK_CUDA(cuda.event_record(event, stream));
        CHECK(reserved_bytes(pool) >= BLOCK);
        CHECK_CUDA(kind == 0   ? cuda.stream_synchronize(stream)
                   : kind == 1 ? cuda.event_synchronize(event)
                               : cuda.context_synchronize());
        CHECK_EQUAL(reserved_bytes(pool), 0);
    }
}

TEST(memory_under_the_threshold_stays_until_a_trim) {
    use_device(0);
    CUmemoryPool pool = default_pool();
    keep_everything(pool);
    CHECK_EQUAL(pool_figure(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD), UINT64_MAX);
    CUdeviceptr kept = new_ordered_block(BLOCK, NULL);
    CHECK_CUDA(cuda.free_async(new_ordered_block(2 * BLOCK, NULL), NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK(reserved_bytes(pool) >= 3 * BLOCK);
    CHECK_CUDA(cuda.pool_trim(pool, 2 * BLOCK));
    CHECK(reserved_bytes(pool) >= 2 * BLOCK);
    CHECK_CUDA(cuda.pool_trim(pool, 0));
    CHECK(reserved_bytes(pool) >= BLOCK && reserved_bytes(pool) < 2 * BLOCK);
    CHECK_CUDA(cuda.free_async(kept, NULL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.pool_trim(pool, 0));
    CHECK_EQUAL(reserved_bytes(pool), 0);
}

TEST(reuse_rules_start_enabled_and_are_set_one_by_one) {
    use_device(0);
    CUmemoryPool pool = new_pool();
    const CUmemPool_attribute rules[] = {CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES,
                                         CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC,
                                         CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES};
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        int value = 0;
        CHECK_CUDA(cuda.pool_attribute(pool, rules[i], &value));
        CHECK(value);
        CHECK_CUDA(cuda.pool_set_attribute(pool, rules[i], &(int){0}));
        CHECK_CUDA(cuda.pool_attribute(pool, rules[i], &value));
        CHECK(!value);
    }
}

static CUmemoryPool current_pool(void) {
    CUmemoryPool pool = NULL;
    CHECK_CUDA(cuda.device_pool(&pool, 0));
    return pool;
}

TEST(chosen_pool_serves_until_it_is_destroyed) {
    use_device(0);
    CUmemoryPool pool = new_pool();
    CHECK(current_pool() == default_pool());
    CHECK_CUDA(cuda.device_set_pool(0, pool));
    CHECK(current_pool() == pool);
    CUdeviceptr block = new_ordered_block(MIB, NULL), other = 0;
    CHECK_CUDA(cuda.pool_alloc_async(&other, 2 * MIB, default_pool(), NULL));
    CHECK_EQUAL(used_bytes(pool), MIB);
    CHECK_EQUAL(used_bytes(default_pool()), 2 * MIB);

    CHECK_CUDA(cuda.pool_destroy(pool));
    CHECK(current_pool() == default_pool());
    fill_now(block, MIB, 6);
    CHECK_FILLED((void *)block, MIB, 6);
    CHECK_CUDA(cuda.free_async(block, NULL));
    CHECK_RESULT(cuda.pool_destroy(default_pool()), CUDA_ERROR_INVALID_VALUE);
}

TEST(pool_does_not_grow_past_its_maximum) {
    use_device(0);
    if (!find_driver_call("cuInit", 12020))
        skip("needs a 12.2 driver");
    CUmemPoolProps properties = plain_pool;
    properties.maxSize = BLOCK;
    CUmemoryPool pool = NULL;
    CUdeviceptr block = 0;
    CHECK_CUDA(cuda.pool_create(&pool, &properties));
    CHECK_CUDA(cuda.pool_alloc_async(&block, BLOCK, pool, NULL));
    CHECK_RESULT(cuda.pool_alloc_async(&block, BLOCK, pool, NULL), CUDA_ERROR_OUT_OF_MEMORY);
}

static CUmemAccess_flags access_from(CUmemoryPool pool, int device) {
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_MAX;
    CHECK_CUDA(cuda.pool_access(&flags, pool, &location));
    return flags;
}

TEST(pool_is_open_to_its_own_device) {
    use_device(0);
    CHECK_EQUAL(access_from(new_pool(), 0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

TEST(pool_can_be_opened_to_another_device) {
    require_devices(2);
    use_device(0);
    int can = 0;
    CHECK_CUDA(cuda.device_can_access_peer(&can, 1, 0));
    if (!can)
        skip("needs peers");
    CUmemoryPool pool = default_pool();
    CUdeviceptr block = new_ordered_block(MIB, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_RESULT(cuda.device_set_pool(1, pool), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQUAL(access_from(pool, 1), CU_MEM_ACCESS_FLAGS_PROT_NONE);
    CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = 1},
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK_CUDA(cuda.pool_set_access(pool, &access, 1));
    CHECK_EQUAL(access_from(pool, 1), CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    use_device(1);
    fill_now(block, MIB, 8);
    CHECK_FILLED((void *)block, MIB, 8);
}
