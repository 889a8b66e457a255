/* Counting memory that the driver holds for the program. Each piece is an adopted block of a
 * client's. One that has no address, or none that lasts, gets a made-up one. */
#ifndef TENURE_INTERCEPT_COUNTED_H
#define TENURE_INTERCEPT_COUNTED_H

#include "intercept/known.h"
#include "intercept/pledge.h"

/* Guards the records that lead from the driver's handles to such pieces. It is held across the call
 * that ends a handle, since the driver may give the same one to another thread at once. */
void counted_lock(void);
void counted_unlock(void);

/* For the rest no other lock is held. What cannot be counted, for lack of memory, is left out. A
 * count takes the place of its pledge, which may be NULL, in one step. */

/* A block that tenure_free() can give back to the driver. */
void counted_add_block(struct manner manner, tenure_kind kind, int device, uintptr_t address,
                       size_t bytes, struct pledge *pledge);

/* Returns its made-up address, or zero. It has none if it has no bytes. */
uintptr_t counted_add(struct manner manner, int device, size_t bytes, struct pledge *pledge);

/* Tells the trace if the call for these bytes has run out of memory. Returns the result. */
CUresult counted_outcome(struct manner manner, tenure_kind kind, int device, size_t bytes,
                         CUresult result);

/* Ends the count of either sort, and says whether there was one: its context's end may have come
 * first. */
bool counted_remove(uintptr_t address);
/* The same, and if there was one, a pledge takes its place in one step. */
bool counted_trade(uintptr_t address, struct pledge *pledge);

#endif
