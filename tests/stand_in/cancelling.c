/* As with malloc(), a thread is not cancelled inside an allocation or a free. */
#include "stand_in/unchanged.h"

#include <pthread.h>
#include <stdlib.h>

struct job {
    void (*work)(void);
    bool finished;
};

static void *work_though_cancelled(void *argument) {
    struct job *job = argument;
    use_device(0);
    pthread_cancel(pthread_self());
    job->work();
    job->finished = true;
    pthread_testcancel();
    return NULL;
}

static void cancel_in(void (*work)(void)) {
    CHECK(!setenv("TENURE_CONTROL", "on", 1));
    CHECK(!setenv("TENURE_DEVICE_LIMIT", "256MiB", 1));
    struct job job = {work, false};
    pthread_t thread;
    void *result;
    CHECK_EQUAL(pthread_create(&thread, NULL, work_though_cancelled, &job), 0);
    CHECK_EQUAL(pthread_join(thread, &result), 0);
    CHECK(job.finished && result == PTHREAD_CANCELED);
    use_device(0);
    work();
    CHECK_OK(tenure_check());
}

static void use_every_kind(void) {
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_SHARED; kind++) {
        void *block = new_block(70 * MIB, kind, NULL);
        char token[TENURE_TOKEN_BYTES];
        if (kind == TENURE_DEVICE || kind == TENURE_SHARED)
            CHECK_OK(tenure_export(token, block, 70 * MIB));
        CHECK_OK(tenure_free(block, NULL));
        CHECK_OK(tenure_trim());
    }
}

TEST(thread_finishes_tenures_calls) {
    cancel_in(use_every_kind);
}

static void use_the_driver(void) {
    for (size_t bytes = MIB; bytes < 256 * MIB; bytes *= 6) {
        CHECK_CUDA(cuda.memory_free(new_plain(bytes)));
        CHECK_CUDA(cuda.free_async(new_ordered(bytes, NULL), NULL));
        CHECK_CUDA(cuda.host_free(new_pinned(bytes, 0)));
    }
    CUdeviceptr block;
    CHECK_EQUAL(cuda.memory_alloc(&block, GIB), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(thread_finishes_the_drivers_calls) {
    cancel_in(use_the_driver);
}
