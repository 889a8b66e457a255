/* Giving back the idle parts of partly live pages. No lock is held. */
#ifndef TENURE_RESIDENCY_SPLIT_H
#define TENURE_RESIDENCY_SPLIT_H

#include "ledger/account.h"

bool split_may_gain(struct account *account);

/* The clean bytes that a split would give back now. */
size_t split_gain(struct account *account);

/* Goes on until so many bytes are gone, and returns how many are. The caller is as for move_out().
 * `stranded` is set if live bytes have had to stay on the host: then the gate must not open before
 * move_in() has succeeded. */
size_t split_pages_of(struct account *account, size_t wanted, bool *stranded);

#endif
