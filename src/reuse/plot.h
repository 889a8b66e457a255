/* Plots: the device memory that a tenant's graphs on one stream share.
 *
 * The libraries' pools give a capture's freed temporary to the next capture on that stream. They
 * do so only for a block that fits inside one piece that they got from the driver, and a program
 * can depend on that: a graph's result is safe from earlier graphs if it is larger than their
 * temporaries. So the memory of each block that a capture takes from the pool becomes a plot. Its
 * idle pieces serve any capture on the stream, and merge only with each other.
 *
 * A plot counts the living graphs that have had a piece of it, and nothing else gets its memory
 * while there is one. After the last, its idle pieces are clean. But if a block of it was freed
 * outside its capture, unnamed streams may still use that. Such a plot is then *spent*: its pieces
 * serve only their own stream, in a capture or not, until the device has been waited for.
 *
 * `plots` is the lane of a lease for graphs (pool/lease.h), in which the idle pieces lie. `graph`
 * is the lane of a capturing stream. The caller holds the account's lock throughout. */
#ifndef TENURE_REUSE_PLOT_H
#define TENURE_REUSE_PLOT_H

#include "order/fence.h"
#include "pool/lane.h"

/* Both of these add a fence to the list that the block will start with, which leads it back. */

/* Makes a plot of a block that has just been taken. Without memory for that, it is not shared. */
void plot_create(struct lane *plots, struct lane *graph, struct block *block, fence_id *fences);

/* A block from one idle piece, taken; or NULL. */
struct block *plots_take(struct lane *plots, struct lane *graph, const struct request *request,
                         fence_id *fences);

/* Moves some pieces to `own` for a request of that size. A capture's lane gets those that no other
 * graph has had, so that they can merge there. The lane of the stream's lease gets spent ones. */
void plots_yield(struct lane *plots, struct lane *own, size_t size);

/* Moves all spent pieces to the lane of the stream's lease. */
void plots_yield_spent(struct lane *plots, struct lane *own);

/* Takes a waiting block back into its plot, if it has one and its other fences allow that now. */
bool plot_receives(struct block *block);

/* If the lane's graph has ended, it lets go of its plots. */
void plots_leave(struct lane *graph);

/* Whether an idle block of such a lane is held by no graph. */
bool plot_is_spent(const struct block *piece);

/* Makes the spent pieces clean that a wait for the device has covered. */
void plots_clean_finished(struct lane *plots);

/* For any block whose memory has died with its context. */
void plot_forget(struct block *block);

#endif
