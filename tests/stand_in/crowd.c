/* Threads that allocate in every way at once, under a limit, while their streams, captures and
 * contexts come and go. Each checks that its bytes stay its own. */
#include "stand_in/unchanged.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, ROUNDS = SANITIZED ? 60 : 250, SAMPLE = 512 };
#define LARGEST (6 * MIB)

struct worker {
    pthread_t thread;
    unsigned seed;
    uint8_t value;
    CUstream stream;
};

static size_t any_size(struct worker *worker) {
    return SAMPLE +
           (size_t)rand_r(&worker->seed) % (rand_r(&worker->seed) % 2 ? 64 * KIB : LARGEST);
}

static void write_and_check(const struct worker *worker, CUdeviceptr block, size_t bytes) {
    fill((void *)block, SAMPLE, worker->value, worker->stream);
    fill((void *)(block + bytes - SAMPLE), SAMPLE, worker->value, worker->stream);
    CHECK_CUDA(cuda.stream_synchronize(worker->stream));
    CHECK_FILLED((void *)block, SAMPLE, worker->value);
    CHECK_FILLED((void *)(block + bytes - SAMPLE), SAMPLE, worker->value);
    fill((void *)block, SAMPLE, worker->value, worker->stream); /* still queued at the free */
}

static void use_plain(struct worker *worker) {
    size_t bytes = any_size(worker);
    CUdeviceptr block = new_plain(bytes);
    write_and_check(worker, block, bytes);
    CHECK_CUDA(cuda.memory_free(block));
}

static void use_ordered(struct worker *worker) {
    size_t bytes = any_size(worker);
    CUdeviceptr block = new_ordered(bytes, worker->stream);
    write_and_check(worker, block, bytes);
    CHECK_CUDA(cuda.free_async(block, worker->stream));
}

static void use_pinned(struct worker *worker) {
    void *block = new_pinned(64 * KIB, 0);
    write_and_check(worker, (uintptr_t)block, 64 * KIB);
    CHECK_CUDA(cuda.host_free(block));
}

static void use_page(struct worker *worker) {
    (void)worker;
    CHECK_CUDA(cuda.page_release(new_page(LARGEST)));
    CHECK(free_bytes_now() <= 128 * MIB);
}

static void change_stream(struct worker *worker) {
    use_ordered(worker);
    CHECK_CUDA(cuda.stream_destroy(worker->stream));
    worker->stream = new_stream();
}

static void capture(struct worker *worker) {
    CUdeviceptr block = new_plain(SAMPLE);
    CHECK_CUDA(cuda.stream_begin_capture(worker->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    fill((void *)block, SAMPLE, worker->value, worker->stream);
    sleep_milliseconds(1);
    CUgraphExec graph = end_capture(worker->stream);
    CHECK_CUDA(cuda.graph_launch(graph, worker->stream));
    CHECK_CUDA(cuda.stream_synchronize(worker->stream));
    CHECK_FILLED((void *)block, SAMPLE, worker->value);
    CHECK_CUDA(cuda.executable_destroy(graph));
    CHECK_CUDA(cuda.memory_free(block));
}

/* A real context takes a good part of a second to make. */
static void use_own_context(struct worker *worker) {
    if (!on_cpu_driver() && rand_r(&worker->seed) % 32)
        return;
    CUcontext context = new_context(0);
    CHECK_CUDA(cuda.context_push(context));
    struct worker guest = {
        .seed = (unsigned)rand_r(&worker->seed), .value = worker->value, .stream = new_stream()};
    use_ordered(&guest);
    write_and_check(&guest, new_plain(MIB), MIB);
    CHECK_CUDA(cuda.context_destroy(context));
}

static void *work(void *argument) {
    static void (*const steps[])(struct worker *) = {use_plain,     use_plain,  use_ordered,
                                                     use_ordered,   use_pinned, use_page,
                                                     change_stream, capture,    use_own_context};
    struct worker *worker = argument;
    use_device(0);
    worker->stream = new_stream();
    for (int round = 0; round < ROUNDS; round++)
        steps[(size_t)rand_r(&worker->seed) % COUNT_OF(steps)](worker);
    CHECK_CUDA(cuda.stream_destroy(worker->stream));
    return NULL;
}

static atomic_int working;

static void *work_and_say_so(void *argument) {
    work(argument);
    working--;
    return NULL;
}

static void run_crowd(void (*meanwhile)(void)) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "128MiB"));
    unsigned seed = (unsigned)strtoul(test_argument(), NULL, 10);
    struct worker workers[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.seed = seed * THREADS + i, .value = (uint8_t)(i + 1)};
        working++;
        CHECK_EQUAL(pthread_create(&workers[i].thread, NULL, work_and_say_so, &workers[i]), 0);
    }
    while (meanwhile && working)
        meanwhile();
    for (unsigned i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_join(workers[i].thread, NULL), 0);
    /* For a moment, the books can hold a block that has died with a thread's own context. */
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= (128 + 2 * THREADS) * MIB);
    check_every_kind_returned();
}

TEST(no_thread_sees_anothers_bytes_and_the_limit_holds) {
    run_crowd(NULL);
}

enum { MOST_PAUSES = 50 };
static unsigned pauses;

static void pause_and_resume(void) {
    sleep_milliseconds(1 + pauses % 5);
    if (pauses == MOST_PAUSES)
        return;
    CHECK_OK(tenure_pause(NULL));
    sleep_milliseconds(++pauses % 3);
    CHECK_OK(tenure_resume());
}

TEST(nor_do_pauses_at_any_moment_change_that) {
    run_crowd(pause_and_resume);
    CHECK(pauses);
}
