/* One of the soak's threads, and all that it holds. Only that thread touches it during a round, and
 * only the main thread between two. */
#ifndef TENURE_TESTS_SOAK_WORKER_H
#define TENURE_TESTS_SOAK_WORKER_H

#include "plan.h"
#include "scenarios/scenario.h"

enum {
    HELD_BLOCKS = 12,
    SAMPLE_WORDS = 16,
    SAMPLE_BYTES = SAMPLE_WORDS * sizeof(uint32_t),
    /* Places for samples: those of the streams come first, and then those of the graph. */
    STREAM_SAMPLES = 128,
    GRAPH_SAMPLES = 12,
    ALL_SAMPLES = STREAM_SAMPLES + GRAPH_SAMPLES
};

/* A worker has one stream of each case. Those from CREATED on come and go, and can capture. */
enum stream_case { LEGACY, PER_THREAD, CREATED, PROMISED, PLAIN, STREAM_CASES };

struct block {
    void *address; /* NULL if there is none */
    size_t bytes;
    uint64_t generation;
    tenure_kind kind;
    uint32_t flags;
    bool imported;
    uint32_t pattern;
    enum stream_case stream; /* whose work is ordered after the writing of the pattern */
};

struct sample {
    struct block block;
    size_t offset;
};

/* What the calls of one worker should have done to Tenure's counts of one kind. Blocks change
 * hands, so only the sum over all workers means anything. */
struct books {
    uint64_t live_bytes, live_blocks, allocations;
};

enum deed { OPERATIONS, REFUSALS, SAMPLES, STREAMS, CAPTURES, REGISTRATIONS, IMPORTS, DEEDS };

struct worker {
    _Alignas(64) uint64_t random;
    CUcontext context;
    CUstream streams[STREAM_CASES];
    struct block held[HELD_BLOCKS];

    /* The driver's own memory, which dies with the context: device and pinned. */
    CUdeviceptr stopover;
    uint32_t (*seen)[SAMPLE_WORDS];
    struct sample samples[ALL_SAMPLES];
    size_t stream_samples, graph_samples;
    CUstream capturing;
    CUgraphExec graph;

    struct books books[TENURE_SHARED + 1];
    uint64_t deeds[DEEDS];
};

/* SplitMix64. */
static inline uint64_t pick(struct worker *worker, uint64_t bound) {
    uint64_t bits = worker->random += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (bits ^ bits >> 31) % bound;
}

static inline bool one_in(struct worker *worker, uint64_t odds) {
    return pick(worker, odds) == 0;
}

/* ---- blocks.c: allocating, and verifying contents ------------------------------------------- */

/* Allocates by the block's kind, flags and bytes. False if a limit stands in the way. */
bool block_allocate(struct worker *worker, struct block *block, tenure_stream stream);
void block_free(struct worker *worker, struct block *block, tenure_stream stream);
/* Exports it, and holds an import of its bytes instead. Its pattern has been written. */
void block_replace_by_import(struct worker *worker, struct block *block);
bool block_dies_with_context(const struct block *block);

/* Gives it a new pattern: in stream order on the device, and at once where the CPU can. */
void block_write(struct worker *worker, struct block *block, CUstream stream);

/* Queues a copy of some of the block's bytes to that place among the samples. Nothing waits for
 * it, so only Tenure's fences keep the block's next user from getting there first. */
void sample_take(struct worker *worker, size_t place, const struct block *block, CUstream stream);
/* The copies have finished. */
void samples_verify(struct worker *worker, size_t first, size_t count);

/* ---- steps.c: the work outside captures ----------------------------------------------------- */

/* In a context that is new to the worker, and current. */
void worker_equip(struct worker *worker);
/* Goes on for so many operations, on blocks that are all written and read back. */
void worker_verify(struct worker *worker, uint64_t operations);
/* A few hundred operations at full speed, on blocks that nothing touches. */
void worker_sprint(struct worker *worker);
/* Waits for all of the worker's streams, and verifies their samples. */
void worker_settle(struct worker *worker);
/* Verifies and frees all that it holds, and all that waits to change hands. */
void worker_empty(struct worker *worker);

/* ---- captures.c ----------------------------------------------------------------------------- */

/* No other thread may be in a call to Tenure, which could be about to fence the whole context.
 * Afterwards Tenure knows of the capture, and has to keep from breaking it. */
void capture_begin(struct worker *worker);
/* Fills the capture, ends it and launches its graph. */
void capture_finish(struct worker *worker);
/* Launches the graph again, and destroys it while it runs. */
void capture_discard(struct worker *worker);

#endif
