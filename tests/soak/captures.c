/* A worker's graph. Its temporaries are freed in the capture, and each launch writes them again, so
 * any that Tenure has given to someone else meanwhile corrupts that one's data. */
#include "worker.h"

#include <sched.h>

/* Live at one time. Each such group can reuse the memory of the one before. */
enum { TEMPORARIES = 3 };

static void add_temporaries(struct worker *worker) {
    struct block blocks[TEMPORARIES];
    for (size_t i = 0; i < TEMPORARIES; i++) {
        blocks[i] = (struct block){.kind = TENURE_DEVICE, .bytes = 256 << pick(worker, 13)};
        if (block_allocate(worker, &blocks[i], worker->capturing))
            block_write(worker, &blocks[i], worker->capturing);
    }
    for (size_t i = 0; i < TEMPORARIES; i++) {
        if (!blocks[i].address)
            continue;
        sample_take(worker, STREAM_SAMPLES + worker->graph_samples++, &blocks[i],
                    worker->capturing);
        block_free(worker, &blocks[i], worker->capturing);
    }
}

/* The stream is non-blocking and the mode is the thread's own, so other threads may use the legacy
 * stream and make any call that does not wait for the whole context. */
void capture_begin(struct worker *worker) {
    worker->capturing = worker->streams[CREATED + pick(worker, STREAM_CASES - CREATED)];
    worker->graph_samples = 0;
    CHECK_CUDA(cuda.stream_begin_capture(worker->capturing, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    add_temporaries(worker);
}

static void verify_launch(struct worker *worker, CUstream stream) {
    CHECK_CUDA(cuda.stream_synchronize(stream));
    samples_verify(worker, STREAM_SAMPLES, worker->graph_samples);
}

void capture_finish(struct worker *worker) {
    for (int group = 1; group < GRAPH_SAMPLES / TEMPORARIES; group++) {
        sched_yield(); /* with few cores, nothing else would happen during the capture */
        add_temporaries(worker);
    }
    CUgraph graph = NULL;
    CHECK_CUDA(cuda.stream_end_capture(worker->capturing, &graph));
    CHECK_CUDA(cuda.graph_instantiate(&worker->graph, graph, 0));
    CHECK_CUDA(cuda.graph_destroy(graph));
    CHECK_CUDA(cuda.graph_launch(worker->graph, worker->capturing));
    verify_launch(worker, worker->capturing);
    worker->capturing = NULL;
    worker->deeds[CAPTURES]++;
}

void capture_discard(struct worker *worker) {
    CUstream stream = worker->streams[PLAIN];
    CHECK_CUDA(cuda.graph_launch(worker->graph, stream));
    CHECK_CUDA(cuda.executable_destroy(worker->graph));
    worker->graph = NULL;
    verify_launch(worker, stream);
}
