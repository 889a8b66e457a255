/* A transport that is loaded after the first allocation can send the blocks from before, with the
 * stand-in and without it. It finds the driver's functions by their symbols, as these tests do. */
#include "stand_in/unchanged.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BYTES = 150 * MIB }; /* several pages */

static void *symbol(const char *name) {
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    CHECK(function);
    return function;
}
#define CALL(name, version) ((PFN_##name##_v##version)symbol(#name))
#define CALL_V2(name, version) ((PFN_##name##_v##version)symbol(#name "_v2"))

static void load_ucx(void) {
    CHECK(dlopen("./libucp-0123abcd.so", RTLD_NOW));
}

static CUdeviceptr new_early_block(void) {
    use_device(0);
    new_block(4 * MIB, TENURE_DEVICE, NULL);
    void *block = filled(new_block(BYTES, TENURE_DEVICE, NULL), BYTES, OLD);
    CHECK_CUDA(cuda.context_synchronize());
    return (uintptr_t)block;
}

static bool is_said_to_be_classic(CUdeviceptr block) {
    unsigned capable = 0;
    CHECK_CUDA(CALL(cuPointerGetAttribute,
                    4000)(&capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, block));
    return capable;
}

TEST(early_block_is_described_as_one_classic_allocation) {
    CUdeviceptr block = new_early_block(), last = block + BYTES - 1, start = 0;
    load_ucx();
    size_t bytes = 0;
    CHECK_CUDA(CALL_V2(cuMemGetAddressRange, 3020)(&start, &bytes, last));
    CHECK_EQUAL(start, block);
    CHECK_EQUAL(bytes, BYTES);
    CHECK(is_said_to_be_classic(last));

    uint64_t types = 0;
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES;
    CHECK_CUDA(CALL(cuPointerGetAttributes, 7000)(1, &asked, (void *[]){&types}, block));
    CHECK_EQUAL(types, CU_MEM_HANDLE_TYPE_NONE);
    CUmemGenericAllocationHandle page;
    CHECK_EQUAL(CALL(cuMemRetainAllocationHandle, 11000)(&page, (void *)block),
                CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(
        CALL(cuPointerSetAttribute, 6000)(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
}

TEST(without_a_transport_only_the_stand_in_changes_an_answer) {
    CUdeviceptr block = new_early_block();
    CHECK_EQUAL(is_said_to_be_classic(block), through_stand_in());
}

TEST(question_about_an_early_block_makes_the_next_one_classic) {
    CUdeviceptr block = new_early_block();
    load_ucx();
    CHECK(is_said_to_be_classic(block));
    CUipcMemHandle handle;
    CHECK_CUDA(cuda.slab_export(&handle, (uintptr_t)new_block(4 * MIB, TENURE_DEVICE, NULL)));
}

struct offer {
    CUdeviceptr block;
    CUipcMemHandle handle;
};

static void make_offer(void *argument) {
    struct offer *offer = argument;
    offer->block = new_early_block();
    load_ucx();
    CHECK_CUDA(CALL(cuIpcGetMemHandle, 4010)(&offer->handle, offer->block));
}

static struct process start_sender(struct offer *offer) {
    struct process sender = process_start();
    RUN_IN(sender, make_offer, offer);
    return sender;
}

static void check_answer(void *argument) {
    CHECK_FILLED((void *)((struct offer *)argument)->block, BYTES, NEW);
}

static CUdeviceptr open_offer(const struct offer *offer) {
    CUdeviceptr opened = 0;
    CHECK_CUDA(CALL_V2(cuIpcOpenMemHandle, 11000)(&opened, offer->handle,
                                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    return opened;
}

static void exchange(struct process sender, struct offer *offer) {
    CUdeviceptr opened = open_offer(offer);
    CHECK_FILLED((void *)opened, BYTES, OLD);
    filled((void *)opened, BYTES, NEW);
    CHECK_CUDA(CALL(cuIpcCloseMemHandle, 4010)(opened));
    RUN_IN(sender, check_answer, offer);
    process_finish(sender);
}

TEST(early_block_passes_whole_to_another_process) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    new_early_block();
    load_ucx();
    exchange(sender, &offer);
}

TEST(early_block_passes_to_a_process_that_loaded_its_transport_first) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    load_ucx();
    use_device(0);
    new_block(MIB, TENURE_DEVICE, NULL);
    exchange(sender, &offer);
}

static CUresult open_without_tenure(const struct offer *offer) {
    PFN_cuIpcOpenMemHandle_v11000 open = cuda.slab_import;
    if (through_stand_in())
        open = find_behind_stand_in("cuIpcOpenMemHandle_v2");
    return open(&(CUdeviceptr){0}, offer->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void offer_as_ucx(struct offer *offer) {
    CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL));
    int (*get)(CUipcMemHandle *, CUdeviceptr) =
        dlsym(dlopen("./libuct_cuda_for_tests.so", RTLD_NOW), "mock_get");
    CHECK(get && get(&offer->handle, offer->block));
}

static void offer_a_later_block(void *argument) {
    struct offer *offer = argument;
    new_early_block();
    load_ucx();
    CHECK(is_said_to_be_classic(new_plain(MIB)));
    offer->block = (uintptr_t)filled(new_block(BYTES, TENURE_DEVICE, NULL), BYTES, OLD);
    CHECK_CUDA(cuda.context_synchronize());
    offer_as_ucx(offer);
}

/* A peer's UCX takes what it finds with one handle for true of all. */
TEST(later_block_opens_only_where_an_early_one_would) {
    struct offer offer;
    struct process sender = process_start();
    RUN_IN(sender, offer_a_later_block, &offer);
    use_device(0);
    CHECK(open_without_tenure(&offer));
    new_early_block();
    load_ucx();
    exchange(sender, &offer);
}

static void offer_with_ucx_first(void *argument) {
    struct offer *offer = argument;
    load_ucx();
    use_device(0);
    offer->block = (uintptr_t)new_block(BYTES, TENURE_DEVICE, NULL);
    offer_as_ucx(offer);
}

static void offer_beside_a_late_ucx(void *argument) {
    struct offer *offer = argument;
    new_early_block();
    load_ucx();
    CHECK_CUDA(CALL(cuIpcGetMemHandle, 4010)(&offer->handle, new_plain(BYTES)));
}

static void check_opens_without_tenure(void (*make)(void *)) {
    struct offer offer;
    struct process sender = process_start();
    RUN_IN(sender, make, &offer);
    use_device(0);
    CHECK_CUDA(open_without_tenure(&offer));
    process_finish(sender);
}

TEST(programs_own_handle_stays_the_drivers_beside_a_late_ucx) {
    check_opens_without_tenure(offer_beside_a_late_ucx);
}

TEST(process_that_loaded_its_transport_first_gives_the_drivers_handles) {
    check_opens_without_tenure(offer_with_ucx_first);
}

static _Thread_local bool has_gil;

__attribute__((visibility("default"))) int PyGILState_Check(void);
int PyGILState_Check(void) {
    return has_gil;
}

static void allocate_with_the_gil(void *context) {
    CHECK_CUDA(cuda.context_set_current(context));
    has_gil = true;
    new_block(MIB, TENURE_DEVICE, NULL);
}

static int wait_for_allocation(struct dl_phdr_info *library, size_t size, void *context) {
    (void)library, (void)size;
    run_on_thread(allocate_with_the_gil, context);
    return 1;
}

TEST(hooks_come_later_if_the_first_allocation_finds_the_loader_busy) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    require_cpu_driver();
    use_device(0);
    new_block(KIB, TENURE_PINNED, NULL);
    dl_iterate_phdr(wait_for_allocation, current_context());
    new_block(BYTES, TENURE_DEVICE, NULL);
    load_ucx();
    exchange(sender, &offer);
}

static bool forbids_changes;

/* It stands in for the C library's, as a system does that keeps libraries read-only. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int mprotect(void *start, size_t bytes, int protection) {
    if (forbids_changes && protection & PROT_WRITE && dladdr(start, &(Dl_info){0}))
        return -1;
    return (int)syscall(SYS_mprotect, start, bytes, protection);
}

TEST(blocks_are_classic_where_the_drivers_symbols_cannot_be_changed) {
    if (through_stand_in())
        skip("the stand-in needs no such change");
    use_device(0);
    forbids_changes = true;
    CUipcMemHandle handle;
    CHECK_CUDA(cuda.slab_export(&handle, (uintptr_t)new_block(BYTES, TENURE_DEVICE, NULL)));
}

TEST(early_block_opens_in_a_context_that_is_not_the_primary) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    open_driver();
    CUcontext context;
    CHECK_CUDA(cuda.context_create(&context, 0, 0));
    new_block(MIB, TENURE_DEVICE, NULL);
    load_ucx();
    exchange(sender, &offer);
}

TEST(closing_its_handle_leaves_a_capture_whole) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    CUdeviceptr own = new_early_block();
    load_ucx();
    CUdeviceptr opened = open_offer(&offer);
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    CHECK_CUDA(cuda.set_bytes_async(own, NEW, MIB, stream));
    CHECK_CUDA(CALL(cuIpcCloseMemHandle, 4010)(opened));
    CUgraph graph;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    process_finish(sender);
}

TEST(early_block_passes_to_a_transport_that_was_bound_before_the_first_allocation) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    use_device(0);
    CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL));
    void *module = dlopen("./libuct_cuda_for_tests.so", RTLD_NOW);
    CHECK(module);
    CUresult (*open_handle)(CUdeviceptr *, CUipcMemHandle) = dlsym(module, "mock_open");
    CUresult (*close_handle)(CUdeviceptr) = dlsym(module, "mock_close");
    new_block(MIB, TENURE_DEVICE, NULL);
    CUdeviceptr opened = 0;
    CHECK_CUDA(open_handle(&opened, offer.handle));
    CHECK_FILLED((void *)opened, BYTES, OLD);
    CHECK_CUDA(close_handle(opened));
    process_finish(sender);
}

TEST(early_block_passes_to_a_process_without_a_transport) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    new_early_block();
    CUdeviceptr opened = open_offer(&offer);
    size_t bytes = 0;
    CHECK_CUDA(CALL_V2(cuMemGetAddressRange, 3020)(NULL, &bytes, opened));
    CHECK_EQUAL(bytes, BYTES);
    CHECK_CUDA(CALL(cuIpcCloseMemHandle, 4010)(opened));
    exchange(sender, &offer);
}

TEST(handle_that_was_open_at_a_reset_opens_again) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    new_early_block();
    load_ucx();
    uint64_t live = live_on_card();
    open_offer(&offer);
    reset_device();
    exchange(sender, &offer);
    CHECK_EQUAL(live_on_card(), live);
}

static void free_offered(void *argument) {
    CHECK_OK(tenure_free((void *)((struct offer *)argument)->block, NULL));
    for (uint64_t end = now_milliseconds() + 5000; reserved_on_card() >= BYTES;) {
        CHECK(now_milliseconds() < end);
        sleep_milliseconds(10);
        CHECK_OK(tenure_trim());
    }
}

TEST(handle_that_was_open_at_a_reset_is_given_back_by_a_trim) {
    struct offer offer;
    struct process sender = start_sender(&offer);
    new_early_block();
    load_ucx();
    open_offer(&offer);
    reset_device();
    CHECK_OK(tenure_trim());
    RUN_IN(sender, free_offered, &offer);
    process_finish(sender);
}

static CUresult ask_for_type(CUdeviceptr address) {
    return CALL(cuPointerGetAttribute, 4000)(&(unsigned){0}, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                             address);
}

TEST(drivers_block_at_the_address_of_a_dead_slab_is_known) {
    use_device(0);
    load_ucx();
    CUdeviceptr block = (uintptr_t)new_block(BYTES, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free((void *)block, NULL));
    CUdeviceptr managed = (uintptr_t)new_block(BYTES, TENURE_MANAGED, NULL);
    CHECK_OK(tenure_free((void *)managed, NULL));
    reset_device();
    for (int i = 0; i < 4; i++)
        CHECK_CUDA(ask_for_type(new_plain(BYTES) + BYTES / 2));
}

TEST(early_block_does_not_name_a_context_that_has_been_destroyed) {
    open_driver();
    CUcontext context;
    CHECK_CUDA(cuda.context_create(&context, 0, 0));
    CUdeviceptr block = (uintptr_t)new_block(MIB, TENURE_DEVICE, NULL);
    CHECK_CUDA(cuda.context_destroy(context));
    use_device(0);
    load_ucx();
    CHECK_CUDA(CALL(cuPointerGetAttribute, 4000)(&context, CU_POINTER_ATTRIBUTE_CONTEXT, block));
    CHECK(!context);
}

/* A transport registers the whole allocation that a block lies in. */
TEST(start_of_a_later_blocks_range_is_device_memory) {
    use_device(0);
    load_ucx();
    void *first = new_block(KIB, TENURE_DEVICE, NULL);
    CUdeviceptr second = (uintptr_t)new_block(KIB, TENURE_DEVICE, NULL), start = 0;
    CHECK_OK(tenure_free(first, NULL));
    size_t bytes = 0;
    CHECK_CUDA(CALL_V2(cuMemGetAddressRange, 3020)(&start, &bytes, second));
    CHECK_CUDA(ask_for_type(start));
    CHECK_CUDA(ask_for_type(start + bytes - 1));
    CHECK_CUDA(
        CALL(cuPointerSetAttribute, 6000)(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, start));
}

struct asker {
    PFN_cuPointerGetAttribute_v4000 ask;
    CUdeviceptr block;
    CUcontext context;
};

static void *ask_as_a_launcher_does(void *argument) {
    const struct asker *asker = argument;
    CHECK_CUDA(cuda.context_set_current(asker->context));
    CHECK_CUDA(asker->ask(&(CUdeviceptr){0}, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, asker->block));
    return NULL;
}

static int wait_for_asker(struct dl_phdr_info *library, size_t size, void *asker) {
    (void)library, (void)size;
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, ask_as_a_launcher_does, asker));
    CHECK(!pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 10}));
    return 1;
}

/* A visitor that is written in Python waits for the GIL, which a kernel's launcher holds. */
TEST(question_does_not_wait_for_a_thread_that_lists_the_libraries) {
    struct asker asker = {.block = new_early_block()};
    asker.context = current_context();
    asker.ask = CALL(cuPointerGetAttribute, 4000);
    dl_iterate_phdr(wait_for_asker, &asker);
}

static void *allocate_and_ask(void *barrier) {
    use_device(0);
    pthread_barrier_wait(barrier);
    CUdeviceptr block = (uintptr_t)new_block(4 * MIB, TENURE_DEVICE, NULL);
    load_ucx();
    CHECK(is_said_to_be_classic(block));
    return NULL;
}

TEST(threads_make_the_first_allocation_and_load_a_transport_at_once) {
    open_driver();
    pthread_t threads[8];
    pthread_barrier_t barrier;
    CHECK(!pthread_barrier_init(&barrier, NULL, COUNT_OF(threads)));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(!pthread_create(&threads[i], NULL, allocate_and_ask, &barrier));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(!pthread_join(threads[i], NULL));
}
