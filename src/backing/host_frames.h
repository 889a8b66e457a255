/* Host memory for pages at a device's addresses, which kernels reach over the bus.
 *
 * A *frame* is the memory behind a page, on the card or on the host. In a backing that spills all
 * pages have one size, so any frame fits any page. */
#ifndef TENURE_BACKING_HOST_FRAMES_H
#define TENURE_BACKING_HOST_FRAMES_H

#include "backing/backing.h"

/* Whether any backing spills. */
extern _Atomic bool host_frames_are_offered;

/* Whether any has been made and not released. It takes no lock. */
bool host_frames_exist(void);

/* Makes a new backing of device pages one that spills, if the driver has such frames. */
tenure_status host_frames_offer(struct backing *backing);

/* What is kept free on the card, since the driver cannot ask for room for its modules. */
size_t host_frames_margin(size_t capacity);

/* For the rest, the caller holds no inner lock. */

/* One of any size, which nothing here counts. It ends as a frame on the card does. */
tenure_status host_frame_make(int device, size_t bytes, uint64_t *frame);

/* How many more bytes of them the host can spare. */
size_t host_frames_room(const struct backing *backing);

tenure_status host_frames_take(const struct backing *backing, uint64_t *frame);

/* The frame is mapped nowhere. They are slow to make, so it is kept in a stock for a while. */
void host_frames_give_back(const struct backing *backing, uint64_t frame);

/* For one that another process may have seen. */
void host_frames_release(const struct backing *backing, uint64_t frame);

size_t host_frames_stocked_bytes(void);

/* These release the frames in stock: those that have long been there, or all. */
void host_frames_expire(void);
void host_frames_empty_stocks(void);

#endif
