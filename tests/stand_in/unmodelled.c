/* The hooks on calls that the CPU driver lacks. The tests call them as the stand-in does, and give
 * them a function of their own in the driver's place. */
#include "stand_in/core_hooks.h"
#include "stand_in/spill_job.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BYTES (64 * KIB)

static CUdeviceptr filled_on(int device, uint8_t value) {
    use_device(device);
    CUdeviceptr block = (CUdeviceptr)filled((void *)new_plain(BYTES), BYTES, value);
    CHECK_CUDA(cuda.context_synchronize());
    return block;
}

/* ---- Nodes ---------------------------------------------------------------------------------- */

/* NOLINTBEGIN(misc-unused-parameters): these have the driver's signatures */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"

static CUcontext context_given;

static CUresult see(CUcontext context) {
    context_given = context;
    return CUDA_SUCCESS;
}

static CUresult change_node(CUgraphNode node, CUgraphNodeParams *given) {
    return see(given->type == CU_GRAPH_NODE_TYPE_MEMSET ? given->memset.ctx
                                                        : given->memcpy.copyCtx);
}

static CUresult add_node(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                         CUgraphNodeParams *given) {
    if (given->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return change_node(NULL, given);
    given->alloc.dptr = 1;
    return CUDA_SUCCESS;
}

static CUresult add_node_with_edges(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                    const CUgraphEdgeData *edges, size_t count,
                                    CUgraphNodeParams *given) {
    return add_node(node, graph, after, count, given);
}

static CUresult add_allocation(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                               size_t count, CUDA_MEM_ALLOC_NODE_PARAMS *given) {
    given->dptr = 1;
    return CUDA_SUCCESS;
}

static CUresult update_node(CUgraphExec graph, CUgraphNode node, CUgraphNodeParams *given) {
    return change_node(node, given);
}

static CUresult add_set(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        const CUDA_MEMSET_NODE_PARAMS *set, CUcontext context) {
    return see(context);
}

static CUresult update_set(CUgraphExec graph, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *set,
                           CUcontext context) {
    return see(context);
}

static CUresult add_copy(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                         const CUDA_MEMCPY3D *box, CUcontext context) {
    return see(context);
}

static CUresult update_copy(CUgraphExec graph, CUgraphNode node, const CUDA_MEMCPY3D *box,
                            CUcontext context) {
    return see(context);
}

static CUresult begin(CUstream stream) {
    capture_in_mode_call *call = find_behind_stand_in("cuStreamBeginCapture_v2");
    return call(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
}

static CUresult begin_to_graph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                               const CUgraphEdgeData *edges, size_t count,
                               CUstreamCaptureMode mode) {
    return begin(stream);
}

static CUresult begin_again(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,
                            void *callback, void *data) {
    return begin(stream);
}

static CUresult pass_on WORDS {
    return CUDA_ERROR_NOT_READY;
}

#pragma GCC diagnostic pop
/* NOLINTEND(misc-unused-parameters) */

#define PASSED_ON CUDA_ERROR_NOT_READY

enum { NODE_FORMS = 6 };

/* The context that the driver is given for the node, by one of the calls that take one. */
static CUcontext context_in_form(int form, CUgraphNodeParams *node) {
    CUgraphNodeParams before;
    memcpy(&before, node, sizeof before);
    bool sets = node->type == CU_GRAPH_NODE_TYPE_MEMSET;
    CUDA_MEMSET_NODE_PARAMS set = {.dst = node->memset.dst};
    const CUDA_MEMCPY3D *box = &node->memcpy.copyParams;
    CUcontext named = sets ? node->memset.ctx : node->memcpy.copyCtx;
    context_given = (CUcontext)&context_given;
    CHECK_CUDA(form == 0   ? hooks()->add_node(add_node, NULL, NULL, NULL, 0, node)
               : form == 1 ? hooks()->add_node_with_edges(add_node_with_edges, NULL, NULL, NULL,
                                                          NULL, 0, node)
               : form == 2 ? hooks()->change_node(change_node, NULL, node)
               : form == 3 ? hooks()->update_node(update_node, NULL, NULL, node)
               : form == 4 ? (sets ? hooks()->add_set(add_set, NULL, NULL, NULL, 0, &set, named)
                                   : hooks()->add_copy(add_copy, NULL, NULL, NULL, 0, box, named))
               : sets      ? hooks()->update_set(update_set, NULL, NULL, &set, named)
                           : hooks()->update_copy(update_copy, NULL, NULL, box, named));
    CHECK(sets ? before.memset.ctx == node->memset.ctx
               : before.memcpy.copyCtx == node->memcpy.copyCtx);
    return context_given;
}

static CUgraphNodeParams copy_node(CUdeviceptr target, CUdeviceptr source, CUcontext context) {
    CUgraphNodeParams node = {.type = CU_GRAPH_NODE_TYPE_MEMCPY};
    node.memcpy.copyCtx = context;
    node.memcpy.copyParams =
        (CUDA_MEMCPY3D){.srcMemoryType = source ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_ARRAY,
                        .srcDevice = source,
                        .dstMemoryType = target ? CU_MEMORYTYPE_UNIFIED : CU_MEMORYTYPE_ARRAY,
                        .dstDevice = target};
    return node;
}

static void check_context_for(CUdeviceptr address, CUcontext named, CUcontext expected) {
    CUgraphNodeParams nodes[] = {{.type = CU_GRAPH_NODE_TYPE_MEMSET},
                                 copy_node(address, 0, named),
                                 copy_node(0, address, named)};
    nodes[0].memset = (CUDA_MEMSET_NODE_PARAMS_v2){.dst = address, .ctx = named};
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        for (int form = 0; form < NODE_FORMS; form++)
            CHECK(context_in_form(form, &nodes[i]) == expected);
}

TEST(node_that_names_no_context_gets_its_blocks) {
    CUcontext primary = use_device(0), own = new_context(0);
    CUdeviceptr first = new_plain(BYTES);
    CHECK_CUDA(cuda.context_set_current(own));
    CUdeviceptr second = new_plain(BYTES);
    check_context_for(first + KIB, NULL, primary);
    check_context_for(second, NULL, own);
    check_context_for(first, own, own);
}

TEST(node_on_other_memory_is_left_to_the_driver) {
    use_device(0);
    char pageable[8];
    check_context_for((uintptr_t)pageable, NULL, NULL);
    check_context_for((uintptr_t)new_pinned(BYTES, 0), NULL, NULL);
}

TEST(node_on_a_block_that_has_outlived_its_context_gets_a_living_one) {
    CUcontext primary = use_device(0), own = new_context(0);
    new_plain(BYTES);
    CHECK_CUDA(cuda.context_set_current(own));
    CUdeviceptr block = new_ordered(BYTES, NULL);
    CHECK_CUDA(cuda.context_destroy(own));
    use_device(0);
    check_context_for(block, NULL, primary);
}

static void check_allocation_nodes_meet_the_limit(void) {
    for (int turn = 0; turn < 6; turn++) {
        bool fits = turn % 2;
        CUgraphNodeParams node = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
        CUDA_MEM_ALLOC_NODE_PARAMS alone = {
            .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                          .location.type = CU_MEM_LOCATION_TYPE_DEVICE},
            .bytesize = fits ? 64 * MIB : 512 * MIB};
        node.alloc = (CUDA_MEM_ALLOC_NODE_PARAMS_v2){.poolProps = alone.poolProps,
                                                     .bytesize = alone.bytesize};
        CHECK_RESULT(
            turn < 2   ? hooks()->add_node(add_node, NULL, NULL, NULL, 0, &node)
            : turn < 4 ? hooks()->add_node_with_edges(add_node_with_edges, NULL, NULL, NULL, NULL,
                                                      0, &node)
                       : hooks()->graph_add_allocation(add_allocation, NULL, NULL, NULL, 0, &alone),
            fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
        CHECK_EQUAL(node.alloc.dptr + alone.dptr, fits);
    }
}

TEST(allocation_node_must_fit_the_limit_in_each_form) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "256MiB"));
    check_allocation_nodes_meet_the_limit();
}

TEST(allocation_node_counts_on_the_room_that_spilling_will_make) {
    CHECK(!setenv("TENURE_SPILL", "on", 1) && !setenv("TENURE_DEVICE_LIMIT", "256MiB", 1));
    use_device(0);
    new_plain(256 * MIB);
    begin_capture(new_stream()); /* so that no page can move now, as within the gate */
    check_allocation_nodes_meet_the_limit();
}

/* ---- Copies between devices ----------------------------------------------------------------- */

static any_call *drivers_call = pass_on;

#define WORK(kind, ...) hooks()->work(kind, drivers_call, (const uintptr_t[16]){__VA_ARGS__})

static bool driver_can_copy(CUdeviceptr target, CUdeviceptr source) {
    copy_async_call *copy = find_behind_stand_in("cuMemcpyAsync");
    return copy(target, source, BYTES, new_stream()) == CUDA_SUCCESS;
}

/* Device 0 is current, and cannot reach the block until the action has run. */
static void check_opens(void (*action)(CUdeviceptr near, CUdeviceptr far)) {
    CUdeviceptr far = filled_on(1, 0), near = filled_on(0, 0);
    CHECK(!driver_can_copy(far, near));
    action(near, far);
    CHECK(driver_can_copy(far, near));
}

static void add_a_copy(CUdeviceptr near, CUdeviceptr far) {
    CUgraphNodeParams node = copy_node(far, near, NULL);
    CHECK(context_in_form(0, &node) == use_device(0));
}

static void change_a_copy(CUdeviceptr near, CUdeviceptr far) {
    CUgraphNodeParams node = copy_node(far, near, NULL);
    CHECK_RESULT(WORK(WORK_NODE, 0, (uintptr_t)&node.memcpy.copyParams), PASSED_ON);
}

static void copy_from_an_array(CUdeviceptr near, CUdeviceptr far) {
    (void)near;
    CHECK_RESULT(WORK(WORK_FROM_ARRAY, far, 0, 0, BYTES), PASSED_ON);
}

static void copy_to_an_array(CUdeviceptr near, CUdeviceptr far) {
    (void)near;
    CHECK_RESULT(WORK(WORK_TO_ARRAY, 0, 0, far, BYTES), PASSED_ON);
}

TEST(copy_node_opens_a_peers_pages) {
    check_opens(add_a_copy);
}

TEST(changed_copy_node_opens_a_peers_pages) {
    check_opens(change_a_copy);
}

TEST(copy_from_an_array_opens_a_peers_pages) {
    check_opens(copy_from_an_array);
}

TEST(copy_to_an_array_opens_a_peers_pages) {
    check_opens(copy_to_an_array);
}

static void keep_pages_between_strangers(void) {
    setenv("TENURE_CPU_PEER_GROUP", "1", 1);
    setenv("TENURE_DEVICE_BACKING", "mapped", 1);
}

TEST(copy_node_runs_on_the_device_of_its_pages_if_its_own_is_no_peer) {
    keep_pages_between_strangers();
    CUdeviceptr far = filled_on(1, 0), near = filled_on(0, 0);
    CUcontext holder = use_device(1), named = use_device(0);
    CUdeviceptr host = (uintptr_t)new_pinned(BYTES, 0);
    CUgraphNodeParams nodes[] = {copy_node(far, host, named), copy_node(host, far, named),
                                 copy_node(far + KIB, far, named), copy_node(far, near, named)};
    for (size_t i = 0; i < COUNT_OF(nodes); i++)
        for (int form = 0; form < NODE_FORMS; form++)
            CHECK(context_in_form(form, &nodes[i]) == (i < 3 ? holder : named));
}

enum { NO_ORDER, IN_STREAM_ORDER, DURING_THE_CALL };
enum { POINTER = 1, ARRAY };

static CUarray new_array_of_floats(size_t width, size_t height) {
    CUarray array;
    CHECK_CUDA(
        cuda.array_create(&array, &(CUDA_ARRAY_DESCRIPTOR){width, height, CU_AD_FORMAT_FLOAT, 1}));
    return array;
}

TEST(array_of_one_dimension_is_copied_to_and_from_a_gpu_that_is_no_peer) {
    keep_pages_between_strangers();
    CUdeviceptr target = filled_on(1, 0), source = filled_on(1, NEW), other = filled_on(1, OLD);
    use_device(0);
    uintptr_t array = (uintptr_t)new_array_of_floats(BYTES / sizeof(float), 0);
    CHECK_CUDA(WORK(WORK_TO_ARRAY, array, 0, other, BYTES));
    CHECK_CUDA(WORK(WORK_TO_ARRAY, array, 2 * KIB, source, KIB));
    CHECK_CUDA(WORK(WORK_FROM_ARRAY, target, array, KIB, 2 * KIB));
    use_device(1);
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK_FILLED((void *)target, KIB, OLD);
    CHECK_FILLED((void *)(target + KIB), KIB, NEW);
    CHECK_FILLED((void *)(target + 2 * KIB), KIB, 0);
}

/* Widths, offsets and the lengths of rows count the array's elements. */
TEST(array_is_copied_in_a_batch_to_and_from_a_gpu_that_is_no_peer) {
    enum { SIDE = 16, ROW = SIDE * sizeof(float), LEFT = 3, TOP = 2, WIDTH = 5, HEIGHT = 4 };
    keep_pages_between_strangers();
    uint8_t bytes[SIDE * ROW];
    for (unsigned order = IN_STREAM_ORDER; order <= DURING_THE_CALL; order++) {
        CUdeviceptr target = filled_on(1, OLD), source = filled_on(1, 0);
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)(i % 251);
        CHECK_CUDA(cuda.upload(source, bytes, sizeof bytes));
        use_device(0);
        uintptr_t array = (uintptr_t)new_array_of_floats(SIDE, SIDE);
        CUstream stream = new_stream();
        uint64_t boxes[][14] = {
            {POINTER, source, 0, 0, 0, ARRAY, array, 0, 0, 0, SIDE, SIDE, 1, order},
            {ARRAY, array, LEFT, TOP, 0, POINTER, target, SIDE, 0, 0, WIDTH, HEIGHT, 1, order}};
        for (size_t i = 0; i < COUNT_OF(boxes); i++) {
            CHECK_CUDA(WORK(WORK_BOXES, 1, (uintptr_t)boxes[i], 0, (uintptr_t)stream));
            CHECK_CUDA(cuda.stream_synchronize(stream));
        }
        CHECK_CUDA(cuda.download(bytes, target, sizeof bytes));
        for (size_t i = 0; i < sizeof bytes; i++) {
            bool inside = i % ROW < WIDTH * sizeof(float) && i / ROW < HEIGHT;
            CHECK_EQUAL(bytes[i],
                        inside ? (i + (size_t)TOP * ROW + LEFT * sizeof(float)) % 251 : OLD);
        }
    }
}

struct batch {
    CUdeviceptr target, source;
    unsigned order, source_type;
    CUstream stream;
    size_t failed, start;
    uintptr_t flags;
};

/* The parameters are in the order that cuda.h gives each call's. */
static CUresult copy_batch(unsigned work, struct batch *batch) {
    size_t bytes = BYTES;
    unsigned attributes[6] = {batch->order};
    uint64_t box[] = {
        batch->source_type, batch->source, 0, 0, 0, POINTER, batch->target, 0, 0, 0, BYTES, 1, 1,
        batch->order};
    uintptr_t stream = (uintptr_t)batch->stream, failed = (uintptr_t)&batch->failed;
#define RUNS                                                                                       \
    (uintptr_t) & batch->target, (uintptr_t)&batch->source, (uintptr_t)&bytes, 1,                  \
        (uintptr_t)attributes, (uintptr_t)&batch->start, 1
    switch (work & ~(unsigned)WORK_PER_THREAD) {
    case WORK_RUN:
        return WORK(work, batch->target, batch->source, BYTES, (uintptr_t)attributes, stream);
    case WORK_RUNS:
        return WORK(work, RUNS, stream);
    case WORK_RUNS_V1:
        return WORK(work, RUNS, failed, stream);
    case WORK_BOX:
        return WORK(work, (uintptr_t)box, batch->flags, stream);
    case WORK_BOXES:
        return WORK(work, 1, (uintptr_t)box, batch->flags, stream);
    default:
        return WORK(work, 1, (uintptr_t)box, failed, batch->flags, stream);
    }
}

static struct batch batch_between_strangers(uint8_t value) {
    keep_pages_between_strangers();
    struct batch batch = {filled_on(1, 0), 0, IN_STREAM_ORDER, POINTER, NULL, 7, 0, 0};
    batch.source = filled_on(0, value);
    batch.stream = new_stream();
    return batch;
}

TEST(batch_in_every_form_reaches_a_gpu_that_is_no_peer) {
    for (unsigned turn = 0; turn < 2 * (WORK_BOXES_V1 - WORK_RUN + 1); turn++) {
        struct batch batch = batch_between_strangers(turn + 1);
        if (turn % 2)
            batch.stream = NULL;
        CHECK_CUDA(copy_batch((WORK_RUN + turn / 2) | (turn % 2 ? WORK_PER_THREAD : 0), &batch));
        CHECK_CUDA(cuda.stream_synchronize(turn % 2 ? CU_STREAM_PER_THREAD : batch.stream));
        use_device(1);
        CHECK_FILLED((void *)batch.target, BYTES, turn + 1);
    }
}

static unsigned form_given;
static struct batch batch_given;

/* Checks the one copy that it is given, as the call of that form would read it. */
static CUresult take_one_copy WORDS {
    (void)j, (void)k, (void)l, (void)m, (void)n, (void)o, (void)p;
    const uintptr_t words[] = {a, b, c, d, e, f, g, h, i};
    static const int stream_at[] = {4, 7, 8, 2, 3, 4};
    CUstream stream = (CUstream)words[stream_at[form_given - WORK_RUN]];
    if (form_given == WORK_RUN)
        CHECK(a == batch_given.target && b == batch_given.source && c == BYTES &&
              *(unsigned *)d == batch_given.order);
    else if (form_given < WORK_BOX)
        CHECK(*(CUdeviceptr *)a == batch_given.target && *(CUdeviceptr *)b == batch_given.source &&
              *(size_t *)c == BYTES && d == 1 && *(unsigned *)e == batch_given.order &&
              !*(size_t *)f && g == 1);
    else
        CHECK(((uint64_t *)(form_given == WORK_BOX ? a : b))[1] == batch_given.source &&
              (form_given == WORK_BOX || a == 1));
    CUcontext context;
    CHECK_CUDA(cuda.stream_context(stream, &context));
    return see(context);
}

TEST(batched_upload_is_made_by_the_same_call_on_the_pages_own_device) {
    batch_given = batch_between_strangers(NEW);
    batch_given.source = (uintptr_t)new_pinned(BYTES, 0);
    drivers_call = take_one_copy;
    for (form_given = WORK_RUN; form_given <= WORK_BOXES_V1; form_given++) {
        context_given = NULL;
        CHECK_CUDA(copy_batch(form_given, &batch_given));
        CHECK(context_given == use_device(1));
        use_device(0);
    }
}

TEST(batch_that_the_driver_would_refuse_is_left_to_it) {
    struct batch good = batch_between_strangers(NEW), bad;
    for (unsigned work = WORK_RUN; work <= WORK_BOXES_V1; work++) {
        bad = good, bad.order = NO_ORDER;
        CHECK_RESULT(copy_batch(work, &bad), PASSED_ON);
        bad = good, bad.stream = NULL;
        if (work != WORK_RUN && work != WORK_BOX)
            CHECK_RESULT(copy_batch(work, &bad), PASSED_ON);
        bad = good, bad.start = bad.flags = 1;
        if (work != WORK_RUN)
            CHECK_RESULT(copy_batch(work, &bad), PASSED_ON);
        CHECK_RESULT(WORK(work, 0), PASSED_ON);
    }
    bad = good, bad.source_type = ARRAY + 1;
    CHECK_RESULT(copy_batch(WORK_BOXES, &bad), PASSED_ON);
    begin_capture(good.stream);
    good.order = DURING_THE_CALL;
    CHECK_RESULT(copy_batch(WORK_RUNS, &good), PASSED_ON);
    end_capture(good.stream);
    use_device(1);
    CHECK_FILLED((void *)good.target, BYTES, 0);
}

TEST(batch_of_cuda_12_says_which_copy_failed) {
    struct batch batch = batch_between_strangers(NEW);
    CHECK_CUDA(copy_batch(WORK_RUNS_V1, &batch));
    CHECK_EQUAL(batch.failed, SIZE_MAX);
    CHECK_CUDA(cpu.fail("cuMemcpyPeerAsync", 1, CUDA_ERROR_INVALID_VALUE, false));
    CHECK_RESULT(copy_batch(WORK_RUNS_V1, &batch), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQUAL(batch.failed, 0);
}

/* ---- Captures ------------------------------------------------------------------------------- */

TEST(capture_is_seen_however_it_begins) {
    use_device(0);
    for (int form = 0; form < 3; form++) {
        CUstream stream = new_stream();
        CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        CHECK_CUDA(
            form == 0 ? hooks()->capture(begin, stream)
            : form == 1
                ? hooks()->capture_to_graph(begin_to_graph, stream, NULL, NULL, NULL, 0, mode)
                : hooks()->capture_again(begin_again, stream, mode, NULL, NULL, NULL));
        CHECK_STATUS(tenure_synchronize(TENURE_STREAM_UNKNOWN), TENURE_CAPTURING);
        CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
        CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    }
}

/* ---- Launches ------------------------------------------------------------------------------- */

static void launch_in_each_form(void *unused) {
    (void)unused;
    static const struct tenure_cpu_kernel kernel = {.parameter_count = 1};
    use_device(0);
    CUdeviceptr block = new_plain(64 * MIB);
    size_t bytes = sizeof block;
    void *arguments[] = {&block};
    void *packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &block, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes,
                      CU_LAUNCH_PARAM_END};
    CUlaunchConfig grid = {.gridDimX = 1, .gridDimY = 1, .gridDimZ = 1};
    uintptr_t function = (uintptr_t)&kernel, configured = (uintptr_t)&grid;
    CHECK_RESULT(WORK(WORK_LAUNCH_CONFIGURED, configured, function, (uintptr_t)arguments),
                 PASSED_ON);
    CHECK_RESULT(
        WORK(WORK_LAUNCH_CONFIGURED | WORK_PER_THREAD, configured, function, 0, (uintptr_t)packed),
        PASSED_ON);
    /* This call has no parameter after the arguments, so that word may be anything. */
    CHECK_RESULT(
        WORK(WORK_LAUNCH_COOPERATIVE, function, 1, 1, 1, 1, 1, 1, 0, 0, (uintptr_t)arguments, 1),
        PASSED_ON);
    CHECK_RESULT(WORK(WORK_LAUNCH_COOPERATIVE, function, 1, 1, 1, 1, 1, 1, 0, 0, 0, 1), PASSED_ON);
    CHECK_RESULT(WORK(WORK_LAUNCH_CONFIGURED, 0, function, (uintptr_t)arguments), PASSED_ON);
}

TEST(spill_log_has_the_block_of_a_launch_in_each_form) {
    char folder[] = "/tmp/tenure-test-XXXXXX", path[64], line[128];
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/log", folder);
    ask_for_spilling("learn");
    CHECK(!setenv("TENURE_DEVICE_LIMIT", "48MiB", 1) && !setenv("TENURE_SPILL_LOG", path, 1));
    struct process job = process_start();
    RUN_IN(job, launch_in_each_form, &job);
    process_finish(job);
    FILE *log = fopen(path, "r");
    CHECK(log);
    size_t named = 0, launches = 0;
    while (fgets(line, sizeof line, log)) {
        named += strncmp(line, "named ", strlen("named ")) == 0 && strstr(line, " 4000000 ");
        launches += strncmp(line, "launch ", strlen("launch ")) == 0;
    }
    CHECK(!fclose(log) && !unlink(path) && !rmdir(folder));
    CHECK_EQUAL(named, 3);
    CHECK_EQUAL(launches, 3);
}
