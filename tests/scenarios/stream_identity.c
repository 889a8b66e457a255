/* A stream handle does not identify a stream: it may be dead, reused, or mean one for each thread.
 *
 * The cases named *_waits must find corrupted data when the driver ignores fences. */
#include "scenario.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { STREAMS = 1000, STREAMS_BETWEEN_SYNCHRONIZES = 10 };

static void churn_streams(int count, bool destroy_first) {
    for (int i = 1; i <= count; i++) {
        CUstream stream = new_stream();
        void *block = new_block(64 * KIB, TENURE_DEVICE, stream);
        fill(block, 64 * KIB, OLD, stream);
        if (!destroy_first)
            CHECK_OK(tenure_free(block, stream));
        CHECK_CUDA(cuda.stream_destroy(stream));
        if (destroy_first)
            CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
        if (i % STREAMS_BETWEEN_SYNCHRONIZES == 0)
            CHECK_CUDA(cuda.context_synchronize());
    }
}

static uint64_t live_events(void) {
    return on_cpu_driver() ? cpu.calls("cuEventCreate") - cpu.calls("cuEventDestroy") : 0;
}

/* A sanitizer's own memory would drown the figure. */
static size_t resident_bytes(void) {
    size_t kibibytes = 0;
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    FILE *status = fopen("/proc/self/status", "r");
    CHECK(status);
    for (char line[256]; fgets(line, sizeof line, status);)
        if (strncmp(line, "RssAnon:", 8) == 0)
            kibibytes = strtoul(line + 8, NULL, 10);
    fclose(status);
#endif
    return kibibytes * KIB;
}

static void check_churn_leaves_nothing(bool destroy_first) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    use_small_pool();
    churn_streams(STREAMS, destroy_first);
    size_t resident = resident_bytes();
    uint64_t events = live_events();
    churn_streams(STREAMS, destroy_first);
    /* The margins let a bounded cache finish filling, but are far below one lane for each stream.
     * The real driver's own memory would drown the figures. */
    if (on_cpu_driver()) {
        CHECK(resident_bytes() < resident + KIB * STREAMS);
        CHECK(live_events() < events + STREAMS / 4);
    }
    void *whole = new_block(POOL, TENURE_DEVICE, NULL);
    fill(whole, POOL, NEW, NULL);
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_FILLED(whole, POOL, NEW);
    CHECK_OK(tenure_free(whole, NULL));
    check_all_returned();
}

TEST(short_lived_streams_strand_nothing) {
    check_churn_leaves_nothing(false);
}

TEST(blocks_that_outlive_their_streams_strand_nothing) {
    check_churn_leaves_nothing(true);
}

/* A timeline that moves to another context needs new events there, which gives it away. */
TEST(lasting_context_collects_nothing_from_those_that_end) {
    enum { FULL_SET = 400, PASSING_STREAMS = 100 };
    require_cpu_driver();
    CUcontext lasting = use_small_pool();
    churn_streams(FULL_SET, false);
    CUcontext passing = new_context(0);
    CHECK_CUDA(cuda.context_set_current(passing));
    churn_streams(PASSING_STREAMS, false);
    CHECK_CUDA(cuda.context_destroy(passing));
    CHECK_CUDA(cuda.context_set_current(lasting));
    check_all_returned();

    uint64_t events = live_events();
    churn_streams(PASSING_STREAMS, false);
    CHECK(live_events() < events + PASSING_STREAMS / 4);
}

static void check_reused_handle(bool promised) {
    use_small_pool();
    CUstream stream = new_stream();
    if (promised)
        CHECK_OK(tenure_stream_promise(stream));
    void *first = new_block(POOL, TENURE_DEVICE, stream);
    struct race race = race_begin(stream, false);
    fill(first, POOL, OLD, stream);
    CHECK_OK(tenure_free(first, stream));
    if (promised)
        CHECK_OK(tenure_stream_withdraw(stream));
    CHECK_CUDA(cuda.stream_destroy(stream));

    CUstream twin = new_stream_with_handle(stream);
    if (promised)
        CHECK_OK(tenure_stream_promise(twin));
    void *second = new_block(POOL, TENURE_DEVICE, twin);
    fill(second, POOL, NEW, twin);
    race_end(race, twin);
    CHECK_FILLED(second, POOL, NEW);
}

TEST(new_stream_with_an_old_handle_waits) {
    check_reused_handle(false);
}

TEST(new_stream_with_a_once_promised_handle_waits) {
    check_reused_handle(true);
}

static struct race thread_race;

static void free_behind_slow_writer(void *barrier) {
    use_device(0);
    void *block = new_block(POOL, TENURE_DEVICE, TENURE_STREAM_PER_THREAD);
    /* The real driver may wait for a thread's default stream when the thread exits. */
    thread_race = race_begin(CU_STREAM_PER_THREAD, !barrier);
    fill(block, POOL, OLD, CU_STREAM_PER_THREAD);
    CHECK_OK(tenure_free(block, TENURE_STREAM_PER_THREAD));
    for (int i = 0; barrier && i < 2; i++)
        pthread_barrier_wait(barrier);
}

static void *free_and_stay(void *barrier) {
    free_behind_slow_writer(barrier);
    return NULL;
}

static void reuse_on_own_stream(void *unused) {
    (void)unused;
    use_device(0);
    void *block = new_block(POOL, TENURE_DEVICE, TENURE_STREAM_PER_THREAD);
    fill(block, POOL, NEW, CU_STREAM_PER_THREAD);
    race_end(thread_race, CU_STREAM_PER_THREAD);
    CHECK_FILLED(block, POOL, NEW);
}

TEST(default_stream_of_a_second_thread_waits) {
    use_small_pool();
    pthread_barrier_t barrier;
    pthread_t writer;
    CHECK_EQUAL(pthread_barrier_init(&barrier, NULL, 2), 0);
    CHECK_EQUAL(pthread_create(&writer, NULL, free_and_stay, &barrier), 0);
    pthread_barrier_wait(&barrier);
    run_on_thread(reuse_on_own_stream, NULL);
    pthread_barrier_wait(&barrier);
    CHECK_EQUAL(pthread_join(writer, NULL), 0);
}

TEST(default_stream_of_a_successor_thread_waits) {
    use_small_pool();
    run_on_thread(free_behind_slow_writer, NULL);
    run_on_thread(reuse_on_own_stream, NULL);
}

static void free_on_default_stream(void *block) {
    CHECK_OK(tenure_free(block, NULL));
}

/* The block is written on one context's default stream, and freed on "the" default stream. */
static void check_default_stream_free(bool under_other_context) {
    CUcontext other = new_context(0);
    use_small_pool();
    CUstream rival = new_stream();
    void *first = new_block(POOL, TENURE_DEVICE, NULL);
    struct race race = race_begin(NULL, false);
    fill(first, POOL, OLD, NULL);
    if (under_other_context) {
        CHECK_CUDA(cuda.context_push(other));
        free_on_default_stream(first);
        CHECK_CUDA(cuda.context_pop(&other));
    } else {
        run_on_thread(free_on_default_stream, first);
    }
    void *second = new_block(POOL, TENURE_DEVICE, rival);
    fill(second, POOL, NEW, rival);
    race_end(race, rival);
    CHECK_FILLED(second, POOL, NEW);
}

TEST(reuse_after_a_free_under_another_context_waits) {
    check_default_stream_free(true);
}

TEST(reuse_after_a_free_with_no_context_waits) {
    check_default_stream_free(false);
}
