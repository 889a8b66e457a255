/* Seeded programs over several streams, threads and libraries, each run on a model of the stock
 * pools and on Tenure. They have no race under the stock rules, but declare no more than those
 * need: a block that another stream still reads is simply dropped, and its own stream waits for
 * that read only just before its library next allocates there.
 *
 * With the argument `without_tenants`, the blocks are plain stream-ordered ones. */
#include "host/host.h"

#include <string.h>

enum { SEEDS = 6, STEPS = 120, STREAMS = 4, MOST_LIVE = 6, SAMPLE = 256, DELAY_MILLISECONDS = 3 };

/* The last has no pool, and frees with cuMemFree. */
enum { DECLARING, TRUSTING, POOLLESS, LIBRARIES };

static const size_t sizes[] = {SAMPLE, 64 * KIB, 600 * KIB, 2 * MIB, 5 * MIB};

struct array {
    void *block;
    size_t bytes;
    int library, stream;
    uint8_t value;
    bool declared[STREAMS];
    bool read[STREAMS]; /* without declaring it */
};

struct allocator {
    void *(*allocate)(const struct array *);
    void (*declare)(struct array *, int stream);
    void (*free)(const struct array *);
    void (*empty)(int library);
};

static CUstream streams[STREAMS];

static void wait_for(int stream, int earlier) {
    CUevent event = new_event();
    CHECK_CUDA(cuda.event_record(event, streams[earlier]));
    CHECK_CUDA(cuda.stream_wait_event(streams[stream], event, 0));
    CHECK_CUDA(cuda.event_destroy(event));
}

/* ---- The stock pools ------------------------------------------------------------------------ */

static struct array cached[STEPS];
static size_t cached_count;

static void *stock_allocate(const struct array *array) {
    for (struct array *each = cached; each < cached + cached_count; each++) {
        if (each->library == array->library && each->stream == array->stream &&
            each->bytes == array->bytes) {
            void *block = each->block;
            *each = cached[--cached_count];
            return block;
        }
    }
    return new_foreign_block(array->bytes);
}

static void stock_declare(struct array *array, int stream) {
    array->declared[stream] = true;
}

static void stock_free(const struct array *array) {
    for (int stream = 0; stream < STREAMS; stream++)
        if (array->declared[stream])
            wait_for(array->stream, stream);
    if (array->library == POOLLESS)
        CHECK_CUDA(cuda.memory_free(device_address(array->block)));
    else
        cached[cached_count++] = *array;
}

static void stock_empty(int library) {
    for (size_t i = cached_count; i--;) {
        if (cached[i].library == library) {
            CHECK_CUDA(cuda.memory_free(device_address(cached[i].block)));
            cached[i] = cached[--cached_count];
        }
    }
}

static const struct allocator stock = {stock_allocate, stock_declare, stock_free, stock_empty};

/* ---- Tenure, as the adapters call it -------------------------------------------------------- */

static tenure_owner tenants[LIBRARIES];

static bool with_tenants(void) {
    return strcmp(test_argument(), "without_tenants") != 0;
}

static tenure_stream named(const struct array *array) {
    return array->library == POOLLESS ? TENURE_STREAM_UNKNOWN : streams[array->stream];
}

static void *our_allocate(const struct array *array) {
    return with_tenants()
               ? new_block_of(tenants[array->library], array->bytes, TENURE_DEVICE, named(array))
               : new_block(array->bytes, TENURE_DEVICE, named(array));
}

static void our_declare(struct array *array, int stream) {
    CHECK_OK(tenure_record_use(array->block, streams[stream]));
}

/* The last stream stands for an external one, which may be gone by the free. */
static void our_free(const struct array *array) {
    CHECK_OK(tenure_free(array->block,
                         array->stream == STREAMS - 1 ? TENURE_STREAM_UNKNOWN : named(array)));
}

static void our_empty(int library) {
    if (with_tenants())
        CHECK_OK(tenure_tenant_trim(tenants[library], TENURE_DEVICE, 0));
}

static const struct allocator ours = {our_allocate, our_declare, our_free, our_empty};

/* ---- The programs --------------------------------------------------------------------------- */

static struct program {
    const struct allocator *allocator;
    uint64_t random;
    struct array live[MOST_LIVE];
    size_t live_count;
    bool owed[LIBRARIES][STREAMS]
             [STREAMS]; /* waits, before that library allocates on that stream */
    char *results;
    uint8_t expected[STEPS];
    size_t result_count;
} program;

static size_t below(size_t bound) {
    program.random = program.random * 6364136223846793005U + 1442695040888963407U;
    return (program.random >> 33) % bound;
}

static void make(uint8_t value) {
    struct array array = {.value = value};
    array.bytes = sizes[below(COUNT_OF(sizes))];
    array.library = (int)below(LIBRARIES);
    array.stream = (int)below(STREAMS);
    bool *owed = program.owed[array.library][array.stream];
    for (int stream = 0; stream < STREAMS; owed[stream++] = false)
        if (owed[stream])
            wait_for(array.stream, stream);
    array.block = program.allocator->allocate(&array);
    fill(array.block, array.bytes, value, streams[array.stream]);
    program.live[program.live_count++] = array;
}

static void read_late(struct array *array) {
    int stream = (int)below(STREAMS);
    size_t offset = below(array->bytes - SAMPLE + 1);
    wait_for(stream, array->stream);
    gate_close(streams[stream], DELAY_MILLISECONDS);
    CHECK_CUDA(cuda.copy_async(device_address(program.results + program.result_count * SAMPLE),
                               device_address(array->block) + offset, SAMPLE, streams[stream]));
    program.expected[program.result_count++] = array->value;
    if (array->library == DECLARING && below(2))
        program.allocator->declare(array, stream);
    else
        array->read[stream] = true;
}

static void free_on_this_thread(void *array) {
    use_device(0);
    program.allocator->free(array);
}

static void drop(struct array *array) {
    if (below(4))
        program.allocator->free(array);
    else
        run_on_thread(free_on_this_thread, array);
    for (int stream = 0; stream < STREAMS && array->library != POOLLESS; stream++)
        program.owed[array->library][array->stream][stream] |= array->read[stream];
    *array = program.live[--program.live_count];
}

static void take_step(uint8_t number) {
    size_t choice = below(40);
    if (choice == 0) {
        program.allocator->empty((int)below(LIBRARIES));
    } else if (!program.live_count || (choice < 22 && program.live_count < MOST_LIVE)) {
        make(number);
    } else {
        struct array *array = &program.live[below(program.live_count)];
        read_late(array);
        if (below(4))
            drop(array);
    }
}

static void run(const struct allocator *allocator, uint64_t seed, uint8_t *results) {
    program = (struct program){.allocator = allocator,
                               .random = seed,
                               .results = new_foreign_block((size_t)STEPS * SAMPLE)};
    for (int step = 1; step <= STEPS; step++)
        take_step((uint8_t)step);
    while (program.live_count)
        drop(program.live);
    CHECK_CUDA(cuda.context_synchronize());
    read_back(results, program.results, program.result_count * SAMPLE);
    for (int library = 0; library < LIBRARIES; library++)
        allocator->empty(library);
}

TEST(programs_give_the_stock_pools_results) {
    static uint8_t theirs[STEPS * SAMPLE], mine[STEPS * SAMPLE];
    use_device(0);
    for (int stream = 1; stream < STREAMS; stream++)
        streams[stream] = new_stream();
    CHECK_OK(tenure_stream_promise(streams[1]));
    for (int library = 0; library < LIBRARIES && with_tenants(); library++)
        tenants[library] = new_tenant("library");

    /* A race shows only if the threads are in step, so a busy machine needs more tries. */
    uint64_t seeds = with_tenants() ? SEEDS : 25 * SEEDS;
    for (uint64_t seed = 1; seed <= seeds; seed++) {
        /* The limit is little more than can be live, so that memory keeps changing hands. */
        CHECK_OK(tenure_set_option("device_limit", seed % 2 ? "none" : "48MiB"));
        run(&stock, seed, theirs);
        for (size_t i = 0; i < program.result_count * SAMPLE; i++)
            CHECK_EQUAL(theirs[i], program.expected[i / SAMPLE]);
        run(&ours, seed, mine);
        if (memcmp(mine, theirs, program.result_count * SAMPLE) != 0)
            FAIL("the result of seed %d differs from stock", (int)seed);
        check_all_returned();
    }
}
