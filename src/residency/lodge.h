/* Lodging on the host the idle pages that hold a tenant's recent blocks (pool/recent.h).
 *
 * Such a page gets a frame of host memory at the same addresses, so a late launch on it is still
 * right. It serves no new block and is not counted as reserved. It ends once its lane has served
 * again, its context has ended, or memory runs out. No lock is held. */
#ifndef TENURE_RESIDENCY_LODGE_H
#define TENURE_RESIDENCY_LODGE_H

#include "ledger/account.h"

/* A borrower fails if lodging does, and on a busy host even an idle device answers late. */
enum { LODGE_PATIENCE_MILLISECONDS = 300 };

bool lodge_may_gain(struct account *account);

/* Goes on until the deadline, in milliseconds, or until a call waits at the gate. Returns the bytes
 * that have left the card. The caller and `stranded` are as for split_pages_of(). */
size_t lodge_pages_of(struct account *account, uint64_t deadline, bool *stranded);

/* If this thread's lodging has stopped on a short host since it last asked, how much host memory
 * has to be available for it to go on; or zero. */
size_t lodge_take_want(void);

/* What is missing of a lender's want, as seen from here. So a lender whose own container is full
 * does not make the host seem short. */
size_t lodge_host_lacks(size_t want);

size_t lodge_bytes(int device);

/* Called a few times a second, to end the pages that are due. */
void lodge_tick(void);

/* For a process that is about to borrow so many bytes. It ends them all, unless the host has room
 * for the lender to lodge that much. */
void lodge_make_way(size_t bytes);

/* Ends them all for a lender that lacks so much host memory, if they have that much. They need not
 * cover the loan, since other borrowers may give way too. Says whether any went. */
bool lodge_give_way(size_t lacking);

/* No more are lodged from now on, since the process is exiting. */
void lodge_stop(void);

#endif
