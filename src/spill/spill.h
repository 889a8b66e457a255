/* Running a job that is larger than its card: tells each device's policy what is launched, and
 * moves the pages that it picks. serve/overflow.h has put them on the host to begin with.
 *
 * Any placement is right, so whatever cannot be done is simply left. No lock is held, and the
 * thread's last error stays as it is. */
#ifndef TENURE_SPILL_SPILL_H
#define TENURE_SPILL_SPILL_H

#include "pool/pool.h"
#include "spill/stopwatch.h"

/* Any of the device's pools that spill, or NULL. */
struct pool *spill_pool_of(const struct account *account);

/* Comes before a launch that names these bytes. Outside the gate it may move pages. It returns
 * what to time, which has no account if that is nothing. */
struct sample spill_before_launch(struct account *account, struct kernel kernel,
                                  const struct named *named, size_t count);

/* Launches that are not read call the second whenever the first says so. It may move pages. */
bool spill_look_is_due(void);
void spill_look(void);

/* Brings pages home if there is room, and sends some away if the card or the limit is overdrawn. */
void spill_settle(struct account *account);

/* Whether pages could make way for so many bytes, once no capture keeps them from moving. */
bool spill_could_make_room(struct account *account, size_t bytes);

/* Sends pages away until so many more bytes are free on the card. Says whether any have gone. An
 * allocation waits much longer for the device, since an overdraft can be settled later. */
enum room_for { AN_ALLOCATION, AN_OVERDRAFT };
bool spill_make_room(struct account *account, size_t bytes, enum room_for purpose);

#endif
