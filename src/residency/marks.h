/* What is known about pages before they move: which must not, and which need no saving. */
#ifndef TENURE_RESIDENCY_MARKS_H
#define TENURE_RESIDENCY_MARKS_H

#include "ledger/ledger.h"

/* Keeps the pages under these bytes on the card until they are given back, since something outside
 * the process may reach them. The caller is inside the gate. */
void marks_anchor(uintptr_t address, size_t bytes);

/* Device blocks that a thread allocates between these two are discardable. They nest, and the
 * second fails without a first. */
void marks_begin_discardable(void);
bool marks_end_discardable(void);

/* Of all threads together. While there is one, each allocation has to be noted. */
extern _Atomic unsigned discardable_scopes;
void marks_note_allocation(const struct request *request);

/* Adds the account's discardable blocks to their pages' `discardable_bytes`. The caller holds the
 * growth lock. */
void marks_count_discardable(struct account *account);

#endif
