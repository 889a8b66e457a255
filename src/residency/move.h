/* Changing the place of pages that hold live blocks. No other module does.
 *
 * A page is first *saved*, which copies it to the host, and then unmapped. It is saved until all
 * pages are back, so a step that fails leaves nothing that a repeat cannot mend.
 *
 * The caller is the keeper of a closed gate, behind which no work is left, and holds no lock. */
#ifndef TENURE_RESIDENCY_MOVE_H
#define TENURE_RESIDENCY_MOVE_H

#include "ledger/account.h"

/* Takes all pages off the cards that can leave them, or fails and takes none. */
tenure_status move_out(void);

/* Brings all back, or fails and brings none. The store is left to the caller. `full` gets the
 * device that had no room, if any. */
tenure_status move_in(int *full);

/* Gives back the idle parts of the account's partly live pages, until so many bytes are gone, and
 * returns how many are. `stranded` is set if live bytes have had to stay on the host: then the gate
 * must not open before move_in() has succeeded. */
size_t move_split(struct account *account, size_t wanted, bool *stranded);

/* These two may be called at any time. */

/* Whether move_split() may gain anything. */
bool move_would_split(struct account *account);

/* `staying_bytes` is all else that the account has on its card. */
tenure_pause_info move_count(struct account *account);

#endif
