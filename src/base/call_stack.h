/* The return addresses on the calling thread's stack.
 *
 * backtrace() gives the same. But before glibc 2.34 its first call holds a lock while it waits for
 * the loader, which may be running a constructor that allocates. */
#ifndef TENURE_BASE_CALL_STACK_H
#define TENURE_BASE_CALL_STACK_H

/* Returns how many it has stored, of which the first is in its caller. The first call loads GCC's
 * unwinder, so no lock may be held for that one. Without the unwinder there are none. */
int call_stack(void **addresses, int most);

#endif
