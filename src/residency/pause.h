/* Pausing the process: its pages leave the cards, and its calls wait at the gate until they are
 * back. No lock is held. */
#ifndef TENURE_RESIDENCY_PAUSE_H
#define TENURE_RESIDENCY_PAUSE_H

#include "ledger/account.h"

/* What ends a pause, beside pause_end(). */
enum waker { NO_CALL, ANY_CALL };

/* A pause is made in two steps, so that several processes can be brought to a stop together.
 *
 * The first makes this thread the keeper of a closed gate with no work behind it, in one try that
 * takes about so long at most. It also holds a process that is paused already. Either of the other
 * two ends the hold, and whatever fails leaves the process as it was. */
tenure_status pause_hold(uint64_t milliseconds);
tenure_status pause_held(enum waker waker);
void pause_let_go(void);

/* Ends a hold after a move that has left pages without their place. The process is paused, and its
 * next call brings them back. */
void pause_stranded(void);

/* Both steps, with several tries, at the program's own request. Any call ends such a pause, since
 * the thread that would may be waiting for the one that makes the call. */
tenure_status pause_begin(void);

/* The same for a process that has given no work since gate_arrivals() was as `arrivals`. It gives
 * way to any call that comes, and does nothing if the process is paused. */
tenure_status pause_begin_if_idle(uint64_t arrivals);

/* Leaves the process paused if it fails. */
tenure_status pause_end(void);

/* Comes after a trim that the program has asked for. If that has left much stranded, and the
 * process can be held, it splits the pages. */
void pause_split_stranded(struct account *account);

/* Holds the process for lodge_pages_of(), if it has no work left. It waits for another keeper. */
size_t pause_to_lodge(struct account *account, uint64_t deadline);

/* These take no lock. */
enum waker pause_waker(void);
void pause_set_waker(enum waker waker);
bool pause_is_on(void);
bool pause_waits_for_room(void);

/* The sum over all devices, or the part of one, as of the last move. */
tenure_pause_info pause_info(int device);

#endif
