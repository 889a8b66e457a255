/* Plain, pitched, pinned and managed allocations keep their meaning, though Tenure serves them. */
#include "stand_in/unchanged.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t attribute_at(CUdeviceptr address, CUpointer_attribute attribute) {
    uint64_t value = 0;
    CHECK_CUDA(cuda.pointer_attribute(&value, attribute, address));
    return value;
}

static bool maps_pages(void) {
    return strcmp(option_named("device_backing").value, "classic") != 0;
}

TEST(each_kind_is_served_and_counted) {
    use_device(0);
    CUdeviceptr plain = new_plain(1001), managed = new_managed(2002), pitched = 0;
    void *pinned = new_pinned(3003, 0);
    size_t pitch = 0;
    CHECK_CUDA(cuda.pitched_alloc(&pitched, &pitch, 513, 10, 4));
    CHECK_EQUAL(pitch, 1024);
    CHECK(is_served(plain) && is_served(managed) && is_served(pitched) &&
          is_served((uintptr_t)pinned));
    CHECK_EQUAL(live_on_card(), 1001 + 10 * pitch);
    CHECK_EQUAL(stats_of(TENURE_MANAGED, 0).live_bytes, 2002);
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).live_bytes, 3003);
    tenure_driver_info info = {.size = sizeof info};
    CHECK_OK(tenure_get_driver_info(&info));
    CHECK(info.intercepting);

    CHECK_CUDA(cuda.memory_free(plain));
    CHECK_CUDA(cuda.memory_free(pitched));
    CHECK_CUDA(cuda.memory_free(managed));
    CHECK_CUDA(cuda.host_free(pinned));
    check_every_kind_returned();
}

TEST(blocks_have_the_drivers_alignments) {
    use_device(0);
    for (size_t bytes = 1; bytes < 20 * MIB; bytes = 3 * bytes + 1) {
        CHECK_EQUAL(new_plain(bytes) % (bytes > MIB && maps_pages() ? 2 * MIB : 512), 0);
        CHECK_EQUAL(new_ordered(bytes, NULL) % 512, 0);
    }
}

TEST(loop_reuses_its_memory) {
    use_device(0);
    uint64_t after_one_round = 0;
    for (int round = 0; round < 20; round++) {
        CUdeviceptr blocks[] = {new_plain(5 * MIB + 1), new_plain(100), new_plain(16 * MIB),
                                new_plain(MIB)};
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            CHECK_CUDA(cuda.memory_free(blocks[i]));
        after_one_round = round ? after_one_round : reserved_on_card();
    }
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes, after_one_round);
    CHECK(after_one_round <= 32 * MIB);
}

TEST(free_waits_for_every_stream_and_context_of_the_device) {
    use_device(0);
    CUcontext other = new_context(0);
    for (int in_other = 0; in_other < (on_cpu_driver() ? 2 : 1); in_other++) {
        CUdeviceptr block = new_plain(MIB);
        void *pinned = new_pinned(KIB, 0);
        CHECK_CUDA(cuda.context_push(in_other ? other : current_context()));
        CUstream stream = new_stream();
        struct gate gate = gate_close(stream, GATE_BRIEF);
        fill(pinned, KIB, NEW, stream);
        CHECK_CUDA(cuda.context_pop(&(CUcontext){NULL}));
        CHECK_CUDA(cuda.memory_free(block));
        CHECK_HOLDS(pinned, KIB, NEW);
        CHECK(!gate_open(gate));
    }
}

/* The free does not wait for the peer, so the block must not be reused before the peer's work. */
TEST(block_that_a_peer_is_using_is_not_handed_out) {
    require_devices(2);
    CUcontext home = use_small_pool();
    CUdeviceptr block = new_plain(POOL);
    use_device(1);
    CHECK_CUDA(cuda.context_enable_peer(home, 0));
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    fill((void *)block, POOL, OLD, stream);
    use_device(0);
    CHECK_CUDA(cuda.memory_free(block));
    CUdeviceptr next = new_plain(POOL);
    CHECK_CUDA(cuda.set_bytes(next, NEW, POOL));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED((void *)next, POOL, NEW);
}

TEST(end_of_a_context_frees_its_blocks_and_no_others) {
    use_device(0);
    CUdeviceptr kept = new_plain(1000);
    CUcontext doomed = new_context(0);
    CHECK_CUDA(cuda.context_push(doomed));
    CUdeviceptr lost = new_plain(64 * MIB), ordered = new_ordered(500, NULL);
    new_pinned(MIB, 0);
    new_managed(MIB);
    fill((void *)ordered, 500, OLD, NULL);
    CHECK_CUDA(cuda.context_destroy(doomed));
    CHECK_EQUAL(live_on_card(), 1500);
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).live_bytes + stats_of(TENURE_MANAGED, 0).live_bytes, 0);
    CHECK_RESULT(cuda.memory_free(lost), CUDA_ERROR_INVALID_VALUE);
    if (maps_pages())
        CHECK_FILLED((void *)ordered, 500, OLD);
    CHECK_CUDA(cuda.memory_free(kept));
    CHECK_OK(tenure_check());
}

TEST(reset_gives_all_of_the_card_back) {
    for (int round = 0; round < 3; round++) {
        use_device(0);
        new_plain(100);
        new_plain(70 * MIB);
        new_pinned(MIB, 0);
        CHECK_CUDA(cuda.free_async(new_ordered(10 * MIB, NULL), NULL));
        CHECK_CUDA(round == 1 ? cuda.primary_reset(0) : cuda.primary_release(0));
        if (round == 1)
            CHECK_CUDA(cuda.primary_release(0));
        CHECK(!primary_is_active(0));
        CHECK_EQUAL(reserved_on_card(), 0);
        CHECK_EQUAL(stats_of(TENURE_PINNED, 0).reserved_bytes, 0);
    }
    CHECK_OK(tenure_check());
}

TEST(what_is_freed_goes_back_but_for_a_small_share) {
    use_device(0);
    CUdeviceptr blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_plain(share_kept() / 3);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_CUDA(cuda.memory_free(blocks[i]));
    CHECK(reserved_on_card() <= share_kept() + 16 * MIB);
}

TEST(questions_are_answered_for_the_block_and_not_its_page) {
    CUcontext context = use_device(0);
    CUdeviceptr first = new_plain(1000), second = new_plain(70 * MIB), start = 0;
    size_t bytes = 0;
    CHECK_CUDA(cuda.memory_range(&start, &bytes, second + 69 * MIB));
    CHECK(start == second && bytes == 70 * MIB);
    CHECK_EQUAL(attribute_at(first + 999, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR), first);
    CHECK_EQUAL(attribute_at(first, CU_POINTER_ATTRIBUTE_RANGE_SIZE), 1000);
    CHECK_EQUAL(attribute_at(second, CU_POINTER_ATTRIBUTE_CONTEXT), context);
    uint64_t id = buffer_id((void *)second);
    CHECK_EQUAL(buffer_id((void *)(second + 69 * MIB)), id);

    /* These three must agree, or a transport takes one page for the whole block. */
    CUmemGenericAllocationHandle page;
    CUipcMemHandle handle;
    CHECK_EQUAL(attribute_at(second, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE), 1);
    CHECK_RESULT(cuda.page_retain(&page, (void *)second), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuda.slab_export(&handle, second));

    CHECK_CUDA(cuda.memory_free(second));
    CHECK_EQUAL(buffer_id((void *)second), 0);
    CHECK(cuda.memory_range(&start, &bytes, second) != CUDA_SUCCESS);
    CHECK(buffer_id((void *)new_plain(70 * MIB)) != id);
}

TEST(pinned_block_keeps_its_flags_and_its_pinning) {
    use_device(0);
    char *portable = new_pinned(8 * KIB, CU_MEMHOSTALLOC_PORTABLE), *plain = new_pinned(8 * KIB, 0);
    unsigned flags = 0;
    CHECK_CUDA(cuda.host_flags(&flags, portable + 1));
    CHECK(flags & CU_MEMHOSTALLOC_PORTABLE);
    CHECK_CUDA(cuda.host_flags(&flags, plain));
    CHECK(!(flags & CU_MEMHOSTALLOC_PORTABLE));
    CHECK_RESULT(cuda.host_unregister(portable), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    CHECK(info_of(plain).pinned);
}

TEST(managed_memory_is_the_drivers_once_it_is_given_advice) {
    use_device(0);
    CUdeviceptr before = new_managed(KIB);
    CHECK_CUDA(cuda.managed_attach(new_stream(), before, 0, CU_MEM_ATTACH_SINGLE));
    CHECK_RESULT(cuda.managed_attach(new_stream(), before + 512, 0, CU_MEM_ATTACH_SINGLE),
                 CUDA_ERROR_INVALID_VALUE);
    CUdeviceptr after = new_managed(KIB);
    CHECK(is_served(before) && !is_served(after));
    CHECK_EQUAL(stats_of(TENURE_MANAGED, 0).live_bytes, 2 * KIB);
    CHECK_CUDA(cuda.memory_free(before));
    CHECK_CUDA(cuda.memory_free(after));
    check_every_kind_returned();
}

TEST(memory_info_gives_the_limit_and_counts_idle_memory_as_free) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    size_t free_bytes, total_bytes;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    CHECK(free_bytes == 256 * MIB && total_bytes == 256 * MIB);
    CUdeviceptr block = new_plain(64 * MIB);
    CHECK_EQUAL(free_bytes_now(), 192 * MIB);
    CHECK_CUDA(cuda.memory_free(block));
    CHECK_EQUAL(reserved_on_card(), 64 * MIB);
    CHECK_EQUAL(free_bytes_now(), 256 * MIB);
    new_plain(free_bytes_now());
    CHECK_RESULT(cuda.memory_alloc(&block, 1), CUDA_ERROR_OUT_OF_MEMORY);
}

/* A library reports its idle memory as reserved, and programs add that to what is free. */
TEST(tenants_idle_memory_is_not_called_free_but_can_be_had) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    CHECK_OK(
        tenure_free(new_block_of(new_tenant("library"), 192 * MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_EQUAL(free_bytes_now(), 64 * MIB);
    CHECK(is_served(new_plain(192 * MIB)));
}

TEST(limit_can_be_a_share_of_the_card) {
    use_device(0);
    size_t card, free_bytes, total_bytes;
    CUdeviceptr block;
    CHECK_CUDA(cuda.device_total_memory(&card, 0));
    CHECK_OK(tenure_set_option("device_limit", "0.5%"));
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    CHECK_EQUAL(total_bytes, card / 200);
    CHECK_RESULT(cuda.memory_alloc(&block, card / 199), CUDA_ERROR_OUT_OF_MEMORY);
    new_plain(card / 210);
    for (const char *const *bad = (const char *const[]){"101%", "100.1%", "%", "-1%", "5%%", NULL};
         *bad; bad++)
        CHECK_REFUSED(tenure_set_option("device_limit", *bad), TENURE_INVALID_OPTION, "percentage");
}

static void never_run(tenure_kind kind, int device, size_t bytes, void *argument) {
    (void)kind, (void)device, (void)bytes, (void)argument;
    FAIL("a handler ran inside a call to the driver");
}

static void note_deletion(void *block, size_t bytes, void *deleted) {
    (void)block, (void)bytes;
    *(bool *)deleted = true;
}

/* The caller may hold a lock that they need, as PyTorch's allocator does and Python's GIL. */
TEST(programs_handlers_and_deleters_do_not_run_inside_a_call) {
    use_small_pool();
    static char bytes[KIB];
    bool deleted = false;
    CUdeviceptr block = new_plain(POOL / 2);
    CHECK_OK(tenure_add_pressure_handler(never_run, NULL));
    CHECK_OK(tenure_adopt(bytes, sizeof bytes, TENURE_HOST, note_deletion, &deleted, NULL));
    CHECK_OK(tenure_free(bytes, NULL));
    CHECK_OK(tenure_set_option("deferred_count", "0"));
    CHECK_RESULT(cuda.memory_alloc(&(CUdeviceptr){0}, POOL), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.memory_free(block));
    new_page(POOL);
    CHECK(!deleted);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(deleted);
}

static void try_in_child(void *block) {
    CHECK_RESULT(cuda.memory_alloc(&(CUdeviceptr){0}, KIB), CUDA_ERROR_NOT_INITIALIZED);
    CHECK_RESULT(cuda.memory_free((uintptr_t)block), CUDA_ERROR_NOT_INITIALIZED);
}

TEST(forked_child_gets_the_drivers_own_refusals) {
    use_device(0);
    CHECK_EQUAL(run_in_child(try_in_child, (void *)new_plain(KIB)), 0);
}

TEST(green_context_leaves_its_memory_to_the_primary_one) {
    require_cpu_driver();
    if (!cuda.green_create)
        skip("needs a 12.4 driver");
    use_device(0);
    CUgreenCtx green;
    CUcontext context;
    CHECK_CUDA(cuda.green_create(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK_CUDA(cuda.context_of_green(&context, green));
    CHECK_CUDA(cuda.context_push(context));
    CUdeviceptr block = new_plain(MIB);
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.free_async(new_ordered(MIB, stream), stream));
    CHECK_CUDA(cuda.context_pop(&context));
    CHECK_CUDA(cuda.green_destroy(green));

    CHECK_EQUAL(live_on_card(), MIB);
    CHECK_CUDA(cuda.set_bytes(block, NEW, MIB));
    CHECK_CUDA(cuda.memory_free(new_plain(MIB)));
    CHECK_CUDA(cuda.memory_free(block));
    check_all_returned();
}

TEST(peer_that_tenure_has_enabled_can_be_enabled_by_the_program) {
    require_devices(2);
    CUcontext first = use_device(0), second = use_device(1);
    CHECK_CUDA(cuda.context_enable_peer(first, 0));
    CHECK_CUDA(cuda.context_disable_peer(first));
    CHECK_CUDA(cuda.context_set_current(first));
    new_plain(64 * MIB);
    CHECK_CUDA(cuda.context_set_current(second));
    CHECK_CUDA(cuda.context_enable_peer(first, 0));
    CHECK_RESULT(cuda.context_enable_peer(first, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

static void make_handle(void *handle) {
    use_device(0);
    CUdeviceptr block = new_plain(2 * MIB);
    CHECK_CUDA(cuda.set_bytes(block, OLD, 2 * MIB));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.slab_export(handle, block));
}

TEST(legacy_handle_opens_once_on_each_device) {
    if (!maps_pages())
        skip("needs mapped pages");
    struct process exporter = process_start();
    CUipcMemHandle handle;
    require_devices(2);
    RUN_IN(exporter, make_handle, &handle);
    for (int device = 0; device < 2; device++) {
        CUdeviceptr block;
        use_device(device);
        CHECK_CUDA(cuda.slab_import(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        CHECK_KERNEL_READS((void *)block, 2 * MIB, OLD);
    }
    process_finish(exporter);
}

struct lent_block {
    CUipcMemHandle handle;
    CUdeviceptr block;
};

static void lend_most_of_the_pool(void *argument) {
    struct lent_block *lent = argument;
    use_small_pool();
    lent->block = new_plain(POOL / 4 * 3);
    CHECK_CUDA(cuda.slab_export(&lent->handle, lent->block));
}

static void use_its_memory_again(void *argument) {
    CHECK_CUDA(cuda.memory_free(((struct lent_block *)argument)->block));
    new_plain(POOL / 4 * 3);
}

static CUdeviceptr open_on(int device, CUipcMemHandle handle) {
    CUdeviceptr block = 0;
    use_device(device);
    CHECK_CUDA(cuda.slab_import(&block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return block;
}

/* With a rank on each GPU, every rank would otherwise have a context on all of them. */
TEST(legacy_handle_of_a_peer_makes_no_context_there) {
    struct process exporter = process_start();
    struct lent_block lent;
    require_devices(2);
    RUN_IN(exporter, lend_most_of_the_pool, &lent);
    CUdeviceptr block = open_on(1, lent.handle);
    CHECK_CUDA(cuda.set_bytes(block, NEW, MIB));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_KERNEL_READS((void *)block, MIB, NEW);
    CHECK_FILLED((void *)block, MIB, NEW);
    CHECK_CUDA(cuda.slab_close(block));
    CHECK(!primary_is_active(0));
    process_finish(exporter);
}

TEST(closing_a_peers_legacy_handle_waits_and_gives_its_memory_back) {
    struct process exporter = process_start();
    struct lent_block lent;
    require_devices(2);
    RUN_IN(exporter, lend_most_of_the_pool, &lent);
    CUdeviceptr block = open_on(1, lent.handle);
    struct gate gate = gate_close(new_stream(), GATE_BRIEF);
    CHECK_CUDA(cuda.slab_close(block));
    CHECK(!gate_open(gate));
    RUN_IN(exporter, use_its_memory_again, &lent);
    process_finish(exporter);
}

TEST(end_of_a_context_closes_its_legacy_handles) {
    struct process exporter = process_start();
    struct lent_block lent;
    RUN_IN(exporter, lend_most_of_the_pool, &lent);
    open_on(0, lent.handle);
    reset_device();
    RUN_IN(exporter, use_its_memory_again, &lent);
    process_finish(exporter);
}

/* That would wait for the device, and hold up every launch meanwhile. */
TEST(freed_import_of_host_memory_is_not_unregistered_in_the_background) {
    struct process creator = process_start();
    struct parcel parcel = {.kind = TENURE_SHARED, .bytes = MIB, .value = OLD};
    setenv("TENURE_CONTROL", "on", 1);
    require_cpu_driver();
    RUN_IN(creator, parcel_create, &parcel);
    use_device(0);
    new_plain(MIB);
    parcel_open(&parcel);
    parcel_pin(&parcel);
    uint64_t calls = cpu.calls("cuMemHostUnregister");
    CHECK_OK(tenure_free(parcel.block, NULL));
    sleep_milliseconds(3 * GATE_BRIEF);
    CHECK_EQUAL(cpu.calls("cuMemHostUnregister"), calls);
    process_finish(creator);
}

static void use_its_memory_again_soon(void *argument) {
    CHECK_CUDA(cuda.memory_free(((struct lent_block *)argument)->block));
    CUdeviceptr block;
    for (uint64_t end = now_milliseconds() + GATE_LONG; cuda.memory_alloc(&block, POOL / 4 * 3);) {
        CHECK(now_milliseconds() < end);
        usleep(10000);
    }
}

TEST(legacy_handle_that_is_closed_beside_other_work_lets_go_when_that_ends) {
    struct process exporter = process_start();
    struct lent_block lent;
    setenv("TENURE_CONTROL", "on", 1);
    require_devices(2);
    if (!maps_pages() || !cuda.context_record_event)
        skip("with classic slabs, or before a 12.5 driver, the close needs a wait for the device");
    RUN_IN(exporter, lend_most_of_the_pool, &lent);
    use_device(0);
    CUstream busy = new_stream();
    struct gate gate = gate_close(busy, GATE_LONG);
    CHECK_CUDA(cuda.slab_close(open_on(1, lent.handle)));
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(busy));
    RUN_IN(exporter, use_its_memory_again_soon, &lent);
    process_finish(exporter);
}
