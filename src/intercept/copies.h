/* What the hooks on single copies can tell others. */
#ifndef TENURE_INTERCEPT_COPIES_H
#define TENURE_INTERCEPT_COPIES_H

#include "intercept/attach.h"
#include "transfer/crossing.h"

/* Whether a copy touches Tenure's pages, and a device other than its stream's. Only then is the
 * crossing of use. Zero stands for an end that has no address. */
bool copies_survey(CUdeviceptr target, CUdeviceptr source, CUstream stream,
                   struct crossing *crossing);

/* Makes the copy as cuMemcpy3D would. False if the driver needs no help with it. */
bool copies_perform_box(const CUDA_MEMCPY3D *box, CUresult *result);

#endif
