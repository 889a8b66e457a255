/* What the stand-in has seen of streams and captures. Without one, it has seen nothing.
 *
 * CUDA has no call that checks for a capture and then queues work, so a capture that begins in
 * between would be broken. The stand-in lets none begin while a thread holds them back. */
#ifndef TENURE_ORDER_WATCH_H
#define TENURE_ORDER_WATCH_H

#include "driver/context.h"

void watch_start(void);
bool watch_is_on(void);

/* The program has made the stream, or is about to destroy it. */
void watch_add_stream(CUstream handle, const struct context *context);
void watch_remove_stream(CUstream handle);
bool watch_has_stream(CUstream handle);

/* Whether the stream can be taken as promised, since its end will be seen. */
bool watch_keeps_stream(CUstream handle, const struct context *context);

/* These go around a check for captures and the call that relies on it. They do not nest, and no
 * lock is taken in between but an inner one. */
void watch_hold_captures(void);
void watch_release_captures(void);

/* These go around the driver's call that begins a capture. The first fails for lack of memory, and
 * the second is told the capture's context, or NULL if that is not known. */
struct open_capture;
struct open_capture *watch_before_capture(CUstream handle);
void watch_after_capture(struct open_capture *capture, bool began, CUcontext context);

/* Whether a capture that began on the stream is going on; and that it is over. The context, which
 * may be NULL, tells one thread's own streams apart. */
bool watch_sees_capture_from(CUstream handle);
void watch_end_capture(CUstream handle, CUcontext context);

/* Whether one is going on in the context; in any, given NULL. */
bool watch_sees_capture(const struct context *context);

/* cuCtxSynchronize for the current context, unless a capture is seen there (anywhere, given NULL).
 * That gives CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, and is left whole. */
CUresult watch_synchronize(const struct context *context);

/* Its streams and captures have ended with it. */
void watch_end_context(const struct context *context);

#endif
