/* Copies between devices that come by other calls than those of copies.c and batches.c: graphs'
 * copy nodes, copies of one-dimensional arrays, and the peer call in a capture. Their pages are
 * opened to the device that makes the copy, if that is another one and a peer. */
#ifndef TENURE_INTERCEPT_RARE_COPIES_H
#define TENURE_INTERCEPT_RARE_COPIES_H

#include "intercept/attach.h"

/* For a graph's copy node, which is to run in that context; or, given NULL, in that of either end.
 * Returns the context to give the driver. That is one of the pages' own device if the named one
 * cannot reach them, unless the node has pages of two devices. */
CUcontext rare_copies_open_for_node(const CUDA_MEMCPY3D *box, CUcontext context);

/* For the kinds of work from WORK_FROM_ARRAY on. False if the call is to be passed on. */
bool rare_copies_make(enum work work, bool per_thread, const uintptr_t *words, CUresult *result);

#endif
