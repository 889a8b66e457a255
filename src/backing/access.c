/* Which devices have access to a device's memory, and giving mapped pages that access. */
#include "backing/backing.h"

static struct {
    _Atomic uint64_t peers;
    _Atomic uint64_t settled; /* those that every page has been offered to */
    _Atomic uint64_t refused; /* by the driver, for some of the memory */
    struct borrowed_pages *borrowed;
} devices[MAX_DEVICES];

static _Atomic uint64_t in_refusals;

/* Guards the lists of borrowed pages, and is held while those are opened. */
STATIC_LOCK(borrowed_lock, LOCK_BORROWED)

uint64_t device_peers(int device) {
    return atomic_load(&devices[device].peers);
}

bool access_is_open(int device, int peer) {
    return !access_was_refused(device, peer) && atomic_load(&devices[device].settled) >> peer & 1;
}

bool access_was_refused(int device, int peer) {
    return atomic_load(&devices[device].refused) >> peer & 1;
}

bool access_has_met_refusal(int device) {
    return atomic_load(&in_refusals) >> device & 1;
}

void access_begin(int device, int peer) {
    uint64_t bit = UINT64_C(1) << peer;
    if (access_was_refused(device, peer)) {
        atomic_fetch_and(&devices[device].settled, ~bit);
        atomic_fetch_and(&devices[device].refused, ~bit);
    }
    atomic_fetch_or(&devices[device].peers, bit);
}

void access_settle(int device, int peer) {
    atomic_fetch_or(&devices[device].settled, UINT64_C(1) << peer);
}

void access_withdraw(int device, int peer) {
    atomic_fetch_and(&devices[device].peers, ~(UINT64_C(1) << peer));
}

static bool is_refusal(CUresult result) {
    return result == CUDA_ERROR_TOO_MANY_PEERS || result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED ||
           result == CUDA_ERROR_INVALID_DEVICE;
}

CUresult access_absorb_refusal(int device, int peer, CUresult result) {
    if (!is_refusal(result))
        return result;
    atomic_fetch_or(&devices[device].refused, UINT64_C(1) << peer);
    atomic_fetch_or(&in_refusals, UINT64_C(1) << device | UINT64_C(1) << peer);
    return CUDA_SUCCESS;
}

static CUresult grant(uint64_t users, uintptr_t address, size_t bytes) {
    CUmemAccessDesc access[MAX_DEVICES];
    size_t count = 0;
    for (; users; users &= users - 1)
        access[count++] = (CUmemAccessDesc){
            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = __builtin_ctzll(users)},
            .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuda.page_set_access(address, bytes, access, count);
}

CUresult access_grant(int device, uintptr_t address, size_t bytes) {
    uint64_t own = UINT64_C(1) << device;
    uint64_t peers = device_peers(device) & ~atomic_load(&devices[device].refused);
    CUresult result = grant(own | peers, address, bytes);
    if (!peers || !is_refusal(result))
        return result;
    /* The driver does not say whom it has refused. */
    for (result = grant(own, address, bytes); peers && !result; peers &= peers - 1)
        result = access_absorb_refusal(device, __builtin_ctzll(peers),
                                       grant(peers & -peers, address, bytes));
    return result;
}

tenure_status access_borrow(struct borrowed_pages *pages) {
    lock_acquire(&borrowed_lock);
    CUresult result = access_grant(pages->device, pages->address, pages->bytes);
    if (!result) {
        pages->next = devices[pages->device].borrowed;
        devices[pages->device].borrowed = pages;
    }
    lock_release(&borrowed_lock);
    return mapping_check(result, "cuMemSetAccess");
}

void access_return(const struct borrowed_pages *pages) {
    lock_acquire(&borrowed_lock);
    struct borrowed_pages **link = &devices[pages->device].borrowed;
    while (*link && *link != pages)
        link = &(*link)->next;
    if (*link)
        *link = pages->next;
    lock_release(&borrowed_lock);
}

tenure_status access_reopen_borrowed(int device, bool *any) {
    CUresult result = CUDA_SUCCESS;
    lock_acquire(&borrowed_lock);
    *any = devices[device].borrowed;
    for (const struct borrowed_pages *each = devices[device].borrowed; each && !result;
         each = each->next)
        result = access_grant(device, each->address, each->bytes);
    lock_release(&borrowed_lock);
    return mapping_check(result, "cuMemSetAccess");
}
