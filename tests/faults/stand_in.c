/* The driver's calls, as the stand-in takes them. Their callers get a result, and no message. */
#include "faults/fixture.h"
#include "stand_in/unchanged.h"

static CUdeviceptr address;
static CUmemGenericAllocationHandle page;
static CUcontext doomed;
static CUgraph graph;

static tenure_status status_for(CUresult result) {
    return !result                              ? TENURE_OK
           : result == CUDA_ERROR_OUT_OF_MEMORY ? TENURE_OUT_OF_MEMORY
                                                : TENURE_DRIVER_ERROR;
}

static void a_limit(void) {
    a_context();
    CHECK_OK(tenure_set_option("device_limit", "8MiB"));
}

static void a_plain_block(void) {
    a_limit();
    address = new_plain(POOL);
}

static void an_ordered_block(void) {
    a_limit();
    address = new_ordered(POOL, first);
}

static tenure_status allocate_plain(void) {
    return status_for(cuda.memory_alloc(&address, BLOCK));
}

static tenure_status allocate_ordered(void) {
    return status_for(cuda.alloc_async(&address, BLOCK, first));
}

static tenure_status allocate_pinned(void) {
    return status_for(cuda.host_alloc(&block, BLOCK, 0));
}

static tenure_status free_plain(void) {
    return status_for(cuda.memory_free(address));
}

static tenure_status free_ordered(void) {
    return status_for(cuda.free_async(address, first));
}

static void use_and_free(void) {
    fill((void *)address, BLOCK, NEW, first);
    CHECK_CUDA(cuda.stream_synchronize(first));
    CHECK_FILLED((void *)address, BLOCK, NEW);
    CHECK_OK(free_plain());
    CHECK_CUDA(cuda.context_synchronize());
}

static void use_and_free_pinned(void) {
    CHECK_KERNEL_READS(block, 1, *(uint8_t *)block = NEW);
    CHECK_CUDA(cuda.host_free(block));
}

static void a_freed_block(void) {
    an_ordered_block();
    CHECK_OK(free_ordered());
}

static tenure_status destroy_stream(void) {
    return status_for(cuda.stream_destroy(first));
}

static tenure_status create_page(void) {
    CUmemAllocationProp properties = page_on(0);
    return status_for(cuda.page_create(&page, POOL, &properties, 0));
}

static void an_idle_pool(void) {
    a_plain_block();
    CHECK_OK(free_plain());
}

static void release_page(void) {
    CHECK_CUDA(cuda.page_release(page));
}

static tenure_status begin_capturing(void) {
    return status_for(cuda.stream_begin_capture(first, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static void end_capturing(void) {
    CHECK_CUDA(cuda.stream_end_capture(first, &graph));
    CHECK_CUDA(cuda.graph_destroy(graph));
    CHECK(is_served(address = new_plain(BLOCK)));
    CHECK_OK(free_plain());
}

static void a_context_with_a_block(void) {
    a_limit();
    CHECK_CUDA(cuda.context_push(doomed = new_context(0)));
    new_plain(BLOCK);
    CHECK_CUDA(cuda.context_pop(&doomed));
}

static tenure_status destroy_context(void) {
    return status_for(cuda.context_destroy(doomed));
}

static tenure_status adopt(void) {
    return tenure_adopt((void *)address, BLOCK, TENURE_DEVICE, NULL, NULL, NULL);
}

static void end_adoption_and_free(void) {
    CHECK_OK(tenure_free((void *)address, NULL));
    CHECK_OK(free_plain());
}

#define DRIVER_CALL(set_up, call, clean_up)                                                        \
    OPERATION("tenure_attach_stand_in", set_up, call, clean_up, IS_THE_DRIVERS)

const struct operation stand_in[] = {
    DRIVER_CALL(a_limit, allocate_plain, use_and_free),
    DRIVER_CALL(a_limit, allocate_ordered, use_and_free),
    DRIVER_CALL(a_limit, allocate_pinned, use_and_free_pinned),
    DRIVER_CALL(a_plain_block, free_plain, NULL),
    DRIVER_CALL(an_ordered_block, free_ordered, NULL),
    DRIVER_CALL(a_freed_block, destroy_stream, NULL),
    DRIVER_CALL(a_freed_block, begin_capturing, end_capturing),
    DRIVER_CALL(an_idle_pool, create_page, release_page),
    DRIVER_CALL(a_context_with_a_block, destroy_context, NULL),
    OPERATION("tenure_adopt", a_plain_block, adopt, end_adoption_and_free, 0),
    {0}};
