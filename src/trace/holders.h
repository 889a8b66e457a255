/* Names the call stacks that hold the memory, for the out-of-memory message. */
#ifndef TENURE_TRACE_HOLDERS_H
#define TENURE_TRACE_HOLDERS_H

#include "ledger/account.h"

/* Adds those that hold most of the account to the thread's error, as far as there is room. The
 * caller holds the trace's lock. */
void holders_append(const struct account *account);

#endif
