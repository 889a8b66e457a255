/* The hooks on peer access. The driver's calls do not reach mapped pages, whose access is never
 * taken away again. And Tenure may have enabled a peer for its slabs, which the program must not
 * notice. */
#include "growth/grow.h"
#include "intercept/attach.h"

static tenure_status find_both(CUcontext peer, struct context **current, struct context **other) {
    tenure_status status = context_current(current);
    return status ? status : !*current ? TENURE_DRIVER_ERROR : context_of_handle(peer, other);
}

CUresult hook_enable_peer(enable_peer_call *pass_on, CUcontext peer, unsigned flags) {
    CUresult result = pass_on(peer, flags);
    if (result && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        return result;
    struct context *current, *other;
    tenure_status status = find_both(peer, &current, &other);
    if (!status && other->device != current->device &&
        !(device_peers(other->device) >> current->device & 1))
        status = grow_add_peer(other->device, current->device);
    if (status && !result && cuda.context_disable_peer)
        cuda.context_disable_peer(peer);
    if (status)
        return result_for(status);
    bool had =
        atomic_fetch_or(&current->enabled_peers, UINT64_C(1) << other->device) >> other->device & 1;
    return had ? result : CUDA_SUCCESS;
}

CUresult hook_disable_peer(disable_peer_call *pass_on, CUcontext peer) {
    CUresult result = pass_on(peer);
    struct context *current, *other;
    if (!result && find_both(peer, &current, &other) == TENURE_OK)
        atomic_fetch_and(&current->enabled_peers, ~(UINT64_C(1) << other->device));
    return result;
}
