/* What the driver's own calls order, and what they do not wait for.
 *
 * A gate stands for a kernel that waits for the work which the program launches next, as a
 * collective does. Waiting for it would be a deadlock. */
#include "stand_in/unchanged.h"

#include <pthread.h>
#include <stdlib.h>

TEST(block_passes_between_blocking_streams_through_the_legacy_one) {
    use_device(0);
    CUstream first = new_blocking_stream(), second = new_blocking_stream();
    CUdeviceptr block = new_ordered(MIB, NULL);
    struct gate gate = gate_close(first, GATE_LONG);
    fill((void *)block, MIB, OLD, first);
    CHECK_CUDA(cuda.free_async(block, NULL));
    CUdeviceptr next = new_ordered(MIB, NULL);
    fill((void *)next, MIB, NEW, second);
    sleep_milliseconds(100);
    gate_open(gate);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)next, MIB, NEW);
}

TEST(free_on_the_legacy_stream_is_not_over_before_blocking_streams) {
    use_device(0);
    CUstream first = new_blocking_stream(), second = new_stream();
    CUdeviceptr block = new_ordered(4 * MIB, NULL);
    struct gate gate = gate_close(first, GATE_LONG);
    fill((void *)block, MIB, OLD, first);
    CHECK_CUDA(cuda.free_async(block, NULL));
    CUdeviceptr next = new_ordered(4 * MIB, second);
    fill((void *)next, MIB, NEW, second);
    sleep_milliseconds(100);
    gate_open(gate);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_FILLED((void *)next, MIB, NEW);
}

TEST(plain_free_of_an_unused_ordered_block_follows_its_earlier_user) {
    use_device(0);
    CUstream stream = new_stream(), rival = new_stream();
    CUdeviceptr block = new_ordered(4 * MIB, stream);
    struct race race = race_begin(stream, false);
    fill((void *)block, 4 * MIB, OLD, stream);
    CHECK_CUDA(cuda.free_async(block, stream));
    CHECK_CUDA(cuda.memory_free(new_ordered(4 * MIB, stream)));
    CUdeviceptr next = new_ordered(4 * MIB, rival);
    fill((void *)next, 4 * MIB, NEW, rival);
    race_end(race, rival);
    CHECK_FILLED((void *)next, 4 * MIB, NEW);
}

static void check_no_wait_for_later_work(CUstream first, size_t bytes) {
    CUstream second = new_stream();
    struct gate gate = gate_close(first, GATE_LONG);
    new_ordered(bytes, second);
    CHECK_CUDA(cuda.stream_synchronize(second));
    CHECK(gate_open(gate));
}

TEST(stream_does_not_wait_for_work_that_came_after_a_free) {
    use_card_of("1GiB");
    keep_pool();
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.free_async(new_ordered(700 * MIB, stream), stream));
    CHECK_CUDA(cuda.context_synchronize());
    check_no_wait_for_later_work(stream, 700 * MIB);
}

TEST(plain_allocation_does_not_wait_for_work_that_came_after_a_free) {
    use_card_of("1GiB");
    keep_pool();
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.free_async(new_ordered(700 * MIB, stream), stream));
    struct gate gate = gate_close(stream, GATE_LONG);
    new_plain(700 * MIB);
    CHECK(gate_open(gate));
}

static void *keep_the_account_locked(void *stop) {
    while (!atomic_load((atomic_bool *)stop))
        CHECK_OK(tenure_check());
    return NULL;
}

/* Frees blocks of one size while another thread takes the account's lock. */
static void free_beside_a_rival(CUstream stream, size_t bytes) {
    atomic_bool stop = false;
    pthread_t rival;
    CHECK_EQUAL(pthread_create(&rival, NULL, keep_the_account_locked, &stop), 0);
    for (uint64_t end = now_milliseconds() + 500; now_milliseconds() < end;)
        CHECK_CUDA(cuda.free_async(new_ordered(bytes, stream), stream));
    atomic_store(&stop, true);
    CHECK_EQUAL(pthread_join(rival, NULL), 0);
}

TEST(stream_does_not_wait_for_work_that_came_after_contended_frees) {
    use_card_of("1GiB");
    keep_pool();
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.free_async(new_ordered(700 * MIB, stream), stream));
    free_beside_a_rival(stream, MIB);
    check_no_wait_for_later_work(stream, 600 * MIB);
}

TEST(stream_does_not_wait_for_work_that_came_after_a_large_free_among_contended_ones) {
    use_card_of("1GiB");
    keep_pool();
    CUstream stream = new_stream(), other = new_stream();
    CUdeviceptr own = new_ordered(MIB, stream), large = new_ordered(700 * MIB, other);
    CHECK_CUDA(cuda.stream_synchronize(other));
    CHECK_CUDA(cuda.free_async(own, stream));
    free_beside_a_rival(stream, MIB);
    own = new_ordered(MIB, stream);
    struct gate earlier = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.free_async(large, stream));
    CHECK_CUDA(cuda.free_async(own, stream));
    CHECK(gate_open(earlier));
    check_no_wait_for_later_work(stream, 600 * MIB);
}

TEST(stream_does_not_wait_for_work_that_came_after_a_small_free_beside_a_large_one) {
    use_card_of("1GiB");
    keep_pool();
    CUstream stream = new_stream();
    CUdeviceptr blocks[] = {new_ordered(700 * MIB + 4 * KIB, stream), new_ordered(4 * KIB, stream),
                            new_ordered(400 * KIB, stream)};
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_CUDA(cuda.free_async(blocks[i], stream));
    CHECK_CUDA(cuda.free_async(new_ordered(300 * KIB, stream), stream));
    check_no_wait_for_later_work(stream, 600 * MIB);
}

TEST(synchronize_frees_small_blocks_for_other_streams) {
    use_small_pool();
    CUstream first = new_stream(), second = new_stream();
    for (int whole = 0; whole < 2; whole++) {
        CUdeviceptr blocks[POOL / (256 * KIB)];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = new_ordered(256 * KIB, first);
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            CHECK_CUDA(cuda.free_async(blocks[i], first));
        CHECK_CUDA(whole ? cuda.context_synchronize() : cuda.stream_synchronize(first));
        struct gate gate = gate_close(first, GATE_LONG);
        CHECK_CUDA(cuda.free_async(new_ordered(POOL, second), second));
        CHECK_CUDA(cuda.stream_synchronize(second));
        CHECK(gate_open(gate));
    }
}

TEST(plain_allocation_does_not_wait_for_a_peers_later_work) {
    use_card_of("256MiB");
    CUcontext first = current_context(), second = use_device(1);
    CUstream peers = new_stream();
    enable_peers(first, second);
    CUdeviceptr small = new_plain(4 * MIB);
    new_plain(250 * MIB);
    CHECK_CUDA(cuda.memory_free(small));
    CHECK_CUDA(cuda.context_set_current(second));
    struct gate gate = gate_close(peers, GATE_LONG);
    CHECK_CUDA(cuda.context_set_current(first));
    new_plain(4 * MIB);
    CHECK(gate_open(gate));
}

TEST(allocation_with_room_to_spare_waits_for_nothing) {
    use_card_of("2GiB");
    CHECK_OK(tenure_set_option("waiting_limit", "1MiB"));
    CUstream busy = new_stream(), stream = new_stream();
    struct gate gate = gate_close(busy, GATE_LONG);
    CUdeviceptr block = new_ordered(320 * MIB, stream);
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_CUDA(cuda.memory_free(block));
    new_plain(4 * MIB);
    CHECK(gate_open(gate));
}

TEST(synchronize_of_one_stream_frees_no_slab) {
    setenv("TENURE_DEVICE_BACKING", "classic", 1);
    use_card_of("2GiB");
    CUstream busy = new_stream(), stream = new_stream();
    struct gate gate = gate_close(busy, GATE_LONG);
    CHECK_CUDA(cuda.free_async(new_ordered(512 * MIB, stream), stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK(gate_open(gate));
}

TEST(end_of_a_context_does_not_wait_for_another_device) {
    use_card_of("2GiB");
    CHECK_CUDA(cuda.host_free(new_pinned(MIB, 0)));
    CUcontext other = new_context(1);
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CHECK_CUDA(cuda.context_destroy(other));
    CHECK(gate_open(gate));
}

struct freeing {
    CUcontext context;
    CUdeviceptr block;
};

static void *free_block(void *argument) {
    const struct freeing *freeing = argument;
    CHECK_CUDA(cuda.context_set_current(freeing->context));
    CHECK_CUDA(cuda.memory_free(freeing->block));
    return NULL;
}

TEST(capture_does_not_wait_for_the_end_of_another_threads_free) {
    use_card_of("2GiB");
    struct freeing freeing = {current_context(), new_plain(MIB)};
    CUstream stream = new_stream();
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, free_block, &freeing), 0);
    CHECK_EVENTUALLY(cpu.calls("cuCtxSynchronize") > 0);
    /* More than the gate would outlast, if each were held up for long. */
    for (int i = 0; i < 20; i++) {
        CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        end_capture(stream);
    }
    CHECK(gate_open(gate));
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
}
