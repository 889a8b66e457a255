/* Call sites: the texts, places and stacks of docs/trace-format.md. Each gets its
 * number, and its record in the file, when it is first seen. For lack of memory the number is zero.
 *
 * The caller holds the trace's lock, unless a function says otherwise. */
#ifndef TENURE_TRACE_SITES_H
#define TENURE_TRACE_SITES_H

#include "ledger/ledger.h"

extern struct lock trace_lock;

/* The first unwinding loads a library. No lock is held for this one. */
void sites_load_unwinder(void);

void sites_set_source(tenure_stack_walker walk, tenure_frame_reader read);

/* One step of a hash. At 64 bits, the hash is taken for the thing. */
static inline uint64_t sites_mix(uint64_t hash, uint64_t word) {
    hash = (hash * UINT64_C(0xd6e8feb86659fd93) + word) * GOLDEN_RATIO;
    return hash ^ hash >> 29;
}

uint32_t sites_text(const char *text);

struct call {
    uint64_t stream;
    uint32_t thread, stack;
};

/* Whom a thread that is not running interpreted code works for. */
enum errand { FOR_THE_PROGRAM, FOR_A_LIBRARY, AS_BEFORE };

/* This thread's present call. The lock may be let go meanwhile. */
struct call sites_call(CUstream stream, enum errand errand);

/* The same, but with no stack if that is an interpreter's and is deep. */
struct call sites_call_if_shallow(CUstream stream);

uint32_t sites_stack_count(void);

/* Not zero, and the same for stacks that have the same lines. */
uint64_t sites_lines_key(uint32_t stack);

/* Finds the lines of the program's places in machine code. No lock is held. */
void sites_look_up(void);

/* These add to the thread's error. The first adds the user's line, as "main.c:12 in f". The second
 * adds up to two more frames, as "train.py:9 in main > gpt2.py:80 in forward > linear.py:12 in f".
 */
void sites_append_line(uint32_t stack);
void sites_append_outline(uint32_t stack);

/* Writes all of them again, with the same numbers, to a file that has begun again. That takes
 * sites_records() records. */
void sites_restate(void);
uint64_t sites_records(void);

/* In a forked child, whose file starts afresh. */
void sites_forget(void);

#endif
