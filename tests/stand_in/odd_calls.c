/* Odd and wrong calls get the same results through the stand-in as from the driver behind it. */
#include "stand_in/unchanged.h"

#include <stdio.h>

enum { MOST_RESULTS = 1024 };

struct results {
    size_t count;
    struct {
        CUresult result;
        const char *call;
    } each[MOST_RESULTS];
};

typedef void script(const struct cuda_calls *cu, struct results *results);

static CUresult note(struct results *results, CUresult result, const char *call) {
    CHECK(results->count < MOST_RESULTS);
    results->each[results->count].result = result;
    results->each[results->count++].call = call;
    return result;
}

#define NOTE(call) note(results, cu->call, #call)

static void check_same_results(script *run) {
    static struct results expected, seen;
    use_device(0);
#define BEHIND(function, name, version, suffix) find_behind_stand_in(#name suffix),
    run(&(struct cuda_calls){CPU_CALLS(BEHIND)}, &expected);
    use_device(0);
    run(&cuda, &seen);
    size_t differences = 0;
    for (size_t i = 0; i < seen.count && seen.each[i].call == expected.each[i].call; i++) {
        if (seen.each[i].result == expected.each[i].result)
            continue;
        differences++;
        printf("call %zu, %s, gave %d and not %d\n", i, seen.each[i].call, seen.each[i].result,
               expected.each[i].result);
    }
    CHECK_EQUAL(differences, 0);
    CHECK_EQUAL(seen.count, expected.count);
    use_device(0);
    CHECK_OK(tenure_check());
    CHECK_EQUAL(live_on_card(), 0);
    cpu.clear_violations();
}

/* Each is given back at once, if it succeeds. */
static void allocate_plainly(const struct cuda_calls *cu, struct results *results,
                             CUdeviceptr *block, size_t bytes) {
    size_t pitch;
    if (!NOTE(memory_alloc(block, bytes)))
        NOTE(memory_free(*block));
    if (!NOTE(pitched_alloc(block, &pitch, bytes, 2, 4)))
        NOTE(memory_free(*block));
    if (!NOTE(managed_alloc(block, bytes, CU_MEM_ATTACH_GLOBAL)))
        NOTE(memory_free(*block));
    if (!NOTE(host_alloc((void **)block, bytes, 0)))
        NOTE(host_free((void *)*block));
    if (!NOTE(host_alloc_plain((void **)block, bytes)))
        NOTE(host_free((void *)*block));
}

static void allocate(const struct cuda_calls *cu, struct results *results, CUdeviceptr *block,
                     size_t bytes, CUmemoryPool pool) {
    allocate_plainly(cu, results, block, bytes);
    if (!NOTE(alloc_async(block, bytes, NULL)))
        NOTE(free_async(*block, NULL));
    if (!NOTE(pool_alloc_async(block, bytes, pool, NULL)))
        NOTE(free_async(*block, NULL));
}

static void allocate_oddly(const struct cuda_calls *cu, struct results *results) {
    CUdeviceptr block;
    size_t pitch;
    CUmemoryPool pool = default_pool();
    static const size_t sizes[] = {0, 1, (size_t)1 << 50, SIZE_MAX / 2, SIZE_MAX};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        allocate(cu, results, &block, sizes[i], pool);
    allocate(cu, results, NULL, KIB, pool);
    NOTE(pitched_alloc(&block, NULL, KIB, 2, 4));
    NOTE(pitched_alloc(&block, &pitch, KIB, 2, 3));
    NOTE(pitched_alloc(&block, &pitch, KIB, 0, 4));
    NOTE(pitched_alloc(&block, &pitch, KIB, SIZE_MAX, 4));
    NOTE(managed_alloc(&block, KIB, 0));
    NOTE(host_alloc((void **)&block, KIB, 1U << 20));
    NOTE(pool_alloc_async(&block, KIB, NULL, NULL));
    CHECK_CUDA(cu->context_set_current(NULL));
    allocate(cu, results, &block, KIB, pool);
}

TEST(allocations) {
    check_same_results(allocate_oddly);
}

/* A stream-ordered call on another stream is served, though the driver may refuse it then. */
static void allocate_in_captures(const struct cuda_calls *cu, struct results *results) {
    CUdeviceptr block;
    for (int mode = CU_STREAM_CAPTURE_MODE_GLOBAL; mode <= CU_STREAM_CAPTURE_MODE_RELAXED; mode++) {
        CUstream stream;
        CUgraph graph;
        CHECK_CUDA(cu->stream_create(&stream, CU_STREAM_NON_BLOCKING));
        CHECK_CUDA(cu->stream_begin_capture(stream, mode));
        allocate_plainly(cu, results, &block, KIB);
        NOTE(stream_end_capture(stream, &graph));
    }
}

TEST(allocations_beside_a_capture) {
    check_same_results(allocate_in_captures);
}

enum { PLAIN, ORDERED, MANAGED, PINNED, KINDS };

static CUdeviceptr block_of_kind(const struct cuda_calls *cu, int kind) {
    CUdeviceptr block = 0;
    CHECK_CUDA(kind == PLAIN     ? cu->memory_alloc(&block, 8 * KIB)
               : kind == ORDERED ? cu->alloc_async(&block, 8 * KIB, NULL)
               : kind == MANAGED ? cu->managed_alloc(&block, 8 * KIB, CU_MEM_ATTACH_GLOBAL)
                                 : cu->host_alloc((void **)&block, 8 * KIB, 0));
    return block;
}

static CUresult free_in_form(const struct cuda_calls *cu, struct results *results, int form,
                             CUdeviceptr address) {
    return form == 0   ? NOTE(memory_free(address))
           : form == 1 ? NOTE(free_async(address, NULL))
           : form == 2 ? NOTE(host_free((void *)address))
           : form == 3 ? NOTE(host_unregister((void *)address))
                       : NOTE(slab_close(address));
}

static void free_wrongly(const struct cuda_calls *cu, struct results *results) {
    for (int form = 0; form < 5; form++) {
        free_in_form(cu, results, form, 0);
        free_in_form(cu, results, form, (uintptr_t)&form);
        for (int kind = 0; kind < KINDS; kind++) {
            CUdeviceptr block = block_of_kind(cu, kind);
            free_in_form(cu, results, form, block + KIB);
            if (free_in_form(cu, results, form, block))
                CHECK_CUDA(free_in_form(cu, results, kind == PINNED ? 2 : 0, block));
            CHECK_CUDA(cu->context_synchronize());
            free_in_form(cu, results, form, block);
        }
    }
}

TEST(frees) {
    check_same_results(free_wrongly);
}

static void ask_about(const struct cuda_calls *cu, struct results *results, CUdeviceptr address) {
    CUdeviceptr start;
    size_t bytes;
    uint64_t answer[4];
    CUipcMemHandle handle;
    NOTE(memory_range(&start, NULL, address));
    NOTE(memory_range(NULL, &bytes, address));
    NOTE(host_flags((unsigned *)answer, (void *)address));
    NOTE(host_flags(NULL, (void *)address));
    NOTE(pointer_attribute(NULL, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address));
    for (int attribute = 0; attribute <= CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID; attribute++)
        NOTE(pointer_attribute(answer, attribute, address));
    CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_RANGE_SIZE, 0};
    NOTE(pointer_attributes(1, asked, (void *[]){answer}, address));
    NOTE(pointer_attributes(2, asked, (void *[]){answer, answer}, address));
    NOTE(pointer_set_attribute(NULL, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address));
    NOTE(pointer_set_attribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address));
    NOTE(pointer_set_attribute(&(unsigned){0}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address));
    NOTE(slab_export(NULL, address));
    NOTE(slab_export(&handle, address));
}

static void ask_oddly(const struct cuda_calls *cu, struct results *results) {
    ask_about(cu, results, 0);
    ask_about(cu, results, (uintptr_t)&results);
    for (int kind = 0; kind < KINDS; kind++) {
        CUdeviceptr block = block_of_kind(cu, kind);
        ask_about(cu, results, block);
        ask_about(cu, results, block + KIB);
        CHECK_CUDA(free_in_form(cu, results, kind == PINNED ? 2 : 0, block));
        CHECK_CUDA(cu->context_synchronize());
        ask_about(cu, results, block);
    }
}

TEST(questions) {
    check_same_results(ask_oddly);
}

static void attach_oddly(const struct cuda_calls *cu, struct results *results) {
    CUdeviceptr blocks[KINDS];
    for (int kind = 0; kind < KINDS; kind++)
        blocks[kind] = block_of_kind(cu, kind);
    CUstream stream = new_stream();
    for (int kind = 0; kind < KINDS; kind++) {
        for (unsigned flags = 0; flags <= CU_MEM_ATTACH_SINGLE; flags++) {
            NOTE(managed_attach(stream, blocks[kind], 0, flags));
            NOTE(managed_attach(NULL, blocks[kind], 8 * KIB, flags));
        }
        NOTE(managed_attach(stream, blocks[kind], KIB, CU_MEM_ATTACH_HOST));
        NOTE(managed_attach(stream, blocks[kind] + KIB, 0, CU_MEM_ATTACH_HOST));
        CHECK_CUDA(free_in_form(cu, results, kind == PINNED ? 2 : 0, blocks[kind]));
    }
}

TEST(attachments) {
    check_same_results(attach_oddly);
}

static void make_odd_arrays(const struct cuda_calls *cu, struct results *results) {
    static const CUDA_ARRAY3D_DESCRIPTOR shapes[] = {
        {64, 0, 0, CU_AD_FORMAT_HALF, 1, 0},
        {64, 64, 4, CU_AD_FORMAT_UNSIGNED_INT8, 2, 0},
        {64, 64, 0, CU_AD_FORMAT_FLOAT, 5, 0},
        {64, 64, 0, 0, 1, 0},
        {0, 0, 0, CU_AD_FORMAT_FLOAT, 1, 0},
        {(size_t)1 << 40, 1, 0, CU_AD_FORMAT_FLOAT, 1, 0},
        {64, 64, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SPARSE}};
    CUarray array;
    CUmipmappedArray mipmap;
    for (int has_context = 1; has_context >= 0; has_context--) {
        for (size_t i = 0; i <= COUNT_OF(shapes); i++) {
            const CUDA_ARRAY3D_DESCRIPTOR *shape = i < COUNT_OF(shapes) ? &shapes[i] : NULL;
            if (!NOTE(array_create_3d(&array, shape)))
                NOTE(array_destroy(array));
            if (!NOTE(mipmap_create(&mipmap, shape, 3)))
                NOTE(mipmap_destroy(mipmap));
        }
        NOTE(array_create(&array, NULL));
        NOTE(array_create_3d(NULL, shapes));
        NOTE(array_destroy(NULL));
        NOTE(mipmap_destroy(NULL));
        CHECK_CUDA(cu->context_set_current(NULL));
    }
}

TEST(arrays) {
    check_same_results(make_odd_arrays);
}

static void make_odd_pages_and_pools(const struct cuda_calls *cu, struct results *results) {
    static const CUmemLocation places[] = {{CU_MEM_LOCATION_TYPE_DEVICE, -1},
                                           {CU_MEM_LOCATION_TYPE_DEVICE, 9},
                                           {CU_MEM_LOCATION_TYPE_DEVICE, 1000},
                                           {CU_MEM_LOCATION_TYPE_INVALID, 0}};
    CUmemGenericAllocationHandle page;
    CUmemoryPool pool;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        CUmemAllocationType pinned = CU_MEM_ALLOCATION_TYPE_PINNED;
        NOTE(page_create(&page, 2 * MIB,
                         &(CUmemAllocationProp){.type = pinned, .location = places[i]}, 0));
        NOTE(pool_create(&pool, &(CUmemPoolProps){.allocType = pinned, .location = places[i]}));
        NOTE(pool_set_access(default_pool(),
                             &(CUmemAccessDesc){places[i], CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1));
    }
    CUmemAllocationProp properties = page_on(0);
    NOTE(page_create(&page, KIB, &properties, 0));
    NOTE(page_create(&page, 2 * MIB, NULL, 0));
    NOTE(page_create(NULL, 2 * MIB, &properties, 0));
    NOTE(page_release(0));
    NOTE(page_map(0, 2 * MIB, 0, 0, 0));
    NOTE(page_unmap(0, 2 * MIB));
    NOTE(page_retain(&page, NULL));
    NOTE(pool_create(&pool, NULL));
    NOTE(pool_destroy(NULL));
    NOTE(pool_destroy(default_pool()));
    NOTE(pool_trim(NULL, 0));
    NOTE(pool_attribute(NULL, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &(uint64_t){0}));
    NOTE(pool_attribute(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_CURRENT, NULL));
    NOTE(pool_set_attribute(default_pool(), CU_MEMPOOL_ATTR_USED_MEM_HIGH, &(uint64_t){1}));
    NOTE(pool_set_attribute(default_pool(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, NULL));
}

TEST(pages_and_pools) {
    check_same_results(make_odd_pages_and_pools);
}

static void use_contexts_oddly(const struct cuda_calls *cu, struct results *results) {
    CUcontext context, own = use_device(0);
    NOTE(context_create(&context, 0, 99));
    NOTE(context_create(NULL, 0, 0));
    NOTE(context_destroy(NULL));
    NOTE(primary_retain(&context, 99));
    NOTE(primary_release(99));
    NOTE(primary_release(1));
    NOTE(primary_reset(99));
    NOTE(green_destroy(NULL));
    NOTE(context_enable_peer(own, 0));
    NOTE(context_enable_peer(NULL, 0));
    NOTE(context_disable_peer(own));
    NOTE(stream_destroy(NULL));
    NOTE(stream_destroy(CU_STREAM_PER_THREAD));
    NOTE(stream_end_capture(new_stream(), &(CUgraph){0}));
    NOTE(host_register(NULL, KIB, 0));
    NOTE(host_register(&context, 0, 0));
    NOTE(copy_2d(NULL));
    NOTE(copy_3d_async(NULL, NULL));
    NOTE(memory_info(NULL, NULL));
    CHECK_CUDA(cu->context_set_current(NULL));
    NOTE(memory_info(&(size_t){0}, &(size_t){0}));
    NOTE(context_enable_peer(own, 0));
    NOTE(context_synchronize());
    NOTE(stream_synchronize(NULL));
}

TEST(contexts_and_streams) {
    check_same_results(use_contexts_oddly);
}

static void open_handles_oddly(const struct cuda_calls *cu, struct results *results) {
    CUdeviceptr block = block_of_kind(cu, PLAIN), opened;
    CUipcMemHandle own, blank = {0};
    CHECK_CUDA(cu->slab_export(&own, block));
    NOTE(slab_import(&opened, blank, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    NOTE(slab_import(&opened, own, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    NOTE(slab_import(NULL, own, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    NOTE(slab_import(&opened, own, 2));
    CHECK_CUDA(cu->context_set_current(NULL));
    NOTE(slab_import(&opened, own, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    NOTE(slab_export(&own, block));
    use_device(0);
    CHECK_CUDA(cu->memory_free(block));
}

TEST(legacy_handles) {
    check_same_results(open_handles_oddly);
}

static void use_another_devices_pool(const struct cuda_calls *cu, struct results *results) {
    CUmemoryPool pool;
    CUdeviceptr block;
    uint64_t value = 0;
    CHECK_CUDA(cu->device_default_pool(&pool, 1));
    for (int attribute = 0; attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1; attribute++)
        NOTE(pool_attribute(pool, attribute, &value));
    NOTE(pool_set_attribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &(int){1}));
    NOTE(pool_set_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &(uint64_t){0}));
    NOTE(pool_trim(pool, 0));
    for (int turn = 0; turn < 4; turn++)
        NOTE(pool_set_access(pool,
                             &(CUmemAccessDesc){{CU_MEM_LOCATION_TYPE_DEVICE, turn / 2},
                                                turn % 2 * CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                             1));
    if (!NOTE(pool_alloc_async(&block, KIB, pool, NULL)))
        NOTE(free_async(block, NULL));
    NOTE(pool_set_attribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &(int){0}));
    if (!NOTE(pool_alloc_async(&block, KIB, pool, NULL)))
        NOTE(free_async(block, NULL));
    NOTE(pool_set_attribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &(int){1}));
}

TEST(pool_of_a_device_that_has_no_context) {
    check_same_results(use_another_devices_pool);
}

static void unmap_across_a_gap(const struct cuda_calls *cu, struct results *results) {
    const size_t bytes = 2 * MIB;
    CUdeviceptr base;
    CUmemAllocationProp properties = page_on(0);
    CHECK_CUDA(cu->address_reserve(&base, 4 * bytes, 0, 0, 0));
    for (size_t offset = 0; offset < 4 * bytes; offset += 2 * bytes) {
        CUmemGenericAllocationHandle page;
        CHECK_CUDA(cu->page_create(&page, bytes, &properties, 0));
        CHECK_CUDA(cu->page_map(base + offset, bytes, 0, page, 0));
        NOTE(page_map(base + offset, bytes, 0, page, 0));
        CHECK_CUDA(cu->page_release(page));
    }
    NOTE(page_unmap(base, KIB));
    NOTE(page_unmap(base + bytes, 3 * bytes));
    NOTE(page_unmap(base, 4 * bytes));
    NOTE(page_unmap(base, bytes));
    NOTE(page_unmap(base + 2 * bytes, bytes));
    NOTE(address_free(base, 4 * bytes));
}

TEST(unmapping) {
    check_same_results(unmap_across_a_gap);
}

static void register_oddly(const struct cuda_calls *cu, struct results *results) {
    static char own[8 * KIB];
    for (int kind = 0; kind < KINDS; kind++) {
        CUdeviceptr block = block_of_kind(cu, kind);
        if (!NOTE(host_register((void *)block, KIB, 0)))
            NOTE(host_unregister((void *)block));
        CHECK_CUDA(free_in_form(cu, results, kind == PINNED ? 2 : 0, block));
    }
    NOTE(host_register(own, sizeof own, 0));
    NOTE(host_register(own, KIB, 0));
    ask_about(cu, results, (uintptr_t)own);
    NOTE(host_free(own));
    NOTE(host_unregister(own + KIB));
    NOTE(host_unregister(own));
    NOTE(host_unregister(own));
}

TEST(registrations) {
    check_same_results(register_oddly);
}

static void use_peers_oddly(const struct cuda_calls *cu, struct results *results) {
    CUcontext peer = use_device(1), own = use_device(0), sibling = new_context(0);
    for (int turn = 0; turn < 4; turn++) {
        CHECK_CUDA(cu->context_set_current(own));
        CUcontext other = turn % 2 ? sibling : peer;
        NOTE(context_disable_peer(other));
        NOTE(context_enable_peer(other, 1));
        NOTE(context_enable_peer(other, 0));
        NOTE(context_enable_peer(other, 0));
        NOTE(context_disable_peer(other));
    }
}

TEST(peers) {
    check_same_results(use_peers_oddly);
}

static void pass_on_what_is_not_served(const struct cuda_calls *cu, struct results *results) {
    CUdeviceptr block;
    size_t pitch;
    if (!NOTE(pitched_alloc(&block, &pitch, (size_t)1 << 31, 1, 16)))
        NOTE(memory_free(block));
    if (!NOTE(managed_alloc(&block, KIB, CU_MEM_ATTACH_HOST))) {
        ask_about(cu, results, block);
        NOTE(free_async(block, NULL));
        NOTE(memory_free(block));
    }
    if (!NOTE(host_alloc((void **)&block, KIB, CU_MEMHOSTALLOC_WRITECOMBINED))) {
        ask_about(cu, results, block);
        NOTE(memory_free(block));
        NOTE(host_free((void *)block));
    }
}

TEST(blocks_that_are_passed_on) {
    check_same_results(pass_on_what_is_not_served);
}
