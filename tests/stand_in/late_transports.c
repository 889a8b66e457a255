/* A transport that is loaded after the first allocation can send the blocks from before, with the
 * stand-in and without it. It finds the driver's functions by their symbols, as these tests do. */
#include "stand_in/unchanged.h"

#include <dlfcn.h>
#include <stdlib.h>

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
    struct process sender = process_start();
    struct offer offer;
    RUN_IN(sender, make_offer, &offer);
    new_early_block();
    load_ucx();
    exchange(sender, &offer);
}

TEST(early_block_passes_to_a_process_that_loaded_its_transport_first) {
    struct process sender = process_start();
    struct offer offer;
    RUN_IN(sender, make_offer, &offer);
    load_ucx();
    use_device(0);
    new_block(MIB, TENURE_DEVICE, NULL);
    exchange(sender, &offer);
}

TEST(early_block_opens_in_a_context_that_is_not_the_primary) {
    struct process sender = process_start();
    struct offer offer;
    RUN_IN(sender, make_offer, &offer);
    open_driver();
    CUcontext context;
    CHECK_CUDA(cuda.context_create(&context, 0, 0));
    new_block(MIB, TENURE_DEVICE, NULL);
    load_ucx();
    exchange(sender, &offer);
}

TEST(closing_its_handle_leaves_a_capture_whole) {
    struct process sender = process_start();
    struct offer offer;
    RUN_IN(sender, make_offer, &offer);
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
