/* Writes misuses to the trace, and puts them into words. The caller holds the trace's lock. */
#ifndef TENURE_TRACE_MISUSES_H
#define TENURE_TRACE_MISUSES_H

#include "trace/blocks.h"
#include "trace/trace.h"

struct noted_misuse {
    struct incident incident;
    struct call call;          /* that made it, or that found it out */
    struct traced_block block; /* its address is zero if it is not known */
    bool is_news;              /* the first of its sort at its place */
};

/* The lock may be let go meanwhile. */
struct noted_misuse misuses_note(struct incident incident);

/* Replaces the thread's error. */
void misuses_describe(const struct noted_misuse *misuse);

/* Writes those of the first places again, each with its count so far, to a file that has begun
 * again. That takes no more than misuses_records() records. */
void misuses_restate(void);
size_t misuses_records(void);

/* In a forked child. */
void misuses_forget(void);

#endif
