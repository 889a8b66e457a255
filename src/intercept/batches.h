/* Batches of copies, and the calls that make one copy with a batch's attributes.
 *
 * The driver gets a batch whole if its stream's device can be given access to every end. Otherwise
 * the copies are made one by one, each on a detour if it needs one: see transfer/crossing.h. One
 * that touches a single device still goes by the program's own call, so that the driver applies its
 * attributes. */
#ifndef TENURE_INTERCEPT_BATCHES_H
#define TENURE_INTERCEPT_BATCHES_H

#include "intercept/attach.h"

/* For the kinds of work from WORK_RUN to WORK_BOXES_V1. False if the call is to be passed on. */
bool batches_take_apart(enum work work, bool per_thread, any_call *pass_on, const uintptr_t *words,
                        CUresult *result);

#endif
