/* TENURE_SHARED blocks. Each is its own file, since a process can only be given a whole one. */
#ifndef TENURE_SHARE_SHARED_H
#define TENURE_SHARE_SHARED_H

#include "backing/shared_file.h"
#include "ledger/ledger.h"

/* No lock is held for these two. */
tenure_status shared_alloc(CUstream handle, struct request *request);

/* Maps `request->bytes` of another process's file. It takes the descriptor, also if it fails. */
tenure_status shared_import(int descriptor, size_t offset, struct request *request);

/* The file of a live shared block. The caller holds the account's lock. */
const struct shared_file *shared_file_of(struct range *range);

#endif
