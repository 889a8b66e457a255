/* Moving all of the process's pages off the cards, and back. No lock is held. */
#ifndef TENURE_RESIDENCY_MOVE_H
#define TENURE_RESIDENCY_MOVE_H

#include "ledger/account.h"

/* For these two the caller is the keeper of a closed gate, behind which no work is left. */

/* Takes all pages that can leave, or fails and takes none. */
tenure_status move_out(void);

/* Brings all back, or fails and brings none. The store is left to the caller. `full` gets the
 * device that had no room, if any. */
tenure_status move_in(int *full);

/* `staying_bytes` is all else that the account has on its card. */
tenure_pause_info move_count(struct account *account);

#endif
