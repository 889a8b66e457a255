#include "base/crew.h"

#include "base/lock.h"
#include "base/options.h"
#include "base/thread.h"

#include <sched.h>
#include <string.h>

/* Long against taking the lock, and short enough for a helping caller to keep the bus fed. */
#define PIECE_BYTES (256 * KIB)

/* Starting a thread takes about as long as copying a piece. */
enum { PIECES_PER_NEW_THREAD = 2 };

/* The next errand of a running copy comes sooner than a sleeper could be woken. */
enum { YIELDS_BEFORE_SLEEP = 512, IDLE_SECONDS = 1 };

STATIC_LOCK(crew_lock, LOCK_CREW)
static struct errand *first, **end = &first;
static unsigned hired, wanted;
static cpu_set_t processors;
static uint64_t processors_version;
static _Atomic uint32_t submissions; /* the word that sleepers wait on */
static _Atomic unsigned sleepers;

static void after_fork_in_child(void) {
    first = NULL;
    end = &first;
    hired = 0;
    store_relaxed(&sleepers, 0);
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

static bool copy_a_piece(void) {
    lock_acquire(&crew_lock);
    struct errand *errand = first;
    size_t offset = errand ? errand->taken : 0;
    size_t bytes = errand ? smaller(errand->bytes - offset, PIECE_BYTES) : 0;
    if (errand && (errand->taken += bytes) == errand->bytes && !(first = errand->next))
        end = &first;
    lock_release(&crew_lock);
    if (!errand)
        return false;
    memcpy(errand->target + offset, errand->source + offset, bytes);
    atomic_fetch_add_explicit(&errand->copied, bytes, memory_order_release);
    return true;
}

/* Whether there has been a submission since that one. */
static bool await_errand(uint32_t seen) {
    for (int round = 0; round < YIELDS_BEFORE_SLEEP && atomic_load(&submissions) == seen; round++)
        sched_yield();
    atomic_fetch_add(&sleepers, 1);
    if (atomic_load(&submissions) == seen)
        thread_sleep_on(&submissions, seen, &(struct timespec){.tv_sec = IDLE_SECONDS});
    atomic_fetch_sub(&sleepers, 1);
    return atomic_load(&submissions) != seen;
}

/* Moves the thread to the latest caller's processors, or says that it is to end. */
static bool stays(bool needed, uint64_t *version) {
    cpu_set_t set;
    lock_acquire(&crew_lock);
    bool staying = needed && hired <= wanted;
    hired -= !staying;
    bool moves = staying && *version != processors_version;
    if (moves)
        set = processors;
    *version = processors_version;
    lock_release(&crew_lock);
    if (moves)
        sched_setaffinity(0, sizeof set, &set);
    return staying;
}

static void *work(void *unused) {
    uint64_t version = 0;
    for (bool needed = true; stays(needed, &version);) {
        uint32_t seen = atomic_load(&submissions);
        needed = copy_a_piece() || await_errand(seen);
    }
    return unused;
}

static unsigned size_on(cpu_set_t *set) {
    if (sched_getaffinity(0, sizeof *set, set) != 0)
        return 1;
    return (unsigned)larger(smaller(option_value(OPTION_COPY_THREADS), CPU_COUNT(set)), 1);
}

unsigned crew_size(void) {
    cpu_set_t set;
    return size_on(&set);
}

void crew_hire(size_t bytes) {
    cpu_set_t set;
    CPU_ZERO(&set);
    unsigned size = size_on(&set);
    lock_acquire(&crew_lock);
    if (!CPU_EQUAL(&set, &processors)) {
        processors = set;
        processors_version++;
    }
    wanted = size - 1;
    unsigned missing =
        (unsigned)excess(smaller(wanted, bytes / PIECE_BYTES / PIECES_PER_NEW_THREAD), hired);
    hired += missing;
    lock_release(&crew_lock);

    for (pthread_t thread; missing && !thread_start(&thread, work, NULL); missing--) {
        pthread_setname_np(thread, "tenure-copy");
        pthread_detach(thread);
    }
    lock_acquire(&crew_lock);
    hired -= missing;
    lock_release(&crew_lock);
}

void crew_submit(struct errand *errand, uintptr_t target, uintptr_t source, size_t bytes) {
    *errand =
        (struct errand){.target = (char *)target, .source = (const char *)source, .bytes = bytes};
    lock_acquire(&crew_lock);
    *end = errand;
    end = &errand->next;
    lock_release(&crew_lock);
    atomic_fetch_add(&submissions, 1);
    if (atomic_load(&sleepers))
        thread_wake_all(&submissions);
}

void crew_help(void) {
    if (!copy_a_piece())
        sched_yield();
}

void crew_finish(const struct errand *errand) {
    while (!errand_is_done(errand))
        crew_help();
}
