/* The fastest ways from a handle to its timeline, for streams of primary contexts, whose handles
 * last as long as the process. Like stream_recall(), they take no lock.
 *
 * For the legacy stream it is enough to ask for the current context's handle, which costs half of
 * what its id does. But a reset keeps that handle, so the timeline may be a dead context's. Its
 * memory still serves the stream in order, if it outlives contexts, and timeline_end_context() sees
 * to the fences. Nothing else may rely on the context that is found this way. */
#ifndef TENURE_ORDER_SHORTCUT_H
#define TENURE_ORDER_SHORTCUT_H

#include "order/stream.h"

/* Opens the shortcut to the stream, if it can have one. No lock is held. */
void shortcut_open(const struct stream *stream);

bool shortcut_to_legacy(struct stream *stream);
/* It does not ask whether the stream is capturing. */
bool shortcut_to_promised(CUstream handle, struct stream *stream);

#endif
