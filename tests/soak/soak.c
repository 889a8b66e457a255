/* Sixteen threads in three contexts use every kind of memory for as long as is asked, and nothing
 * may be corrupted, miscounted or left behind.
 *
 *     test_soak stays_right_and_flat operations=100000000,eras=8,seconds=120
 *
 * A run is made of eras, an era of three shifts, and a shift of rounds. Captures begin and counts
 * are compared between rounds, while the workers wait. A context ends between shifts, when there
 * are no workers, since any allocation may use any context. After an era all is freed, and usage is
 * measured. */
#include "usage.h"
#include "worker.h"

#include <pthread.h>
#include <stdio.h>

enum {
    WORKERS = 16,
    SHIFTS = 3,
    ROUND_OPERATIONS = 250000,
    LEAST_ROUNDS = 3,    /* in a shift */
    LEAST_VERIFIED = 24, /* operations of a worker in a round */
    ROUNDS_PER_TRIM = 4  /* getting the memory again is slow on a GPU */
};

/* In each era the first is reset and the second destroyed. The third lasts, so that whatever is
 * leaked in a context adds up. */
enum home { PRIMARY, PASSING, LASTING, HOMES };

static CUcontext contexts[HOMES];
static struct worker workers[WORKERS];

/* The main thread writes this only while the workers wait at the barrier. */
static struct {
    uint64_t goal;     /* for `operations`, by the end of the round */
    uint64_t verified; /* operations of each worker */
    bool last, quiet;  /* of its shift; and of its era */
} round_plan;

static pthread_barrier_t barrier;
static _Atomic uint64_t operations;
static uint64_t trims, endings;

/* ---- The workers ---------------------------------------------------------------------------- */

static void meet(void) {
    pthread_barrier_wait(&barrier);
}

/* Returns the operations of all workers. */
static uint64_t report(const struct worker *worker, uint64_t *reported) {
    uint64_t fresh = worker->deeds[OPERATIONS] - *reported;
    *reported += fresh;
    return atomic_fetch_add_explicit(&operations, fresh, memory_order_relaxed) + fresh;
}

static void work_a_round(struct worker *worker) {
    static pthread_mutex_t beginning = PTHREAD_MUTEX_INITIALIZER;
    uint64_t reported = worker->deeds[OPERATIONS];
    if (one_in(worker, 8)) {
        pthread_mutex_lock(&beginning);
        capture_begin(worker);
        pthread_mutex_unlock(&beginning);
    }
    meet();
    if (worker->capturing)
        capture_finish(worker);
    /* All begin with verified blocks, so that one's next user is likely to write to it. */
    worker_verify(worker, round_plan.verified);
    if (worker->graph)
        capture_discard(worker);
    while (report(worker, &reported) < round_plan.goal)
        worker_sprint(worker);
    worker_settle(worker);
}

static enum home home_of(size_t worker) {
    return worker % 2 ? PRIMARY : worker % 4 ? PASSING : LASTING;
}

static void *work_a_shift(void *argument) {
    struct worker *worker = argument;
    CUcontext context = contexts[home_of((size_t)(worker - workers))];
    CHECK_CUDA(cuda.context_set_current(context));
    if (!worker->context)
        worker_equip(worker);
    worker->context = context;
    for (bool last = false; !last;) {
        meet();
        last = round_plan.last;
        work_a_round(worker);
        meet();
    }
    if (round_plan.quiet) {
        uint64_t reported = worker->deeds[OPERATIONS];
        worker_empty(worker);
        report(worker, &reported);
    }
    return NULL;
}

/* ---- The main thread ------------------------------------------------------------------------ */

static void check_counts(void) {
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_SHARED; kind++) {
        struct books sum = {0};
        for (size_t i = 0; i < WORKERS; i++) {
            sum.live_bytes += workers[i].books[kind].live_bytes;
            sum.live_blocks += workers[i].books[kind].live_blocks;
            sum.allocations += workers[i].books[kind].allocations;
        }
        tenure_stats stats = stats_of(kind, TENURE_ALL_DEVICES);
        CHECK_EQUAL(stats.live_bytes, sum.live_bytes);
        CHECK_EQUAL(stats.live_blocks, sum.live_blocks);
        CHECK_EQUAL(stats.allocations, sum.allocations);
        CHECK(stats.peak_live_bytes >= stats.live_bytes);
    }
    CHECK_OK(tenure_check());
}

static uint64_t at_least(uint64_t value, uint64_t least) {
    return value > least ? value : least;
}

/* Verifying is what takes the time, so a run that falls behind does less of it. */
static void plan_round(uint64_t share) {
    uint64_t verified = operations && is_behind(operations) ? 0 : share / plan.sample / WORKERS;
    round_plan.verified = at_least(verified, LEAST_VERIFIED);
    round_plan.goal += share;
}

static void run_shift(bool ends_era) {
    uint64_t shifts = plan.eras * SHIFTS;
    uint64_t rounds = at_least(plan.operations / shifts / ROUND_OPERATIONS, LEAST_ROUNDS);
    pthread_t threads[WORKERS];
    for (size_t i = 0; i < WORKERS; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, work_a_shift, &workers[i]), 0);

    round_plan.last = false;
    round_plan.quiet = ends_era;
    for (uint64_t round = 1; !round_plan.last; round++) {
        plan_round(plan.operations / (shifts * rounds) + 1);
        round_plan.last = round == rounds || is_late();
        plan_enter("beginning captures");
        meet();
        meet();
        plan_enter("in a round");
        if (round % ROUNDS_PER_TRIM == 2) {
            CHECK_OK(tenure_trim());
            trims++;
        }
        meet();
        if (through_stand_in() && round % ROUNDS_PER_TRIM == 1) {
            plan_enter("pausing");
            CHECK_OK(tenure_pause(NULL));
            CHECK_OK(tenure_resume());
        }
        if (!round_plan.last)
            check_counts();
    }
    plan_enter("ending a shift");
    for (size_t i = 0; i < WORKERS; i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
    check_counts();
}

/* The workers' streams go with the context, promised or not, and so does some of their memory. The
 * rest of it is verified in the next shift. */
static void renew_context(enum home home) {
    plan_enter("renewing a context");
    CHECK_CUDA(home == PRIMARY ? cuda.primary_reset(0) : cuda.context_destroy(contexts[home]));
    for (size_t i = 0; i < WORKERS; i++) {
        struct worker *worker = &workers[i];
        if (home_of(i) != home)
            continue;
        worker->context = NULL;
        for (struct block *block = worker->held; block < worker->held + HELD_BLOCKS; block++)
            if (block->address && block_dies_with_context(block))
                block_free(worker, block, NULL);
    }
    if (home == PRIMARY)
        CHECK_CUDA(cuda.primary_retain(&contexts[home], 0));
    else
        contexts[home] = new_context(0);
    endings++;
}

static unsigned long long total(enum deed deed) {
    uint64_t sum = 0;
    for (size_t i = 0; i < WORKERS; i++)
        sum += workers[i].deeds[deed];
    return sum;
}

static void print_deeds(void) {
    printf("seed %llu: %llu operations in %.1f s, %llu refused, %llu samples verified, %llu "
           "streams, %llu captures, %llu registrations, %llu imports, %llu trims, %llu contexts "
           "ended\n",
           (unsigned long long)plan.seed, total(OPERATIONS), seconds_so_far(), total(REFUSALS),
           total(SAMPLES), total(STREAMS), total(CAPTURES), total(REGISTRATIONS), total(IMPORTS),
           (unsigned long long)trims, (unsigned long long)endings);
}

/* The first export starts a thread and opens descriptors that stay, and must not come by chance
 * after usage has been measured. */
static void begin_exporting(void) {
    struct block block = {.kind = TENURE_SHARED, .bytes = KIB};
    CHECK(block_allocate(workers, &block, NULL));
    block_replace_by_import(workers, &block);
    block_free(workers, &block, NULL);
}

static void set_up(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    contexts[PRIMARY] = use_device(0);
    /* The soak's own buffers are in no worker's books. */
    if (through_stand_in()) {
        cuda.memory_alloc = find_behind_stand_in("cuMemAlloc_v2");
        cuda.host_alloc = find_behind_stand_in("cuMemHostAlloc");
        cuda.host_register = find_behind_stand_in("cuMemHostRegister_v2");
    }
    contexts[PASSING] = new_context(0);
    contexts[LASTING] = new_context(0);
    CHECK_CUDA(cuda.context_set_current(contexts[LASTING]));
    plan_begin();
    for (size_t i = 0; i < WORKERS; i++)
        workers[i].random = (plan.seed * WORKERS + i) << 40;
    CHECK_EQUAL(pthread_barrier_init(&barrier, NULL, WORKERS + 1), 0);
    begin_exporting();
}

static struct usage run_era(void) {
    run_shift(false);
    renew_context(PRIMARY);
    run_shift(false);
    renew_context(PASSING);
    run_shift(true);
    plan_enter("coming to rest");
    return usage_when_quiet();
}

TEST(stays_right_and_flat) {
    set_up();
    /* By then, tables and pools of handles have about the size that they need. */
    uint64_t settled_era = (plan.eras + 2) / 3;
    struct usage settled = {0};
    usage_print_heading();
    for (uint64_t era = 1; era <= plan.eras && !is_late(); era++) {
        struct usage usage = run_era();
        usage_print(total(OPERATIONS), &usage);
        if (era == settled_era)
            settled = usage;
    }
    print_deeds();
    if (round_plan.goal < plan.operations)
        FAIL("the deadline came after %llu of %llu operations", total(OPERATIONS),
             (unsigned long long)plan.operations);
    usage_check_flat(&settled);
}
