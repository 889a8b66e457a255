#include "peers.h"

#include "device.h"

static uint64_t connections[MAX_DEVICES];

bool peers_have_a_path(CUdevice device, CUdevice peer) {
    return device != peer && device / settings()->peer_group == peer / settings()->peer_group;
}

static bool is_full(CUdevice device) {
    return __builtin_popcountll(connections[device]) >= settings()->max_peers;
}

CUresult peers_connect(CUdevice device, CUdevice peer, CUresult no_path) {
    if (device == peer || connections[device] & device_bit(peer))
        return CUDA_SUCCESS;
    if (!peers_have_a_path(device, peer))
        return no_path;
    if (is_full(device) || is_full(peer))
        return CUDA_ERROR_TOO_MANY_PEERS;
    connections[device] |= device_bit(peer);
    connections[peer] |= device_bit(device);
    return CUDA_SUCCESS;
}

CUresult peers_connect_all(CUdevice holder, const CUmemAccessDesc *access, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (access[i].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE)
            TRY(peers_connect(access[i].location.id, holder, CUDA_ERROR_INVALID_DEVICE));
    return CUDA_SUCCESS;
}
