/* What the hooks on single copies can tell others. */
#ifndef TENURE_INTERCEPT_COPIES_H
#define TENURE_INTERCEPT_COPIES_H

#include "intercept/attach.h"

/* Opens the pages at both ends to the stream's device, as far as it is a peer. Returns whether the
 * driver can then make the copy with no detour. Zero stands for an end that has no address. */
bool copies_open_ends(CUdeviceptr target, CUdeviceptr source, CUstream stream);

#endif
