#include "backing/host_mapping.h"

#include "backing/backing.h"
#include "backing/host_memory.h"
#include "backing/numa.h"
#include "base/thread.h"

#include <errno.h>
#include <sched.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* since Linux 5.14 */
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

/* A thread's portion is whole huge pages, and far more work than starting the thread. */
#define PORTION_BYTES (16 * MIB)

/* The faults of a shared mapping contend for one lock. */
enum { MOST_THREADS = 16, MOST_THREADS_IF_SHARED = 8 };

struct chore {
    char *start;
    size_t bytes;
    void (*act)(char *start, size_t bytes);
    _Atomic bool collapses; /* it first asks for huge pages, until that is refused */
    _Atomic size_t taken;
};

/* Few systems give a shared mapping huge pages at a fault, but most do on request, wherever one
 * small page is there. The kernel then has a 512th of the pages to fault in and to pin. */
static bool collapse(char *start, size_t bytes) {
    bytes = round_down(bytes, SMALLEST_PAGE);
    for (size_t at = 0; at < bytes; at += SMALLEST_PAGE)
        *(volatile char *)(start + at) = 0;
    return !bytes || madvise(start, bytes, MADV_COLLAPSE) == 0 || errno == EAGAIN;
}

static void fault_in(char *start, size_t bytes) {
    if (madvise(start, bytes, MADV_POPULATE_WRITE) == 0)
        return;
    for (size_t step = host_page_bytes(), at = 0; at < bytes; at += step)
        *(volatile char *)(start + at) = 0;
}

static void give_back(char *start, size_t bytes) {
    madvise(start, bytes, MADV_DONTNEED);
}

static void *take_portions(void *argument) {
    struct chore *chore = argument;
    for (size_t at; (at = atomic_fetch_add(&chore->taken, PORTION_BYTES)) < chore->bytes;) {
        size_t bytes = smaller(chore->bytes - at, PORTION_BYTES);
        if (load_relaxed(&chore->collapses) && !collapse(chore->start + at, bytes))
            store_relaxed(&chore->collapses, false);
        chore->act(chore->start + at, bytes);
    }
    return NULL;
}

static size_t usable_processors(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? (size_t)CPU_COUNT(&set) : 1;
}

/* If no thread can be started, this one does it all. */
static void share_out(struct chore *chore, size_t most_threads) {
    size_t wanted =
        smaller(smaller(chore->bytes / PORTION_BYTES, usable_processors()), most_threads);
    pthread_t helpers[MOST_THREADS];
    size_t started = 0;
    while (started + 1 < wanted && !thread_start(&helpers[started], take_portions, chore))
        started++;
    take_portions(chore);
    while (started)
        pthread_join(helpers[--started], NULL);
}

tenure_status host_map(size_t bytes, bool huge_pages, int node, uintptr_t *address) {
    tenure_status status = host_check_available(bytes, NO_SWAP);
    if (status || (status = host_reserve(bytes, SMALLEST_PAGE, address)))
        return status;
    char *start = (char *)*address;
    int flags = MAP_FIXED | MAP_ANONYMOUS | (huge_pages ? MAP_PRIVATE : MAP_SHARED);
    if (mmap(start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED ||
        (huge_pages && madvise(start, bytes, MADV_DONTFORK) != 0)) {
        status = fail(TENURE_OUT_OF_MEMORY, "the system refuses %s more: %m", SIZE_TEXT(bytes));
        munmap(start, bytes);
        return status;
    }
    madvise(start, bytes, MADV_HUGEPAGE); /* some systems allow them for shared memory too */
    numa_prefer(*address, bytes, node);
    /* A huge page goes where its first small one is, which with interleaving is always one node. */
    struct chore chore = {.start = start,
                          .bytes = bytes,
                          .act = fault_in,
                          .collapses = !huge_pages && !numa_interleaves()};
    share_out(&chore, huge_pages ? MOST_THREADS : MOST_THREADS_IF_SHARED);
    return TENURE_OK;
}

void host_unmap_huge(uintptr_t address, size_t bytes) {
    share_out(&(struct chore){.start = (char *)address, .bytes = bytes, .act = give_back},
              smaller(bytes / (4 * PORTION_BYTES), MOST_THREADS_IF_SHARED));
    munmap((void *)address, bytes);
}
