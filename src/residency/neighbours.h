/* The same user's other Tenure processes, as far as they take orders: see control/server.h. */
#ifndef TENURE_RESIDENCY_NEIGHBOURS_H
#define TENURE_RESIDENCY_NEIGHBOURS_H

#include "driver/device.h"

#include <sys/socket.h>
#include <sys/un.h>

/* The abstract address of this process's control socket, which stays the same. Returns its length.
 */
socklen_t neighbours_own_address(struct sockaddr_un *address);

/* Whether the option `lend` lets this process lend and borrow. */
bool neighbours_share_cards(void);

struct card_name {
    char text[2 * sizeof(CUuuid) + 1];
};

/* The device's UUID in hexadecimal; empty if the driver does not tell it. */
struct card_name neighbours_name_card(int device);

/* One that resumes keeps its lodged pages for the call that wakes it, unless a lender turns out to
 * need their room. */
enum borrower { BORROWER_WORKS, BORROWER_RESUMES };

/* Asks them all for their idle pages on the device, if that could leave so many bytes free. It
 * waits a few seconds at most for each part that comes, and holds no lock. It says whether there is
 * any neighbour, since one may also have made room for another borrower, or by ending. */
bool neighbours_borrow(int device, size_t needed, enum borrower borrower);

#endif
