/* A pause gives the card back, and a resume restores every byte at its address. */
#include "heap/launch.h"
#include "host/kernel_files.h"
#include "stand_in/unchanged.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define LARGE (96 * MIB)

static tenure_pause_info pause_now(void) {
    tenure_pause_info info = {.size = sizeof info};
    CHECK_OK(tenure_pause(&info));
    return info;
}

static void *new_filled(size_t bytes, uint8_t value) {
    return filled((void *)new_plain(bytes), bytes, value);
}

TEST(card_is_given_back_and_bytes_return) {
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    void *small = new_filled(KIB, 1), *large = new_filled(LARGE, 2);
    void *tensor = filled(new_block_of(tenant, 10 * MIB, TENURE_DEVICE, NULL), 10 * MIB, 3);
    CHECK_OK(tenure_free(new_block_of(tenant, 2 * LARGE, TENURE_DEVICE, NULL), NULL));
    for (int round = 0; round < 2; round++) {
        size_t before = free_on_card();
        tenure_pause_info info = pause_now();
        CHECK_EQUAL(info.saved_bytes, 2 * MIB + LARGE + 10 * MIB);
        CHECK_EQUAL(info.staying_bytes + info.discarded_bytes, 0);
        CHECK(!on_cpu_driver() || free_on_card() >= before + info.saved_bytes);
        CHECK_EQUAL(pause_now().saved_bytes, info.saved_bytes);
        CHECK_OK(tenure_check());
        CHECK_OK(tenure_resume());
        CHECK_OK(tenure_resume());
        CHECK_FILLED(small, KIB, 1);
        CHECK_FILLED(large, LARGE, 2);
        CHECK_FILLED(tensor, 10 * MIB, 3);
    }
}

TEST(every_device_is_covered_and_peers_keep_their_access) {
    CUcontext second = use_device(1);
    void *far = new_filled(4 * MIB, 1);
    CUcontext first = use_device(0);
    void *near = new_filled(2 * MIB, 2);
    enable_peers(first, second);
    CHECK_EQUAL(pause_now().saved_bytes, 6 * MIB);
    CHECK_OK(tenure_resume());
    CHECK_FILLED(near, 2 * MIB, 2);
    fill(far, MIB, 3, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(far, MIB, 3);
    CHECK_FILLED((char *)far + MIB, 3 * MIB, 1);
}

TEST(stitched_block_and_graph_stay_valid) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "6MiB"));
    void *pages[3];
    for (size_t i = 0; i < COUNT_OF(pages); i++)
        pages[i] = filled(new_block(2 * MIB, TENURE_DEVICE, NULL), 2 * MIB, 1);
    CHECK_OK(tenure_free(pages[0], NULL));
    CHECK_OK(tenure_free(pages[2], NULL));
    char *joined = filled(new_block(4 * MIB, TENURE_DEVICE, NULL), 4 * MIB, 2);
    CHECK(joined + 4 * MIB <= (char *)pages[0] || joined >= (char *)pages[2] + 2 * MIB);
    CUstream stream = new_stream();
    begin_capture(stream);
    fill(joined + MIB, 2 * MIB, 3, stream);
    CUgraphExec graph = end_capture(stream);

    CHECK_EQUAL(pause_now().saved_bytes, 6 * MIB);
    CHECK_CUDA(cuda.graph_launch(graph, stream)); /* which resumes */
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(joined, MIB, 2);
    CHECK_FILLED(joined + MIB, 2 * MIB, 3);
    CHECK_FILLED(joined + 3 * MIB, MIB, 2);
    CHECK_FILLED(pages[1], 2 * MIB, 1);

    pause_now();
    CHECK_OK(tenure_free(joined, NULL));
    CHECK_OK(tenure_free(pages[1], NULL));
    check_all_returned();
    CHECK_OK(tenure_resume());
}

TEST(in_kernel_heap_stays_valid) {
    tenure_heap heap = use_heap(8 * MIB);
    struct job job = new_job(heap, 64, 16, 4 * KIB);
    run(job, ALLOCATE);
    CHECK(pause_now().saved_bytes >= 8 * MIB);
    CHECK_OK(tenure_resume());
    check_on_host(job, 0);
    run(job, VERIFY | FREE);
    check_heap_is_empty(heap);
}

static void *block_of_threads;
static atomic_int steps_done;

static void *write_by_driver(void *unused) {
    use_device(0);
    fill(block_of_threads, MIB, NEW, NULL);
    steps_done++;
    return unused;
}

static void *copy_by_tenure(void *unused) {
    static const uint8_t value = NEW;
    use_device(0);
    CHECK_OK(tenure_copy((char *)block_of_threads + MIB, &value, 1, NULL));
    steps_done++;
    return unused;
}

static void *grow_the_pool(void *unused) {
    use_device(0);
    CHECK_CUDA(cuda.memory_free(new_plain(LARGE)));
    steps_done++;
    return unused;
}

static void *make_own_page(void *unused) {
    CHECK_CUDA(cuda.page_release(new_page(2 * MIB)));
    steps_done++;
    return unused;
}

static void *ask_about_it(void *unused) {
    use_device(0);
    CUmemorytype type = 0;
    CHECK_CUDA(cuda.pointer_attribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                      device_address(block_of_threads)));
    CHECK_EQUAL(type, CU_MEMORYTYPE_DEVICE);
    steps_done++;
    return unused;
}

TEST(calls_wait_for_room_and_then_resume) {
    void *(*const steps[])(void *) = {write_by_driver, copy_by_tenure, grow_the_pool, make_own_page,
                                      ask_about_it};
    pthread_t threads[COUNT_OF(steps)];
    use_card_of("1GiB");
    block_of_threads = new_filled(2 * MIB, OLD);
    pause_now();
    CUmemGenericAllocationHandle neighbour = take_as_neighbour(GIB);
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, steps[i], NULL), 0);
    sleep_milliseconds(GATE_BRIEF);
    CHECK_EQUAL(steps_done, 0);
    give_back_as_neighbour(neighbour);
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(block_of_threads, MIB + 1, NEW);
    CHECK_FILLED((char *)block_of_threads + MIB + 1, MIB - 1, OLD);
}

/* As the destructor of a static object does, which runs after the driver's exit handler. */
TEST(call_after_the_driver_has_shut_down_gets_its_error) {
    use_card_of("1GiB");
    void *block = new_filled(2 * MIB, OLD);
    pause_now();
    CHECK_CUDA(cpu.fail(NULL, 1, CUDA_ERROR_DEINITIALIZED, true));
    alarm(GATE_LONG / 1000);
    CHECK_RESULT(cuda.primary_retain(&(CUcontext){0}, 0), CUDA_ERROR_DEINITIALIZED);
    CHECK_RESULT(cuda.download(&(char){0}, device_address(block), 1), CUDA_ERROR_DEINITIALIZED);
}

TEST(work_under_way_ends_before_the_pages_go) {
    use_device(0);
    void *block = new_filled(2 * MIB, OLD);
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.context_synchronize());
    gate_close(stream, GATE_BRIEF);
    fill(block, 2 * MIB, NEW, stream);
    pause_now();
    CHECK_OK(tenure_resume());
    CHECK_FILLED(block, 2 * MIB, NEW);
}

static void *pause_elsewhere(void *unused) {
    pause_now();
    steps_done++;
    CHECK_OK(tenure_resume());
    return unused;
}

static pthread_t begin_pause_elsewhere(void) {
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, pause_elsewhere, NULL), 0);
    sleep_milliseconds(GATE_BRIEF);
    CHECK_EQUAL(steps_done, 0);
    return thread;
}

TEST(kernel_that_waits_for_a_held_call_gets_it) {
    use_device(0);
    void *block = new_filled(2 * MIB, OLD);
    CHECK_CUDA(cuda.context_synchronize());
    CUstream other = new_stream();
    struct gate kernel = gate_close(new_stream(), GATE_LONG);
    pthread_t thread = begin_pause_elsewhere();
    fill(block, 2 * MIB, NEW, other);
    sleep_milliseconds(GATE_BRIEF);
    CHECK_EQUAL(steps_done, 0);
    CHECK(gate_open(kernel));
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    CHECK_FILLED(block, 2 * MIB, NEW);
}

TEST(capture_is_waited_for_and_stays_whole) {
    use_device(0);
    void *block = new_filled(2 * MIB, OLD);
    CUstream stream = new_stream();
    begin_capture(stream);
    pthread_t thread = begin_pause_elsewhere();
    fill(block, 2 * MIB, NEW, stream);
    CUgraphExec graph = end_capture(stream);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_FILLED(block, 2 * MIB, NEW);
}

static pthread_t pauser;

static void let_a_pause_try(void *unused) {
    (void)unused;
    pauser = begin_pause_elsewhere();
}

TEST(call_that_is_inside_the_gate_is_waited_for) {
    require_cpu_driver();
    use_device(0);
    void *block = new_filled(2 * MIB, OLD);
    CHECK_CUDA(cpu.pause("cuMemsetD8Async", 1, TENURE_CPU_BEFORE, let_a_pause_try, NULL));
    fill(block, 2 * MIB, NEW, NULL);
    CHECK_EQUAL(pthread_join(pauser, NULL), 0);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(block, 2 * MIB, NEW);
}

TEST(resume_without_room_leaves_it_paused_and_whole) {
    use_card_of("64MiB");
    void *block = new_filled(40 * MIB, OLD);
    pause_now();
    CHECK_EQUAL(free_bytes_now(), 24 * MIB);
    CUmemGenericAllocationHandle neighbour = take_as_neighbour(32 * MIB);
    for (int round = 0; round < 2; round++)
        CHECK_REFUSED(tenure_resume(), TENURE_OUT_OF_MEMORY, "40.0 MiB is needed on device 0");
    give_back_as_neighbour(neighbour);

    /* The room goes between the question and the last page. */
    CHECK_CUDA(cpu.fail("cuMemCreate", 3, CUDA_ERROR_OUT_OF_MEMORY, true));
    CHECK_STATUS(tenure_resume(), TENURE_OUT_OF_MEMORY);
    cpu.stop_failing();
    CHECK_EQUAL(free_on_card(), 64 * MIB);
    CHECK_OK(tenure_resume());
    CHECK_FILLED(block, 40 * MIB, OLD);
}

TEST(pause_without_host_memory_changes_nothing) {
    use_card_of("4GiB");
    void *block = new_filled(LARGE, OLD);
    show_file("/proc", "meminfo", "MemAvailable: 65536 kB\n");
    CHECK_REFUSED(tenure_pause(NULL), TENURE_OUT_OF_MEMORY, "only 64.0 MiB is available");
    CHECK_EQUAL(free_on_card(), 4 * GIB - LARGE);
    block_of_threads = block;
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, ask_about_it, NULL), 0);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    CHECK_FILLED(block, LARGE, OLD);
}

TEST(pause_needs_no_pinned_memory) {
    use_card_of("4GiB");
    void *block = new_filled(LARGE, OLD);
    CHECK_CUDA(cpu.fail("cuMemHostRegister", 1, CUDA_ERROR_OUT_OF_MEMORY, true));
    CHECK_EQUAL(pause_now().saved_bytes, LARGE);
    CHECK_OK(tenure_resume());
    cpu.stop_failing();
    CHECK_FILLED(block, LARGE, OLD);
}

TEST(bytes_outlive_a_context_that_ends_during_the_pause) {
    use_device(0);
    void *block = filled(new_block(LARGE, TENURE_DEVICE, NULL), LARGE, OLD);
    new_filled(LARGE, NEW);
    pause_now();
    reset_device();
    CHECK_OK(tenure_resume());
    CHECK_FILLED(block, LARGE, OLD);
    CHECK_OK(tenure_free(block, NULL));
    check_all_returned();
}

TEST(discardable_block_stays_so_while_thousands_come_and_go) {
    enum { ROUNDS = 4, BLOCKS = 1500 };
    static void *blocks[BLOCKS];
    use_device(0);
    CHECK_OK(tenure_discardable_begin());
    new_filled(LARGE, 1);
    for (size_t round = 1; round <= ROUNDS; round++) {
        for (size_t i = 0; i < BLOCKS; i++)
            blocks[i] = new_block(round * KIB, TENURE_DEVICE, NULL);
        for (size_t i = 0; i < BLOCKS; i++)
            CHECK_OK(tenure_free(blocks[i], NULL));
    }
    CHECK_OK(tenure_discardable_end());
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = filled(new_block(ROUNDS * KIB, TENURE_DEVICE, NULL), ROUNDS * KIB, 2);

    CHECK_EQUAL(pause_now().discarded_bytes, LARGE);
    CHECK_OK(tenure_resume());
    for (size_t i = 0; i < BLOCKS; i++)
        CHECK_FILLED(blocks[i], ROUNDS * KIB, 2);
}

TEST(discardable_blocks_are_not_saved) {
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    CHECK_STATUS(tenure_discardable_end(), TENURE_INVALID_ARGUMENT);
    char *before = new_filled(3 * MIB, 1);
    CHECK_OK(tenure_discardable_begin());
    CHECK_OK(tenure_discardable_begin());
    CHECK_OK(tenure_discardable_end());
    char *plain = new_filled(LARGE, 2);
    char *tensor = filled(new_block_of(tenant, LARGE, TENURE_DEVICE, NULL), LARGE, 3);
    void *gone = new_block_of(tenant, LARGE, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(gone, NULL));
    CHECK_OK(tenure_discardable_end());
    char *heir = filled(new_block_of(tenant, LARGE, TENURE_DEVICE, NULL), LARGE, 4);
    CHECK(heir == gone);

    tenure_pause_info info = pause_now();
    CHECK_EQUAL(info.discarded_bytes, 2 * LARGE);
    CHECK_EQUAL(info.saved_bytes, 4 * MIB + LARGE);
    CHECK_OK(tenure_resume());
    CHECK_FILLED(before, 3 * MIB, 1);
    CHECK_FILLED(plain, LARGE, 0);
    CHECK_FILLED(tensor, LARGE, 0);
    CHECK_FILLED(heir, LARGE, 4);
}

TEST(memory_that_cannot_move_stays_and_is_reported) {
    use_device(0);
    void *moved = new_filled(4 * MIB, 1), *registered = new_filled(2 * MIB, 2);
    void *exported = new_filled(6 * MIB, 3), *imported;
    void *classic = new_block_with(8 * MIB, TENURE_DEVICE, TENURE_CLASSIC, NULL);
    char token[TENURE_TOKEN_BYTES];
    CHECK_OK(tenure_export(token, exported, 6 * MIB));
    CHECK_OK(tenure_import(&imported, NULL, token, NULL));
    CHECK_CUDA(cuda.pointer_set_attribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                          device_address(registered)));
    tenure_pause_info info = pause_now();
    CHECK_EQUAL(info.saved_bytes, 4 * MIB);
    CHECK_EQUAL(info.staying_bytes, (2 + 6 + 8) * MIB);
    CHECK_OK(tenure_resume());
    fill(exported, 6 * MIB, NEW, NULL);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED(imported, 6 * MIB, NEW);
    CHECK_FILLED(moved, 4 * MIB, 1);
    CHECK_OK(tenure_free(classic, NULL));
}

TEST(old_driver_is_refused_with_the_cause) {
    CHECK_EQUAL(setenv("TENURE_CPU_VERSION", "12040", 1), 0);
    require_cpu_driver();
    use_device(0);
    CHECK_REFUSED(tenure_pause(NULL), TENURE_UNSUPPORTED, "CUDA 12.5");
}
