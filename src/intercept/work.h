/* Showing a device's work to spill/spill.h. Each of these does nothing unless the process can
 * spill.
 */
#ifndef TENURE_INTERCEPT_WORK_H
#define TENURE_INTERCEPT_WORK_H

#include "intercept/hooks.h"

/* A copy or a set streams, so no page moves for it. An end that is in no block is passed over. */
void work_note_copy(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream);

/* Launches the graph. The thread is inside the gate, and leaves it for a moment. */
CUresult work_launch_graph(graph_launch_call *pass_on, CUgraphExec graph, CUstream stream);

/* Calls it with all sixteen words. */
CUresult work_pass_on(any_call *pass_on, const uintptr_t *w);

#endif
