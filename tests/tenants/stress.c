/* Threads that mix tenants' blocks with plain ones, while others trim, set limits and check.
 *
 * Each block is filled on its stream and then read by a stream that Tenure is never told of. The
 * read must see the fill, unless the same tenant has reused the block on the same stream. */
#include "host/host.h"

#include <pthread.h>
#include <string.h>

enum { WORKERS = 4, TENANTS = 2, SLOTS = 24, SAMPLE = 256, READS = 32 };
enum { STEPS = SANITIZED ? 1500 : 6000 };

static CUcontext context;
static tenure_owner tenants[TENANTS];
static atomic_bool done;
static bool may_run_out;
/* Blocks that any thread may free. */
static _Atomic(void *) strays[WORKERS];

struct worker {
    pthread_t thread;
    uint64_t seed;
    int number;
    CUstream home, reader, side;
    uint8_t *results;
    uint8_t expected[READS];
    int reads;
    struct slot {
        void *block;
        uint8_t value;
        bool hidden_read;
    } slots[SLOTS];
};

static size_t below(uint64_t *seed, size_t bound) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (*seed >> 33) % bound;
}

static void check_reads(struct worker *worker) {
    CHECK_CUDA(cuda.stream_synchronize(worker->reader));
    for (int i = 0; i < worker->reads; i++)
        CHECK_FILLED(worker->results + i * SAMPLE, SAMPLE, worker->expected[i]);
    worker->reads = 0;
}

/* A value stands for one tenant on one stream, so reuse within a lease leaves it as it is. */
static void allocate(struct worker *worker, struct slot *slot) {
    static const size_t sizes[] = {512, 4 * KIB, 96 * KIB, 96 * KIB, 768 * KIB, 3 * MIB, 5 * MIB};
    size_t bytes = sizes[below(&worker->seed, COUNT_OF(sizes))];
    size_t who = below(&worker->seed, TENANTS + 1);
    size_t how = below(&worker->seed, 16);
    tenure_kind kind = how == 0 ? TENURE_PINNED : TENURE_DEVICE;
    tenure_stream named = how == 1 ? TENURE_STREAM_UNKNOWN : worker->home;
    tenure_status status = who < TENANTS ? alloc_as(tenants[who], &slot->block, bytes, kind, named)
                                         : tenure_alloc(&slot->block, bytes, kind, named);
    if (status == TENURE_OUT_OF_MEMORY && may_run_out) {
        slot->block = NULL;
        return;
    }
    CHECK_OK(status);
    slot->value = (uint8_t)(1 + (size_t)worker->number * (TENANTS + 1) + who);
    slot->hidden_read = who < TENANTS && kind == TENURE_DEVICE;
    fill(slot->block, SAMPLE, slot->value, worker->home);
    CHECK_CUDA(cuda.stream_synchronize(worker->home));
}

static void read_unseen(struct worker *worker, const struct slot *slot) {
    if (worker->reads == READS)
        check_reads(worker);
    if (!worker->reads)
        gate_close(worker->reader, 3);
    CHECK_CUDA(cuda.copy_async(device_address(worker->results + worker->reads * SAMPLE),
                               device_address(slot->block), SAMPLE, worker->reader));
    worker->expected[worker->reads++] = slot->value;
}

static void drop(struct worker *worker, struct slot *slot) {
    void *block = slot->block;
    size_t how = below(&worker->seed, 8);
    /* ThreadSanitizer would object to the refill of a block that is still being read. */
    if (slot->hidden_read && !SANITIZED)
        read_unseen(worker, slot);
    slot->block = NULL;
    if (how == 0)
        CHECK_OK(tenure_record_use(block, below(&worker->seed, 2) ? worker->side : NULL));
    if (how == 1)
        block = atomic_exchange(&strays[below(&worker->seed, WORKERS)], block);
    if (block)
        CHECK_OK(tenure_free(block, how == 2 ? TENURE_STREAM_UNKNOWN : worker->home));
}

static void *work(void *argument) {
    struct worker *worker = argument;
    CHECK_CUDA(cuda.context_push(context));
    worker->home = worker->number == 0   ? NULL
                   : worker->number == 1 ? CU_STREAM_PER_THREAD
                                         : new_stream();
    if (worker->number == 2)
        CHECK_OK(tenure_stream_promise(worker->home));
    worker->reader = new_stream();
    worker->side = new_stream();
    worker->results = new_foreign_block(READS * SAMPLE);
    for (int step = 0; step < STEPS; step++) {
        struct slot *slot = &worker->slots[below(&worker->seed, SLOTS)];
        (slot->block ? drop : allocate)(worker, slot);
    }
    for (struct slot *slot = worker->slots; slot < worker->slots + SLOTS; slot++)
        if (slot->block)
            drop(worker, slot);
    check_reads(worker);
    return NULL;
}

static void *meddle(void *unused) {
    uint64_t seed = 7;
    CHECK_CUDA(cuda.context_push(context));
    for (; !atomic_load(&done); sleep_milliseconds(2)) {
        tenure_owner tenant = tenants[below(&seed, TENANTS)];
        tenure_kind kind = below(&seed, 4) ? TENURE_DEVICE : TENURE_PINNED;
        size_t what = below(&seed, 12);
        if (what == 0)
            CHECK_OK(tenure_trim());
        else if (what == 1)
            CHECK_OK(tenure_tenant_trim(tenant, kind, 0));
        else if (what == 2)
            CHECK_OK(tenure_tenant_settle(tenant, kind, 0));
        else if (what == 3)
            CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
        else if (what == 4 && may_run_out)
            CHECK_OK(tenure_tenant_set_limit(tenant, 0, (16 + below(&seed, 64)) * MIB,
                                             (tenure_tenant_bound)below(&seed, 2)));
        else if (what < 8)
            CHECK_OK(tenure_check());
        else
            CHECK(tenant_info(tenant, kind, 0).reserved_bytes < 64 * GIB);
    }
    return unused;
}

static void stress(void) {
    static struct worker workers[WORKERS];
    context = use_device(0);
    for (int i = 0; i < TENANTS; i++)
        tenants[i] = new_tenant(i ? "second" : "first");
    pthread_t meddler;
    CHECK(!pthread_create(&meddler, NULL, meddle, NULL));
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (struct worker){.number = i, .seed = (uint64_t)i + 1};
        CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    }
    for (int i = 0; i < WORKERS; i++)
        CHECK(!pthread_join(workers[i].thread, NULL));
    atomic_store(&done, true);
    CHECK(!pthread_join(meddler, NULL));

    for (int i = 0; i < WORKERS; i++)
        if (strays[i])
            CHECK_OK(tenure_free(strays[i], NULL));
    check_every_kind_returned();
    for (int i = 0; i < TENANTS; i++) {
        CHECK_EQUAL(tenant_info(tenants[i], TENURE_DEVICE, 0).reserved_bytes, 0);
        CHECK_EQUAL(tenant_info(tenants[i], TENURE_PINNED, 0).reserved_bytes, 0);
    }
}

TEST(threads_with_room) {
    stress();
}

/* The live blocks come to about 70 MiB, and rarely to twice that. */
TEST(threads_in_a_full_pool_never_run_out) {
    CHECK_OK(tenure_set_option("device_limit", "192MiB"));
    stress();
}

TEST(threads_under_changing_limits) {
    may_run_out = true;
    CHECK_OK(tenure_set_option("device_limit", "96MiB"));
    CHECK_OK(tenure_set_option("waiting_limit", "4MiB"));
    CHECK_OK(tenure_set_option("pinned_idle_seconds", "0"));
    stress();
}
