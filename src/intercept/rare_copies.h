/* Copies between devices that the stand-in cannot send on a detour. Their pages are opened to the
 * device that makes the copy instead, if that is another one and a peer. */
#ifndef TENURE_INTERCEPT_RARE_COPIES_H
#define TENURE_INTERCEPT_RARE_COPIES_H

#include "intercept/hooks.h"

/* For a graph's copy node, which runs in that context; or, given NULL, in that of either end. */
void rare_copies_open_for_node(const CUDA_MEMCPY3D *box, CUcontext context);

/* For the kinds of work from WORK_FROM_ARRAY on. */
void rare_copies_open_for_work(enum work work, const uintptr_t *words);

#endif
