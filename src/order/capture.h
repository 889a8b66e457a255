/* Graph captures: which are going on, and when their graphs are gone. */
#ifndef TENURE_ORDER_CAPTURE_H
#define TENURE_ORDER_CAPTURE_H

#include "order/timeline.h"

/* Whether work on the stream would join or break a capture. An error counts as yes. */
bool capture_involves(CUstream stream);

/* The same, but an error counts as no, so that a faulted context is not taken to be capturing. */
bool capture_is_certain(CUstream stream);

/* Whether work on the stream would join a capture that nothing has broken. */
bool capture_is_active(CUstream stream);

/* The timeline of a capturing stream, whose context is current. */
tenure_status capture_timeline(CUstream stream, struct context *context,
                               struct timeline **timeline);

/* Whether the capture with this id is certain to be going on. No lock may be held. */
bool capture_is_open(uint64_t id);

/* Whether a capture is going on in the context (in any, given NULL), as far as can be known: it has
 * been passed to Tenure or seen by the stand-in, or is on a blocking or a promised stream. No lock
 * may be held. */
bool capture_is_known(const struct context *context);

#endif
