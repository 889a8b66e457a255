/* Plain copies of mapped pages between two devices, with the stand-in in between. */
#include "host/host.h"

#include <string.h>

#define BYTES (64 * KIB)

static CUdeviceptr filled_on(int device, uint8_t value) {
    require_devices(2);
    use_device(device);
    CUdeviceptr block;
    CHECK_CUDA(cuda.memory_alloc(&block, BYTES));
    CHECK_EQUAL(info_of((void *)block).state, TENURE_ADDRESS_LIVE);
    fill((void *)block, BYTES, value, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    return block;
}

/* In the order of that device's default stream. */
static void check_on(int device, CUdeviceptr block, uint8_t value) {
    static uint8_t seen[BYTES];
    use_device(device);
    CHECK_CUDA(cuda.download(seen, block, BYTES));
    CHECK_HOLDS(seen, BYTES, value);
}

static bool are_peers(void) {
    int possible = 0;
    CHECK_CUDA(cuda.device_can_access_peer(&possible, 0, 1));
    return possible;
}

static void enable_peer_if_possible(void) {
    CUcontext second = use_device(1);
    use_device(0);
    if (are_peers())
        CHECK_CUDA(cuda.context_enable_peer(second, 0));
}

enum { FORMS = 6 };

static CUresult copy_in_form(int form, CUdeviceptr target, CUdeviceptr source) {
    __typeof__(cuda.copy) per_thread =
        (__typeof__(cuda.copy))find_per_thread_call("cuMemcpy", 7000);
    __typeof__(cuda.copy_async) per_thread_async =
        (__typeof__(cuda.copy_async))find_per_thread_call("cuMemcpyAsync", 7000);
    switch (form) {
    case 0:
        return cuda.copy(target, source, BYTES);
    case 1:
        return cuda.copy_on_device(target, source, BYTES);
    case 2:
        return per_thread(target, source, BYTES);
    case 3:
        return cuda.copy_async(target, source, BYTES, NULL);
    case 4:
        return cuda.copy_on_device_async(target, source, BYTES, new_stream());
    default:
        return per_thread_async(target, source, BYTES, NULL);
    }
}

TEST(every_form_copies_both_ways_under_either_device) {
    for (int turn = 0; turn < 4 * FORMS; turn++) {
        int from = turn % 2;
        CUdeviceptr source = filled_on(from, turn + 1), target = filled_on(!from, 0);
        use_device(turn / 2 % 2);
        CHECK_CUDA(copy_in_form(turn / 4, target, source));
        CHECK_CUDA(cuda.context_synchronize());
        check_on(!from, target, turn + 1);
    }
}

TEST(host_copies_work_under_the_other_device) {
    static uint8_t host[BYTES];
    CUdeviceptr block = filled_on(1, OLD);
    use_device(0);
    CHECK_CUDA(cuda.download(host, block, BYTES));
    CHECK_HOLDS(host, BYTES, OLD);
    CHECK_CUDA(cuda.upload(block, memset(host, NEW, BYTES), BYTES));
    CHECK_CUDA(cuda.download_async(memset(host, 0, BYTES), block, BYTES, NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK_HOLDS(host, BYTES, NEW);
    CHECK_CUDA(cuda.upload_async(block, memset(host, OLD, BYTES), BYTES, NULL));
    CHECK_CUDA(cuda.copy((uintptr_t)memset(host, 0, BYTES), block, BYTES));
    CHECK_HOLDS(host, BYTES, OLD);
}

TEST(rows_and_layers_land_where_they_should) {
    enum { PITCH = 512, ROWS = 8, LEFT = 16, WIDTH = 100, TOP = 2, HEIGHT = 3, FRONT = 1 };
    static uint8_t seen[BYTES];
    for (int form = 0; form < 5; form++) {
        CUdeviceptr source = filled_on(0, NEW), target = filled_on(1, OLD);
#define SHAPE                                                                                      \
    .srcMemoryType = CU_MEMORYTYPE_UNIFIED, .srcDevice = source, .srcPitch = PITCH / 2,            \
    .dstMemoryType = CU_MEMORYTYPE_DEVICE, .dstDevice = target, .dstPitch = PITCH,                 \
    .dstXInBytes = LEFT, .dstY = TOP, .WidthInBytes = WIDTH, .Height = HEIGHT
        CUDA_MEMCPY2D rows = {SHAPE};
        CUDA_MEMCPY3D box = {SHAPE, .srcHeight = ROWS, .dstHeight = ROWS, .dstZ = FRONT,
                             .Depth = 2};
        use_device(0);
        CHECK_CUDA(form == 0   ? cuda.copy_2d(&rows)
                   : form == 1 ? cuda.copy_2d_unaligned(&rows)
                   : form == 2 ? cuda.copy_2d_async(&rows, NULL)
                   : form == 3 ? cuda.copy_3d(&box)
                               : cuda.copy_3d_async(&box, NULL));
        CHECK_CUDA(cuda.download(seen, target, BYTES));
        for (size_t i = 0; i < BYTES; i++) {
            size_t layer = i / PITCH / ROWS;
            bool inside = i % PITCH - LEFT < WIDTH && i / PITCH % ROWS - TOP < HEIGHT &&
                          (form < 3 ? layer == 0 : layer - FRONT < box.Depth);
            CHECK_EQUAL(seen[i], inside ? NEW : OLD);
        }
    }
}

TEST(rows_reach_the_host_under_the_other_device) {
    enum { PITCH = 512, WIDTH = 100, HEIGHT = 3 };
    static uint8_t seen[HEIGHT * PITCH];
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = filled_on(1, NEW),
                          .srcPitch = PITCH,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = seen,
                          .dstPitch = PITCH,
                          .WidthInBytes = WIDTH,
                          .Height = HEIGHT};
    for (int with_access = 0; with_access < 2; with_access++) {
        if (with_access)
            enable_peer_if_possible();
        use_device(0);
        memset(seen, OLD, sizeof seen);
        CHECK_CUDA(cuda.copy_2d(&rows));
        for (size_t i = 0; i < sizeof seen; i++)
            CHECK_EQUAL(seen[i], i % PITCH < WIDTH ? NEW : OLD);
    }
}

TEST(empty_copies_between_devices_change_nothing) {
    CUdeviceptr target = filled_on(1, OLD), source = filled_on(0, NEW);
    CHECK_CUDA(cuda.copy(target, source, 0));
    for (size_t flat = 0; flat < 3; flat++) {
        CUDA_MEMCPY3D box = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                             .srcDevice = source,
                             .srcPitch = KIB,
                             .srcHeight = 1,
                             .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                             .dstDevice = target,
                             .dstPitch = KIB,
                             .dstHeight = 1,
                             .WidthInBytes = flat != 0,
                             .Height = flat != 1,
                             .Depth = flat != 2};
        CHECK_CUDA(cuda.copy_3d(&box));
    }
    check_on(1, target, OLD);
}

TEST(copy_between_devices_waits_if_either_context_asks_for_that) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    if (!cuda.context_set_flags)
        skip("needs CUDA 12.1");
    for (int asking = 0; asking < 2; asking++) {
        for (int device = 1; device >= 0; device--) {
            use_device(device);
            CHECK_CUDA(cuda.context_set_flags(device == asking ? CU_CTX_SYNC_MEMOPS : 0));
        }
        struct gate gate = gate_close(NULL, GATE_BRIEF);
        CHECK_CUDA(cuda.copy(target, source, BYTES));
        CHECK(!gate_open(gate));
    }
    check_on(1, target, NEW);
}

TEST(copy_that_names_no_stream_is_in_order_with_both_devices) {
    for (int with_access = 0; with_access < 2; with_access++) {
        CUdeviceptr near = filled_on(0, 0), far = filled_on(1, 0);
        if (with_access)
            enable_peer_if_possible();
        use_device(1);
        gate_close(NULL, GATE_BRIEF);
        fill((void *)far, BYTES, OLD, NULL);
        use_device(0);
        CHECK_CUDA(cuda.copy(near, far, BYTES));
        check_on(0, near, OLD);

        gate_close(NULL, GATE_BRIEF);
        fill((void *)near, BYTES, NEW, NULL);
        CHECK_CUDA(cuda.copy(far, near, BYTES));
        check_on(1, far, NEW);
    }
}

TEST(free_waits_for_a_copy_that_the_other_device_has_queued) {
    CUdeviceptr first = filled_on(1, 0), source = filled_on(0, OLD);
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.copy_async(first, source, BYTES, stream));
    use_device(1);
    CHECK_CUDA(cuda.memory_free(first));
    CUdeviceptr second = filled_on(1, NEW);
    CHECK_EQUAL(second, first);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    check_on(1, second, NEW);
}

/* A CUmemcpySrcAccessOrder, whose attributes and boxes older headers lack too. */
enum { IN_STREAM_ORDER = 1, DURING_THE_CALL };

static void *batch_call(const char *name) {
    void *call = find_driver_call(name, 13000);
    if (!call)
        skip("needs CUDA 13.0");
    return call;
}

static CUresult try_batch(CUdeviceptr *targets, CUdeviceptr *sources, size_t count, int order,
                          CUstream stream) {
    CUresult (*copy_batch)(void *, void *, size_t *, size_t, void *, size_t *, size_t, CUstream) =
        batch_call("cuMemcpyBatchAsync");
    size_t sizes[] = {BYTES, BYTES, BYTES};
    return copy_batch(targets, sources, sizes, count, (int[6]){order}, &(size_t){0}, 1, stream);
}

static void queue_batch(CUdeviceptr *targets, CUdeviceptr *sources, size_t count, int order,
                        CUstream stream) {
    CHECK_CUDA(try_batch(targets, sources, count, order, stream));
}

static void copy_in_batch(CUdeviceptr target, CUdeviceptr source, CUstream stream) {
    queue_batch(&target, &source, 1, IN_STREAM_ORDER, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

TEST(copy_is_batched_with_no_current_context) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.context_set_current(NULL));
    copy_in_batch(target, source, stream);
    check_on(1, target, NEW);
}

TEST(batch_of_near_and_far_copies_keeps_its_place_in_the_stream) {
    CUdeviceptr targets[] = {filled_on(0, 0), filled_on(1, 0), filled_on(0, 0)};
    CUdeviceptr far = filled_on(1, NEW), near = filled_on(0, 0);
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    fill((void *)near, BYTES, OLD, stream);
    queue_batch(targets, (CUdeviceptr[]){near, near, far}, 3, IN_STREAM_ORDER, stream);
    fill((void *)near, BYTES, 0, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    check_on(0, targets[0], OLD);
    check_on(1, targets[1], OLD);
    check_on(0, targets[2], NEW);
}

static void *new_pinned(uint8_t value) {
    void *pinned;
    CHECK_CUDA(cuda.host_alloc(&pinned, BYTES, CU_MEMHOSTALLOC_PORTABLE));
    return memset(pinned, value, BYTES);
}

TEST(batch_that_is_taken_apart_reads_fleeting_sources_at_once_and_waits_for_no_work) {
    CUdeviceptr targets[] = {filled_on(1, 0), filled_on(1, 0), filled_on(0, 0)};
    if (are_peers())
        skip("the driver gets the batch whole");
    CUdeviceptr near = filled_on(0, NEW);
    void *pinned = new_pinned(NEW);
    CUstream stream = new_stream(), other = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    queue_batch(targets, (CUdeviceptr[]){(uintptr_t)pinned, near, near}, 3, DURING_THE_CALL,
                stream);
    memset(pinned, OLD, BYTES);
    fill((void *)near, BYTES, OLD, other);
    CHECK_CUDA(cuda.stream_synchronize(other));
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    for (int i = 0; i < 3; i++)
        check_on(i < 2, targets[i], NEW);
}

TEST(fleeting_source_is_read_with_no_wait_whatever_the_pinned_limit) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    if (are_peers())
        skip("the driver gets the batch whole");
    CHECK_OK(tenure_set_option("pinned_limit", "0"));
    CUstream stream = new_stream(), other = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    queue_batch(&target, &source, 1, DURING_THE_CALL, stream);
    fill((void *)source, BYTES, OLD, other);
    CHECK_CUDA(cuda.stream_synchronize(other));
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    check_on(1, target, NEW);
}

static void let_nothing_be_pinned(void) {
    require_cpu_driver();
    CHECK_CUDA(cpu.fail("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, true));
}

TEST(fleeting_source_is_refused_with_no_wait_when_the_host_can_pin_nothing) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    if (are_peers())
        skip("the driver gets the batch whole");
    let_nothing_be_pinned();
    CUstream stream = new_stream();
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_RESULT(try_batch(&target, &source, 1, DURING_THE_CALL, stream), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    check_on(1, target, 0);
}

static void write_new(void *bytes) {
    memset(bytes, NEW, BYTES);
}

TEST(each_copy_of_a_batch_reads_pageable_memory_when_its_attributes_say) {
    static uint8_t early[BYTES], late[BYTES];
    CUdeviceptr targets[] = {filled_on(1, 0), filled_on(1, 0), filled_on(1, 0)};
    if (are_peers())
        skip("the driver gets the batch whole");
    CUresult (*copy_batch)(void *, void *, size_t *, size_t, void *, size_t *, size_t, CUstream) =
        batch_call("cuMemcpyBatchAsync");
    use_device(0);
    CUstream stream = new_stream();
    struct gate gate = gate_close(stream, GATE_BRIEF);
    CHECK_CUDA(cuda.launch_host_function(stream, write_new, late));
    void *sources[] = {memset(early, OLD, BYTES), early, late};
    int attributes[][6] = {{DURING_THE_CALL}, {IN_STREAM_ORDER}};
    CHECK_CUDA(copy_batch(targets, sources, (size_t[]){BYTES, BYTES, BYTES}, 3, attributes,
                          (size_t[]){0, 2}, 2, stream));
    memset(early, 0, BYTES);
    gate_open(gate);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    for (int i = 0; i < 3; i++)
        check_on(1, targets[i], i < 2 ? OLD : NEW);
}

TEST(batched_boxes_land_where_they_should) {
    enum { POINTER = 1, PITCH = 512, ROWS = 8, WIDTH = 100, HEIGHT = 3, DEPTH = 2 };
    static uint8_t bytes[BYTES];
    CUdeviceptr far = filled_on(1, OLD), back = filled_on(0, 0), packed = filled_on(0, 0);
    for (size_t i = 0; i < BYTES; i++)
        bytes[i] = (uint8_t)(i % 251);
    CHECK_CUDA(cuda.upload(packed, bytes, BYTES));
    CHECK_CUDA(cuda.context_synchronize());

    CUresult (*copy_boxes)(size_t, void *, unsigned long long, CUstream) =
        batch_call("cuMemcpy3DBatchAsync");
    uint64_t there[] = {POINTER, packed, 0, 0,     0,      POINTER, far,
                        PITCH,   ROWS,   0, WIDTH, HEIGHT, DEPTH,   IN_STREAM_ORDER};
    uint64_t again[] = {POINTER, far, PITCH, ROWS,  0,      POINTER, back,
                        0,       0,   0,     WIDTH, HEIGHT, DEPTH,   IN_STREAM_ORDER};
    CUstream stream = new_stream();
    CHECK_CUDA(copy_boxes(1, there, 0, stream));
    CHECK_CUDA(copy_boxes(1, again, 0, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));

    CHECK_CUDA(cuda.download(bytes, far, BYTES));
    for (size_t i = 0; i < BYTES; i++) {
        size_t x = i % PITCH, y = i / PITCH % ROWS, z = i / PITCH / ROWS;
        bool inside = x < WIDTH && y < HEIGHT && z < DEPTH;
        CHECK_EQUAL(bytes[i], inside ? ((z * HEIGHT + y) * WIDTH + x) % 251 : OLD);
    }
    CHECK_CUDA(cuda.download(bytes, back, BYTES));
    for (size_t i = 0; i < BYTES; i++)
        CHECK_EQUAL(bytes[i], i < (size_t)WIDTH * HEIGHT * DEPTH ? i % 251 : 0);
}

/* Frees would wait for the peer's work from then on. */
TEST(batch_within_a_device_opens_it_to_no_peer) {
    filled_on(1, 0);
    CUdeviceptr target = filled_on(0, 0), source = filled_on(0, NEW);
    copy_in_batch(target, source, new_stream());
    use_device(1);
    CUresult (*copy_plainly)(CUdeviceptr, CUdeviceptr, size_t, CUstream) =
        find_behind_stand_in("cuMemcpyAsync");
    CHECK(!on_cpu_driver() || copy_plainly(target, source, BYTES, new_stream()) != CUDA_SUCCESS);
}

/* ---- Captures ------------------------------------------------------------------------------- */

static void launch_and_wait(CUgraphExec graph, CUstream stream) {
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
}

TEST(copy_between_any_two_devices_is_captured_under_either) {
    for (int turn = 0; turn < 8; turn++) {
        int to = turn % 2, from = turn / 2 % 2;
        CUdeviceptr target = filled_on(to, 0), source = filled_on(from, 0);
        use_device(turn / 4);
        CUstream stream = new_stream();
        CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK_CUDA(cuda.copy_async(target, source, BYTES, stream));
        CUgraphExec graph = end_capture(stream);
        check_on(to, target, 0);
        for (uint8_t value = 1; value < 3; value++) {
            use_device(from);
            fill((void *)source, BYTES, value, NULL);
            CHECK_CUDA(cuda.context_synchronize());
            launch_and_wait(graph, stream);
            check_on(to, target, value);
        }
    }
}

TEST(captured_copies_of_rows_and_of_the_host_follow_each_other) {
    enum { PITCH = 512, LEFT = 16, WIDTH = 100, TOP = 2, HEIGHT = 3 };
    CUdeviceptr far = filled_on(1, 0), near = filled_on(0, OLD);
    uint8_t *host = new_pinned(0);
    for (size_t i = 0; i < BYTES; i++)
        host[i] = (uint8_t)(i % 251);
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = far,
                          .srcPitch = PITCH / 2,
                          .srcXInBytes = 1,
                          .srcY = 1,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = near,
                          .dstPitch = PITCH,
                          .dstXInBytes = LEFT,
                          .dstY = TOP,
                          .WidthInBytes = WIDTH,
                          .Height = HEIGHT};
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_CUDA(cuda.upload_async(far, host, BYTES, stream));
    CHECK_CUDA(cuda.copy_2d_async(&rows, stream));
    CHECK_CUDA(cuda.download_async(host, near, BYTES, stream));
    launch_and_wait(end_capture(stream), stream);
    for (size_t i = 0; i < BYTES; i++) {
        size_t x = i % PITCH - LEFT, y = i / PITCH - TOP;
        CHECK_EQUAL(host[i], x < WIDTH && y < HEIGHT ? ((y + 1) * PITCH / 2 + x + 1) % 251 : OLD);
    }
}

/* PyTorch names both devices for pages, where it makes a plain copy of its own allocator's. */
TEST(peer_call_and_batch_are_captured) {
    CUdeviceptr first = filled_on(1, 0), second = filled_on(1, 0), source = filled_on(0, NEW);
    if (are_peers())
        skip("the driver gets the batch whole");
    CUcontext far = use_device(1), near = use_device(0);
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_CUDA(cuda.copy_peer_async(first, far, source, near, BYTES, stream));
    queue_batch(&second, &source, 1, IN_STREAM_ORDER, stream);
    launch_and_wait(end_capture(stream), stream);
    check_on(1, first, NEW);
    check_on(1, second, NEW);
}

TEST(graph_holds_the_pinned_memory_of_its_copy_until_it_ends) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    if (are_peers())
        skip("the copy is direct");
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_CUDA(cuda.copy_async(target, source, BYTES, stream));
    CUgraphExec graph = end_capture(stream);
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    void *later = new_filled_block(BYTES, TENURE_PINNED, 0, OLD);
    launch_and_wait(graph, stream);
    CHECK_HOLDS(later, BYTES, OLD);
    CHECK_OK(tenure_free(later, NULL));
    CHECK_CUDA(cuda.executable_destroy(graph));
    CHECK_CUDA(cuda.memory_free(target));
    CHECK_CUDA(cuda.memory_free(source));
    check_every_kind_returned();
}

TEST(captured_copy_may_pass_the_pinned_limit_but_leaves_the_program_no_more) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    if (are_peers())
        skip("the copy is direct");
    CHECK_OK(tenure_set_option("pinned_limit", "2MiB"));
    new_block(2 * MIB, TENURE_PINNED, NULL);
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_CUDA(cuda.copy_async(target, source, BYTES, stream));
    CUgraphExec graph = end_capture(stream);
    launch_and_wait(graph, stream);
    check_on(1, target, NEW);
    CHECK_CUDA(cuda.executable_destroy(graph));
    void *more;
    CHECK_STATUS(tenure_alloc(&more, BYTES, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
}

TEST(captured_copy_with_no_room_for_pinned_memory_leaves_the_capture_whole) {
    CUdeviceptr target = filled_on(1, 0), source = filled_on(0, NEW);
    if (are_peers())
        skip("the copy is direct");
    let_nothing_be_pinned();
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_RESULT(cuda.copy_async(target, source, BYTES, stream), CUDA_ERROR_OUT_OF_MEMORY);
    launch_and_wait(end_capture(stream), stream);
    check_on(1, target, 0);
}
