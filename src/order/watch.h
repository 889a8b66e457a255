/* What the stand-in has seen of streams and captures. Without one, it has seen nothing.
 *
 * CUDA has no call that checks for a capture and then queues work, so a capture that begins in
 * between would be broken. The stand-in lets none begin while a thread holds them back. */
#ifndef TENURE_ORDER_WATCH_H
#define TENURE_ORDER_WATCH_H

#include "driver/context.h"

/* Set while this thread serves a call that was made to the driver. Its caller may hold locks that
 * the program's deleters and pressure handlers need, so those are not run. */
extern _Thread_local bool inside_driver_call;

void watch_start(void);
bool watch_is_on(void);

/* The program has made the stream, or is about to destroy it. The first returns whether an earlier
 * stream with that handle was still taken as promised, since its end has not been seen. */
bool watch_add_stream(CUstream handle, const struct context *context);
void watch_remove_stream(CUstream handle);

/* Whether the stream can be taken as promised, since its end will be seen. */
bool watch_keeps_stream(CUstream handle, const struct context *context);

/* These go around a check for captures in the context and the call that relies on it. They do not
 * nest, and no lock is taken in between but an inner one. */
void watch_hold_captures(struct context *context);
void watch_release_captures(struct context *context);

/* These go around a call that makes a stream of the context begin or join a capture. */
void watch_before_capturing(struct context *context);
void watch_after_capturing(struct context *context);

/* A record is made before the capture begins, since that can fail. The second call takes it over,
 * and is made before watch_after_capturing(). A NULL context stands for any. */
struct open_capture *watch_prepare_capture(CUstream handle, const struct context *context);
void watch_add_capture(struct open_capture *capture, bool began);

/* Whether a capture that began on the stream is going on; and that it is over. The context, which
 * may be NULL, tells one thread's own streams apart. */
bool watch_sees_capture_from(CUstream handle);
void watch_end_capture(CUstream handle, const struct context *context);

/* Whether one is going on in the context; in any, given NULL. */
bool watch_sees_capture(const struct context *context);

/* cuCtxSynchronize for the context, which is current, unless a capture is seen in `among`
 * (anywhere, given NULL). That gives CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, and is left whole. */
CUresult watch_synchronize(struct context *context, const struct context *among);

/* Its streams and captures have ended with it. */
void watch_end_context(const struct context *context);

#endif
