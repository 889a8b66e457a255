/* Pinned memory that Tenure maps itself and then registers. That is faster than cuMemHostAlloc,
 * because several threads can fault the pages in, and the bytes outlive the context.
 *
 * By default the mapping is shared: a fork would have to copy private pinned pages. Huge pages are
 * only to be had in a private mapping, which is therefore withheld from children. */
#include "backing/backing.h"
#include "backing/host_memory.h"
#include "backing/numa.h"
#include "base/thread.h"

#include <sched.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* since Linux 5.14 */
#endif

/* A thread's portion is whole huge pages, and far more work than starting the thread. */
#define PORTION_BYTES (16 * MIB)
enum { MOST_THREADS = 8 };

struct touch {
    char *start;
    size_t bytes;
    _Atomic size_t taken;
};

static void *touch_portions(void *argument) {
    struct touch *touch = argument;
    for (size_t at; (at = atomic_fetch_add(&touch->taken, PORTION_BYTES)) < touch->bytes;) {
        size_t bytes = smaller(touch->bytes - at, PORTION_BYTES);
        if (madvise(touch->start + at, bytes, MADV_POPULATE_WRITE) == 0)
            continue;
        for (size_t step = host_page_bytes(), end = at + bytes; at < end; at += step)
            *(volatile char *)(touch->start + at) = 0;
    }
    return NULL;
}

static size_t usable_processors(void) {
    cpu_set_t set;
    return sched_getaffinity(0, sizeof set, &set) == 0 ? (size_t)CPU_COUNT(&set) : 1;
}

/* If no thread can be started, this one does it all. */
static void fault_in(struct touch *touch) {
    size_t wanted =
        smaller(smaller(touch->bytes / PORTION_BYTES, usable_processors()), MOST_THREADS);
    pthread_t helpers[MOST_THREADS];
    size_t started = 0;
    while (started + 1 < wanted && !thread_start(&helpers[started], touch_portions, touch))
        started++;
    touch_portions(touch);
    while (started)
        pthread_join(helpers[--started], NULL);
}

static tenure_status create(const struct backing *backing, struct context *context, size_t bytes,
                            uintptr_t *address) {
    (void)context;
    bool huge = backing->slabs->life == OUTLIVES_CONTEXT_BUT_NOT_FORK;
    tenure_status status = host_check_available(bytes, NO_SWAP);
    if (status || (status = host_reserve(bytes, SMALLEST_PAGE, address)))
        return status;
    char *start = (char *)*address;
    int flags = MAP_FIXED | MAP_ANONYMOUS | (huge ? MAP_PRIVATE : MAP_SHARED);
    if (mmap(start, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED ||
        (huge && madvise(start, bytes, MADV_DONTFORK) != 0)) {
        status = fail(TENURE_OUT_OF_MEMORY, "the system refuses %s more: %m", SIZE_TEXT(bytes));
    } else {
        madvise(start, bytes, MADV_HUGEPAGE); /* some systems allow them for shared memory too */
        numa_prefer(*address, bytes, backing->node);
        fault_in(&(struct touch){.start = start, .bytes = bytes});
        CUresult result = host_pin(*address, bytes, false);
        status = result ? host_fail_to_pin(result, "cuMemHostRegister", bytes) : TENURE_OK;
    }
    if (status)
        munmap(start, bytes);
    return status;
}

/* Addresses that are still registered must not be mapped anew, so those are left as they are. */
static void destroy(uintptr_t address, size_t bytes, bool alive) {
    if (!alive || cuda.host_unregister((void *)address) == CUDA_SUCCESS)
        munmap((void *)address, bytes);
}

/* In a forked child the addresses were never mapped, or are someone else's by now. */
static void destroy_huge(uintptr_t address, size_t bytes, bool alive) {
    if (driver_is_ready())
        destroy(address, bytes, alive);
}

void pinned_slabs_init(struct backing *backing, int node, bool huge_pages) {
    static const struct slab_calls shared = {OUTLIVES_CONTEXT, create, destroy};
    static const struct slab_calls huge = {OUTLIVES_CONTEXT_BUT_NOT_FORK, create, destroy_huge};
    *backing = (struct backing){.slabs = huge_pages ? &huge : &shared,
                                .device = NO_DEVICE,
                                .node = node,
                                .granule = PINNED_GRANULE,
                                .largest_page = LARGEST_SHARED_SLAB,
                                .slab_alignment = SMALLEST_PAGE,
                                .capacity = host_total_bytes(NO_SWAP),
                                .free_bytes = host_pinnable_bytes};
}
