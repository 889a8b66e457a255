/* The calls and origins of docs/trace-format.md, and their numbers in the file.
 *
 * A program can make new threads and streams without end, so nothing is kept by number. Only recent
 * numbers are remembered, and one that has been forgotten is defined again as a new one.
 *
 * The caller holds the trace's lock. */
#ifndef TENURE_TRACE_ORIGINS_H
#define TENURE_TRACE_ORIGINS_H

#include "trace/sites.h"

struct origin {
    struct call call;
    uint32_t owner, tag; /* texts */
    int16_t device;
    uint8_t kind;
    bool only_counted;
};

struct origin origins_describe(struct call call, const struct account *account,
                               const struct request *request, bool only_counted);

/* Each defines it in the file if need be. Zero once the format's numbers have run out. */
uint32_t origins_call_number(struct call call);
uint32_t origins_number(struct origin origin);

/* How many origins the file has. */
uint32_t origins_count(void);

/* For a file that starts afresh. */
void origins_forget(void);

#endif
