/* What a worker does outside captures. The odds are set by what each step costs on a GPU, where
 * the driver takes one thread's event, memset or copy at a time. */
#include "worker.h"

#include <pthread.h>
#include <time.h>

enum { SPRINT_BLOCKS = 8, SPRINT_PAIRS = 256, SPRINT_SIZES = 8, LAGS_PER_ROUND = 2 };

/* Out of 512 blocks. The sizes of each are spread evenly over their powers of two. */
static const struct sort {
    unsigned weight;
    tenure_kind kind;
    uint32_t flags;
    unsigned least_power, most_power;
} sorts[] = {
    {380, TENURE_DEVICE, 0, 6, 18},
    {28, TENURE_DEVICE, 0, 19, 22},
    {16, TENURE_DEVICE, TENURE_CLASSIC, 6, 16},
    {40, TENURE_PINNED, 0, 6, 14},
    {8, TENURE_PINNED, TENURE_HUGE_PAGES, 6, 14},
    {8, TENURE_PINNED, TENURE_WRITE_COMBINED, 6, 12},
    {20, TENURE_HOST, 0, 6, 16},
    {4, TENURE_MANAGED, 0, 6, 12},
    {8, TENURE_SHARED, 0, 6, 14},
};

static pthread_mutex_t market_lock = PTHREAD_MUTEX_INITIALIZER;
static struct block market[HELD_BLOCKS]; /* blocks on their way to another thread and context */

/* ---- Streams -------------------------------------------------------------------------------- */

static CUstream open_stream(struct worker *worker, enum stream_case is) {
    CUstream stream = NULL;
    if (is == CREATED)
        CHECK_OK(tenure_stream_create(&stream));
    else
        stream = new_stream();
    if (is == PROMISED)
        CHECK_OK(tenure_stream_promise(stream));
    worker->deeds[STREAMS]++;
    return stream;
}

/* The old one goes while it is busy, and its blocks and samples pass to the new one. */
static void replace_stream(struct worker *worker, enum stream_case is) {
    CUstream old = worker->streams[is];
    worker->streams[is] = open_stream(worker, is);
    CHECK_OK(tenure_stream_wait(worker->streams[is], old));
    if (is == PROMISED)
        CHECK_OK(tenure_stream_withdraw(old));
    if (is == CREATED)
        CHECK_OK(tenure_stream_destroy(old));
    else
        CHECK_CUDA(cuda.stream_destroy(old));
}

void worker_equip(struct worker *worker) {
    worker->streams[LEGACY] = NULL;
    worker->streams[PER_THREAD] = CU_STREAM_PER_THREAD;
    for (enum stream_case is = CREATED; is < STREAM_CASES; is++)
        worker->streams[is] = open_stream(worker, is);
    CHECK_CUDA(cuda.memory_alloc(&worker->stopover, ALL_SAMPLES * SAMPLE_BYTES));
    CHECK_CUDA(cuda.host_alloc((void **)&worker->seen, ALL_SAMPLES * SAMPLE_BYTES, 0));
}

/* Stands in for a slow kernel, so that there is work for a wrong reuse to overtake. */
static void lag(void *unused) {
    (void)unused;
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

/* ---- Verified blocks ------------------------------------------------------------------------ */

static const struct sort *pick_sort(struct worker *worker) {
    const struct sort *sort = sorts;
    for (uint64_t rest = pick(worker, 512); rest >= sort->weight; sort++)
        rest -= sort->weight;
    return sort->kind == TENURE_MANAGED && !plan.managed ? sorts : sort;
}

/* Freeing the block ends the registration, unless that has happened here. */
static void pin(struct worker *worker, const struct block *block) {
    CHECK_OK(tenure_register(block->address, block->bytes, 0));
    if (one_in(worker, 4))
        CHECK_OK(tenure_unregister(block->address, block->bytes));
    worker->deeds[REGISTRATIONS]++;
}

static void acquire(struct worker *worker, struct block *block) {
    const struct sort *sort = pick_sort(worker);
    unsigned powers = sort->most_power - sort->least_power + 1;
    size_t least = (size_t)1 << (sort->least_power + pick(worker, powers));
    *block = (struct block){.kind = sort->kind, .flags = sort->flags};
    block->bytes = least + pick(worker, least);
    block->stream = (enum stream_case)pick(worker, STREAM_CASES);
    CUstream stream = worker->streams[block->stream];
    if (!block_allocate(worker, block, one_in(worker, 32) ? TENURE_STREAM_UNKNOWN : stream))
        return;
    block_write(worker, block, stream);
    if (block->kind == TENURE_SHARED && one_in(worker, 8))
        pin(worker, block);
}

static void release(struct worker *worker, struct block *block) {
    if (worker->stream_samples == STREAM_SAMPLES)
        worker_settle(worker);
    CUstream own = worker->streams[block->stream];
    CUstream reader = one_in(worker, 8) ? worker->streams[pick(worker, STREAM_CASES)] : own;
    CHECK_OK(tenure_stream_wait(reader, own));
    /* Such a block is parked, so its work is nearly always done before anyone wants it. */
    bool unknown = one_in(worker, 32);
    if (unknown && one_in(worker, 2))
        CHECK_CUDA(cuda.launch_host_function(reader, lag, NULL));
    sample_take(worker, worker->stream_samples++, block, reader);
    if (unknown) {
        block_free(worker, block, TENURE_STREAM_UNKNOWN);
    } else if (reader == own || one_in(worker, 2)) {
        block_free(worker, block, reader);
    } else {
        CHECK_OK(tenure_record_use(block->address, reader));
        block_free(worker, block, own);
    }
}

/* The worker has settled, so its blocks are written and any stream may read them. */
static void trade(struct worker *worker) {
    pthread_mutex_lock(&market_lock);
    for (size_t i = 0; i < HELD_BLOCKS; i++) {
        struct block own = worker->held[i];
        if (one_in(worker, 2) || (own.address && block_dies_with_context(&own)))
            continue;
        worker->held[i] = market[i];
        market[i] = own;
    }
    pthread_mutex_unlock(&market_lock);
}

/* A legacy handle, which is what a classic block has, does not open in its own process. */
static void share(struct worker *worker) {
    for (struct block *block = worker->held; block < worker->held + HELD_BLOCKS; block++) {
        if (!block->address || block->imported || block_dies_with_context(block))
            continue;
        if (block->kind == TENURE_SHARED || (block->kind == TENURE_DEVICE && one_in(worker, 64)))
            block_replace_by_import(worker, block);
    }
}

void worker_verify(struct worker *worker, uint64_t operations) {
    trade(worker);
    share(worker);
    for (uint64_t step = 0; step < operations; step++) {
        struct block *block = &worker->held[pick(worker, HELD_BLOCKS)];
        if (pick(worker, operations) < LAGS_PER_ROUND)
            CHECK_CUDA(cuda.launch_host_function(worker->streams[block->stream], lag, NULL));
        if (block->address)
            release(worker, block);
        else
            acquire(worker, block);
        if (one_in(worker, 64))
            replace_stream(worker, CREATED + pick(worker, STREAM_CASES - CREATED));
    }
}

void worker_settle(struct worker *worker) {
    for (enum stream_case is = LEGACY; is < STREAM_CASES; is++) {
        if (one_in(worker, 16))
            CHECK_OK(tenure_synchronize(worker->streams[is]));
        else
            CHECK_CUDA(cuda.stream_synchronize(worker->streams[is]));
    }
    samples_verify(worker, 0, worker->stream_samples);
    worker->stream_samples = 0;
}

void worker_empty(struct worker *worker) {
    pthread_mutex_lock(&market_lock);
    for (size_t i = 0; i < HELD_BLOCKS; i++)
        if (market[i].address)
            release(worker, &market[i]);
    pthread_mutex_unlock(&market_lock);
    for (size_t i = 0; i < HELD_BLOCKS; i++)
        if (worker->held[i].address)
            release(worker, &worker->held[i]);
    worker_settle(worker);
}

/* ---- Sprints -------------------------------------------------------------------------------- */

void worker_sprint(struct worker *worker) {
    enum stream_case is = one_in(worker, 2) ? CREATED : PROMISED;
    if (one_in(worker, 8))
        is = one_in(worker, 16) ? PLAIN : LEGACY;
    tenure_kind kind = TENURE_DEVICE;
    if (one_in(worker, 64))
        kind = one_in(worker, 4) ? TENURE_HOST : TENURE_PINNED;

    CUstream stream = worker->streams[is];
    struct block blocks[SPRINT_BLOCKS] = {0};
    for (int pair = 0; pair < SPRINT_PAIRS; pair++) {
        struct block *block = &blocks[pick(worker, SPRINT_BLOCKS)];
        if (block->address)
            block_free(worker, block, stream);
        *block = (struct block){.kind = kind, .bytes = (size_t)200 << pick(worker, SPRINT_SIZES)};
        block_allocate(worker, block, stream);
    }
    for (size_t i = 0; i < SPRINT_BLOCKS; i++)
        if (blocks[i].address)
            block_free(worker, &blocks[i], stream);
}
