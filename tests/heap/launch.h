/* Runs jobs on either driver, and what the heap's tests check afterwards.
 *
 * On the CPU driver a job is a host function that starts threads. They are warps of one lane, or of
 * several that keep in step if the test's argument is "warps". If it is "jostled", they often give
 * up their core just before an atomic. */
#ifndef TENURE_TESTS_LAUNCH_H
#define TENURE_TESTS_LAUNCH_H

#include "heap/job.h"
#include "scenarios/scenario.h"

#define AWAIT(condition)                                                                           \
    for (uint64_t end = now_milliseconds() + GATE_LONG; !(condition); sleep_milliseconds(1))       \
    CHECK(now_milliseconds() < end)

/* Makes device 0 current, with a heap of this size. Skips on a GPU if nvcc built no kernel. */
tenure_heap use_heap(size_t bytes);

/* The first where threads are dear, the second on a GPU. */
size_t scaled(size_t on_cpu, size_t on_gpu);

/* Its blocks start as NULL. */
struct job new_job(tenure_heap heap, size_t count, size_t least_bytes, size_t most_bytes);
/* The same with the blocks of another job, for after a reset. */
struct job job_of(tenure_heap heap, void *const *blocks, size_t count);
struct job every(struct job job, unsigned nth);
struct job all_but_every(struct job job, unsigned nth);

void launch(struct job job, unsigned steps, CUstream stream);
/* Launches on the default stream, waits without settling, and checks that no block was damaged. */
void run(struct job job, unsigned steps);

size_t bytes_of(struct job job, unsigned thread);
/* How many of its blocks are not NULL. */
size_t granted(struct job job);
/* No two overlap, and each is aligned. */
void check_disjoint(struct job job);
/* Reads one block with tenure_copy(), and checks what the kernel wrote. */
void check_on_host(struct job job, unsigned thread);

tenure_heap_info heap_info_of(int device);
tenure_stats kernel_stats(void);
/* The heap has no live block, and a kernel can have all of its bytes. */
void check_heap_is_empty(tenure_heap heap);

/* Serves launch(). */
void run_on_threads(const struct job *job, unsigned lanes, bool jostled);

#endif
