/* Adopting another allocator's block: finding out what it is and where it came from. */
#ifndef TENURE_OUTSIDE_FOREIGN_H
#define TENURE_OUTSIDE_FOREIGN_H

#include "ledger/ledger.h"

/* `request` names the block. No lock is held. */
tenure_status foreign_adopt(tenure_kind kind, struct request *request, tenure_deleter deleter,
                            void *argument);

#endif
