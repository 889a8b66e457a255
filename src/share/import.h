/* The importer's side: turning a token into a block of this process. No lock is held. */
#ifndef TENURE_SHARE_IMPORT_H
#define TENURE_SHARE_IMPORT_H

#include "ledger/ledger.h"
#include "share/token.h"

/* `request` asks for the token's bytes, of which there are some. Its device, if it has one,
 * is the one whose kernels must reach them. */
tenure_status import_block(struct token token, struct request *request);

#endif
