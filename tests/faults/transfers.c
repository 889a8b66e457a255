/* Copies by each route, and a pipeline. */
#include "faults/fixture.h"

#include <string.h>

#define STAGED (4 * MIB)
/* One more chunk than there are slots. */
enum { ROWS = 5 };

static void *target;
static const void *source;
static size_t bytes;
static CUstream stream;

static tenure_status copy(void) {
    return tenure_copy(target, source, bytes, stream);
}

static void check_arrived(void) {
    for (int device = 1; device >= 0; device--) {
        use_device(device);
        CHECK_CUDA(cuda.context_synchronize());
    }
    CHECK_EQUAL(memcmp(target, source, bytes), 0);
    free_all();
}

static void a_pinned_target(void) {
    a_device_block();
    source = block;
    target = others[0] = new_block(bytes = BLOCK, TENURE_PINNED, NULL);
    stream = second;
}

static void two_devices_and_no_context(void) {
    a_device_block();
    use_device(1);
    source = block;
    target = others[0] = new_block(bytes = BLOCK, TENURE_DEVICE, NULL);
    CHECK_CUDA(cuda.context_set_current(NULL));
}

static void a_download_under_another_device(void) {
    static char pageable[BLOCK];
    two_devices_and_no_context();
    use_device(1);
    target = pageable;
}

static void a_captured_source(void) {
    a_capture();
    source = others[0];
    target = others[1] = new_block(bytes = BLOCK, TENURE_DEVICE, second);
    stream = first;
}

/* The copy goes in two halves. The rows of allocations sweep the making of its pinned slab. */
static void a_capture_between_strangers(void) {
    use_device(1);
    target = others[1] = new_block(bytes = BLOCK, TENURE_DEVICE, NULL);
    others[2] = new_block(BLOCK, TENURE_PINNED, NULL);
    int are_peers = 1;
    CHECK(!cuda.device_can_access_peer(&are_peers, 0, 1) && !are_peers);
    a_capture();
    source = others[0];
    stream = first;
}

/* A detour that fails may leave its stream in the capture, so the repeat begins another. */
static tenure_status copy_in_a_whole_capture(void) {
    static bool is_repeat;
    if (is_repeat) {
        CUgraph graph;
        if (!cuda.stream_end_capture(first, &graph))
            CHECK_CUDA(cuda.graph_destroy(graph));
        begin_capture(first);
        fill(others[0], BLOCK, NEW, first);
    }
    is_repeat = true;
    return copy();
}

static void launch_and_check_arrived(void) {
    CUgraphExec graph = end_capture(first);
    CHECK_CUDA(cuda.graph_launch(graph, first));
    CHECK_CUDA(cuda.stream_synchronize(first));
    CHECK_CUDA(cuda.executable_destroy(graph));
    CHECK_HOLDS(target, bytes, NEW);
    free_all();
}

/* Only some bytes are set, because touching every page would be most of a try's time. */
static void a_large_pageable_source(void) {
    static char pageable[STAGED];
    a_context();
    for (size_t at = 0; at < STAGED; at += STAGED / 16)
        pageable[at] = OLD;
    source = pageable;
    target = block = new_block(bytes = STAGED, TENURE_DEVICE, NULL);
}

/* The row before it sweeps the making of the stage's slab. */
static void a_large_pageable_target(void) {
    static char pageable[STAGED];
    a_context();
    CHECK_OK(tenure_free(new_block_with(SLAB, TENURE_PINNED, TENURE_HUGE_PAGES, NULL), NULL));
    CHECK_OK(tenure_synchronize(NULL));
    source = block = new_block(bytes = STAGED, TENURE_DEVICE, NULL);
    for (size_t at = 0; at < STAGED; at += STAGED / 16)
        ((char *)block)[at] = OLD;
    target = pageable;
}

static uint8_t input[ROWS * KIB], output[ROWS * KIB];

static void arrays(void) {
    a_context();
    memset(input, OLD, sizeof input);
}

/* It ends with its first failure, so the whole of it is one call. A copy stands in for a kernel. */
static tenure_status run_pipeline(void) {
    const tenure_pipeline_array both[] = {
        {sizeof *both, input, ROWS, KIB, 1, TENURE_PIPELINE_INPUT},
        {sizeof *both, output, ROWS, KIB, 0, TENURE_PIPELINE_OUTPUT}};
    tenure_pipeline_options options = {.size = sizeof options, .chunk_rows = 1};
    tenure_pipeline *pipeline;
    tenure_status status = tenure_pipeline_create(&pipeline, both, COUNT_OF(both), &options);
    CHECK_EQUAL(!pipeline, status != TENURE_OK);
    if (status)
        return status;
    tenure_chunk chunk = {.size = sizeof chunk};
    while (!(status = tenure_pipeline_next(pipeline, &chunk)) && chunk.rows &&
           !(status = tenure_copy(chunk.arrays[1], (char *)chunk.arrays[0] + KIB, chunk.rows * KIB,
                                  chunk.stream)))
        continue;
    size_t rows;
    tenure_status ending = tenure_pipeline_finish(pipeline, &rows);
    CHECK(chunk.rows || ending == status);
    CHECK(status || rows == ROWS);
    if (rows)
        CHECK_HOLDS(output, rows * KIB, OLD);
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    return status;
}

const struct operation transfers[] = {
    OPERATION("tenure_copy", a_pinned_target, copy, check_arrived, 0),
    OPERATION("tenure_copy", two_devices_and_no_context, copy, check_arrived, TAKES_A_DETOUR),
    OPERATION("tenure_copy", a_download_under_another_device, copy, check_arrived, TAKES_A_DETOUR),
    OPERATION("tenure_copy", a_captured_source, copy, end_graph_and_free_all, 0),
    OPERATION("tenure_copy", a_capture_between_strangers, copy_in_a_whole_capture,
              launch_and_check_arrived, FREES_IN_A_CAPTURE),
    OPERATION("tenure_copy", a_large_pageable_source, copy, check_arrived, 0),
    OPERATION("tenure_copy", a_large_pageable_target, copy, check_arrived, 0),
    OPERATION("tenure_pipeline_create tenure_pipeline_next tenure_pipeline_finish "
              "tenure_pipeline_destroy",
              arrays, run_pipeline, NULL, 0),
    {0}};
