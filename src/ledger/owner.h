/* Owners: named groups of live blocks, each with counts of its own.
 *
 * Its counts are shares of the accounts, under their locks. Its list runs through its blocks'
 * `previous` and `next`, under the owner's lock. A library allocates too often for that lock, and
 * is hardly ever released. So its blocks in device pages are *unlisted*, and are found by a search.
 */
#ifndef TENURE_LEDGER_OWNER_H
#define TENURE_LEDGER_OWNER_H

#include "ledger/account.h"

tenure_status owner_create(tenure_owner *handle, const char *name);

/* The owner's blocks are ones that the program has asked the driver for. */
void owner_give_to_stand_in(tenure_owner handle);
/* Also takes the number that a block holds, which outlasts the handle of an owner being closed. */
bool owner_is_stand_ins(tenure_owner handle);

struct owner_name {
    char text[64];
};

/* Empty for no owner. */
struct owner_name owner_name(tenure_owner handle);

/* The next owner with that name (with any, given NULL), after `last` or from the start given zero;
 * or zero. */
tenure_owner owner_next_named(const char *name, tenure_owner last);

/* Refuses a handle that never was, or no longer is, an owner's. */
tenure_status owner_check(tenure_owner handle);

/* NULL for no owner. It also takes the number that a block holds. */
struct share *owner_share(tenure_owner handle, const struct account *account);

/* These two leave the counts alone. The caller holds the lock that guards the block, whose other
 * fields are final. A block for an owner that has just been closed stays without one, and the first
 * then returns false. An unlisted block must be in its account's index for as long as it lives. */
bool owner_link(tenure_owner handle, struct block *block, bool unlisted);
void owner_unlink(struct block *block);

/* The same with the counts. The caller holds the account's lock and no tally's. */
void owner_add(tenure_owner handle, struct block *block, struct account *account, bool unlisted);
void owner_remove(struct block *block, const struct account *account);

/* Zero if the block has none. */
tenure_owner owner_of(const struct block *block);

typedef tenure_status block_freer(uintptr_t address, uint64_t generation, CUstream stream);

/* Calls `free_block` for the blocks that the owner has now, with no lock held. With `close`, the
 * handle is refused from the start of the call on. */
tenure_status owner_empty(tenure_owner handle, bool close, CUstream stream,
                          block_freer *free_block);

/* Its live bytes with their padding. The caller holds the account's lock; for the rest, none. */
uint64_t owner_used_bytes(tenure_owner handle, struct account *account);

tenure_stats owner_read(tenure_owner handle, struct account *account);
/* Reads its counts, and lowers that peak to the present value. */
tenure_stats owner_take_peak(tenure_owner handle, struct account *account);
void owners_reset_peaks(struct account *account);

/* Adds " (cupy 55.4 GiB, torch 21.5 GiB)" to the error message, if there are owners. */
void owners_append_largest(struct account *account);

#endif
