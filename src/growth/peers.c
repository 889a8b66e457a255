#include "growth/peers.h"

#include "growth/grow.h"

static _Atomic uint64_t in_use;
static _Atomic bool all_are_wanted;

tenure_status peers_open(int device, int peer) {
    CUdevice holder, user;
    tenure_status status = device_handle(device, &holder);
    if (status || (status = device_handle(peer, &user)) || peer == device)
        return status;
    int possible;
    CUresult result = cuda.device_can_access_peer(&possible, user, holder);
    if (result)
        return driver_fail(result, "cuDeviceCanAccessPeer");
    if (!possible)
        return fail(TENURE_UNSUPPORTED,
                    "device %d has no path to the memory of device %d; use tenure_copy() instead",
                    peer, device);
    return grow_add_peer(device, peer);
}

bool peers_try(int device, int peer) {
    return access_is_open(device, peer) ||
           (!access_was_refused(device, peer) && peers_open(device, peer) == TENURE_OK);
}

/* Each caller goes through all pairs, so none returns while another is half way through one. */
void peers_note_use(int device) {
    uint64_t bit = UINT64_C(1) << device;
    uint64_t devices = atomic_fetch_or(&in_use, bit) | bit;
    if (!atomic_load(&all_are_wanted))
        return;
    for (uint64_t holders = devices; holders; holders &= holders - 1)
        for (uint64_t users = devices & ~(holders & -holders); users; users &= users - 1)
            peers_try(__builtin_ctzll(holders), __builtin_ctzll(users));
}

void peers_open_all(int device) {
    atomic_store(&all_are_wanted, true);
    peers_note_use(device);
}
