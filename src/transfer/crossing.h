/* Copies whose ends are not all on their stream's device.
 *
 * The driver finds its own way to memory that belongs to a context. Mapped pages belong to none,
 * and a plain copy refuses them unless its stream's device has access. Such a copy takes a detour,
 * over a stream on each of the other devices, with events that keep it in its own stream's order.
 * So whatever waits for all work on those devices, as a free may, waits for the copy too.
 *
 * No lock is held. */
#ifndef TENURE_TRANSFER_CROSSING_H
#define TENURE_TRANSFER_CROSSING_H

#include "driver/context.h"

/* Where one end of a copy lies. */
struct shore {
    int device;        /* NO_DEVICE unless it is device memory */
    CUcontext context; /* that it belongs to, or NULL */
    bool in_pages;     /* of Tenure's, its own or imported */
};

/* The first asks only the ledger, and knows no memory but Tenure's pages. */
struct shore shore_in_pages(uintptr_t address);
struct shore shore_at(uintptr_t address);

struct crossing {
    struct shore to, from;
    struct context *context; /* of the stream */
    CUstream stream;
    bool in_capture; /* which the streams of a detour then join */
};

static inline bool crossing_leaves_device(const struct crossing *crossing, struct shore shore) {
    return shore.device != NO_DEVICE && shore.device != crossing->context->device;
}

/* Then the copy needs the driver's peer call on a detour, and otherwise a plain one. */
static inline bool crossing_joins_devices(const struct crossing *crossing) {
    return crossing->to.device != NO_DEVICE && crossing->from.device != NO_DEVICE;
}

/* Whether a plain copy on the stream will do. */
bool crossing_is_plain(const struct crossing *crossing);

/* For a capture, which cannot hold a peer call. False if an end stays closed to the stream. */
bool crossing_open_pages(const struct crossing *crossing);

/* Queues the copy on `detour`, whose context is current and whose shores have contexts. */
typedef CUresult crossing_step(const struct crossing *detour, const void *argument);

/* In a capture, the step must make no peer call: see transfer/bridge.h. */
CUresult crossing_detour(const struct crossing *crossing, crossing_step *step,
                         const void *argument);

/* A step that copies a run of bytes, in which pageable memory is treated as the driver treats it.
 */
CUresult crossing_carry(const struct crossing *detour, uintptr_t target, uintptr_t source,
                        size_t bytes);

/* cuMemcpyAsync for any two ends. The stream is not capturing, and its context is current. */
CUresult crossing_copy(uintptr_t target, uintptr_t source, size_t bytes, struct context *context,
                       CUstream stream);

/* Makes one stream wait for what the other has been given so far. */
CUresult crossing_order(struct context *later_context, CUstream later,
                        struct context *earlier_context, CUstream earlier);

#endif
