/* Leaving a program the time to launch on a block that it has freed, although it has allocated
 * since.
 *
 * `kernel(x.contiguous().data_ptr(), out.new_empty(n))` frees before it launches, and may compile
 * the kernel in between. A library's pool allows that, if the new block happens to lie elsewhere.
 */
#ifndef TENURE_SERVE_GRACE_H
#define TENURE_SERVE_GRACE_H

#include "ledger/account.h"

/* It changes with each allocation or free in the account, and with each call at the gate. */
uint64_t grace_count_calls(struct account *account);

/* Called a few times a second, to learn for how long the program has made no call. */
void grace_tick(void);

/* Says whether no launch can still be on its way for what was freed before this call. That is so
 * once each busy thread has given work since, or the program and its children have slept for a
 * while, or it has made no call for a minute. It waits up to a second and a half for that. */
bool grace_wait(void);

#endif
