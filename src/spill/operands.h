/* The bytes that a launch names, as far as its arguments tell. No lock is held. */
#ifndef TENURE_SPILL_OPERANDS_H
#define TENURE_SPILL_OPERANDS_H

#include "ledger/account.h"
#include "spill/history.h"

/* It starts zeroed. Whatever does not fit in memory is left out, and so are other devices' bytes.
 */
struct operands {
    struct account *account; /* of the first block that was named */
    struct named *named;
    size_t count, capacity;
};

/* If the word points into a live block that can spill, adds so many bytes from there, or as many as
 * the block has. */
void operands_add_pointer(struct operands *operands, uint64_t word, size_t bytes);

/* Tries each aligned word of an argument. It is an argument_reader for a struct operands. */
void operands_scan(void *operands, const void *argument, size_t bytes);

void operands_add(struct operands *operands, struct named named);

/* Sorts them, and ends each where the next begins, as the slices of one buffer do. Returns the sum
 * of their bytes. */
uint64_t operands_finish(struct operands *operands);

void operands_clear(struct operands *operands);

#endif
