/* Which library has made a call to the driver. No lock is held. */
#ifndef TENURE_INTERCEPT_LIBRARY_H
#define TENURE_INTERCEPT_LIBRARY_H

/* A shared runtime calls the driver for others, and finding out for whom means unwinding the stack.
 * Where that takes longer than the call itself, an earlier answer for the same depth of the same
 * thread's stack will do. */
enum certainty { EXACTLY, AS_LAST_TIME };

/* The name of the library that the address lies in. Each has one text, which lives for ever. */
const char *library_of(const void *caller, enum certainty certainty);

#endif
