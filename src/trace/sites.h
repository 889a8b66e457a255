/* Call sites: the texts, places, stacks, calls and origins of docs/trace-format.md. Each gets its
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

uint32_t sites_text(const char *text);

/* Whom a thread that is not running interpreted code works for. */
enum errand { FOR_THE_PROGRAM, FOR_A_LIBRARY, AS_BEFORE };

/* This thread's present call. The lock may be let go meanwhile. */
uint32_t sites_call(CUstream stream, enum errand errand);

uint32_t sites_origin(uint32_t call, const struct account *account, const struct request *request,
                      bool only_counted);

/* Follows an origin's live bytes. */
void sites_count(uint32_t origin, int64_t bytes);

uint32_t sites_call_of(uint32_t origin);

/* Finds the lines of the program's places in machine code. No lock is held. */
void sites_look_up(void);

/* These add to the thread's error: the user's line of a call, as "main.c:12 in f", and the lines
 * that hold most of an account. */
void sites_append_call(uint32_t call);
void sites_append_largest(const struct account *account);

/* In a forked child, whose file starts afresh. */
void sites_forget(void);

#endif
