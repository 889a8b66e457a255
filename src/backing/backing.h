/* Where a pool's memory comes from: pages that are mapped one by one into reserved addresses, or
 * slabs that come and go whole.
 *
 * These calls are slow and may wait. The caller holds the account's growth lock, and no other. */
#ifndef TENURE_BACKING_BACKING_H
#define TENURE_BACKING_BACKING_H

#include "driver/context.h"

/* The least that a pool asks its backing for. */
#define SMALLEST_PAGE (2 * MIB)

/* A slab can only be given back whole, so smaller blocks share slabs of a modest size. */
#define LARGEST_SHARED_SLAB (32 * MIB)

/* Of every device block that the driver hands out, and of textures and their rows. */
#define DRIVERS_ALIGNMENT ((size_t)512)

#define ANY_NODE (-1)

struct backing {
    const struct page_calls *pages; /* it has one of these two */
    const struct slab_calls *slabs;
    int device;
    int node;              /* of NUMA, that pinned memory should lie on */
    bool exportable;       /* its pages can be passed to another process */
    bool rdma_offered;     /* the device says that network cards can be given its pages */
    bool stays_pinned;     /* its slabs do, when the context that asked for them dies */
    bool only_for_tenants; /* whose own calls open its slabs to peers, so Tenure makes none */
    bool passes_limit;     /* its memory counts toward the account's limit, but is never refused */
    size_t granule;        /* every page's or slab's size is a multiple; a power of two */
    bool decompresses;     /* the device has an engine for it, which pages have to ask for */
    size_t largest_page;   /* that is worth making, or the largest slab worth sharing */
    size_t slab_alignment; /* zero if no more than the grain is known */
    bool spills;           /* its pages may lie on the host: see backing/host_frames.h */
    bool exports_from_host;
    size_t capacity; /* of the whole device or machine */
    /* What can still be had. NULL if only trying will tell. */
    size_t (*free_bytes)(struct context *context);
};

struct page_calls {
    tenure_status (*reserve)(const struct backing *, size_t bytes, uintptr_t *address);
    void (*unreserve)(uintptr_t address, size_t bytes);

    /* Makes a page and maps it. It is usable after `open`. */
    tenure_status (*create)(const struct backing *, uintptr_t address, size_t bytes,
                            uint64_t *handle);
    /* Allows access to one or more whole pages. */
    tenure_status (*open)(const struct backing *, uintptr_t address, size_t bytes);
    /* No work may be using the page, and it has no alias left. A failure leaves it as it was. */
    bool (*destroy)(uintptr_t address, size_t bytes, uint64_t handle);

    /* Hears how making and opening some pages has ended, and says whether to make them again in
     * another way. `ran_out` is set if there was no room to make one. It may be NULL. */
    bool (*should_retry)(const struct backing *, tenure_status status, bool ran_out);

    /* Maps a page at a second address, and removes that mapping. NULL where it cannot be done. */
    tenure_status (*alias)(uintptr_t address, size_t bytes, uint64_t handle);
    bool (*unalias)(uintptr_t address, size_t bytes);
};

enum slab_life {
    DIES_WITH_CONTEXT,
    OUTLIVES_CONTEXT, /* it only has to be pinned again */
    OUTLIVES_CONTEXT_BUT_NOT_FORK
};

struct slab_calls {
    enum slab_life life;
    /* The context is current. */
    tenure_status (*create)(const struct backing *, struct context *, size_t bytes,
                            uintptr_t *address);
    /* Waits for the whole device, so it belongs in the deferred queue. The slab's context is
     * current if it is alive. */
    void (*destroy)(uintptr_t address, size_t bytes, bool alive);
};

/* Pages from cuMemCreate, which outlive contexts and serve all contexts on their device. */
tenure_status device_pages_init(struct backing *backing, int device,
                                const tenure_device_info *info);

/* Anonymous host memory. */
void host_pages_init(struct backing *backing);

/* Slabs from cuMemAlloc, cuMemHostAlloc and cuMemAllocManaged. */
void classic_slabs_init(struct backing *backing, int device, const tenure_device_info *info);
void write_combined_slabs_init(struct backing *backing);
void managed_slabs_init(struct backing *backing, const tenure_device_info *info);

/* Pinned slabs from cuMemHostAlloc, for machines where kernels cannot use the host's address of
 * registered memory. They outlive the program's contexts, by belonging to one that never ends. */
void allocated_pinned_slabs_init(struct backing *backing);

/* Host memory of Tenure's own, registered. */
void pinned_slabs_init(struct backing *backing, int node, bool huge_pages);

/* The bytes free on the context's device; as many as could be, if the driver does not say. */
size_t device_free_bytes(struct context *context);

/* The devices that are given access to a device's memory. They change under its growth lock. */
uint64_t device_peers(int device);

/* The same with the device itself; all of them, given NO_DEVICE. */
static inline uint64_t device_reach(int device) {
    return device == NO_DEVICE ? UINT64_MAX : device_peers(device) | UINT64_C(1) << device;
}

/* Whether all of the device's pages are open to the peer, and whether the driver has refused it
 * some memory, as it does a ninth peer on PCIe. */
bool access_is_open(int device, int peer);
bool access_was_refused(int device, int peer);

/* Whether the device has ever been on either side of such a refusal. */
bool access_has_met_refusal(int device);

/* The steps of adding a peer. After the first, new memory is opened to it. The second says that the
 * old has been too, and the third undoes the first. */
void access_begin(int device, int peer);
void access_settle(int device, int peer);
void access_withdraw(int device, int peer);

/* Notes the result of opening memory to a peer if it is a refusal, and makes that a success. */
CUresult access_absorb_refusal(int device, int peer, CUresult result);

/* Opens mapped pages to their device, and to those of its peers that the driver accepts. */
CUresult access_grant(int device, uintptr_t address, size_t bytes);

/* Another process's pages, mapped here. */
struct borrowed_pages {
    int device;
    uintptr_t address;
    size_t bytes;
    struct borrowed_pages *next;
};

/* Opens them, also to peers that are added before access_return(). These two need no lock, and the
 * second accepts pages that the first has not opened. */
tenure_status access_borrow(struct borrowed_pages *pages);
void access_return(const struct borrowed_pages *pages);
/* Applies a change of peers to them, and says whether there are any. */
tenure_status access_reopen_borrowed(int device, bool *any);

/* Opens a page that is made for the purpose, to find out which peers the driver refuses. */
tenure_status device_pages_probe(const struct backing *backing);

/* As driver_check(). WSL2 says that it is not ready when it has no room for a mapping. */
static inline tenure_status mapping_check(CUresult result, const char *call) {
    tenure_status status = driver_check(result, call);
    return result == CUDA_ERROR_NOT_READY ? TENURE_OUT_OF_MEMORY : status;
}

/* Opens the context's classic slabs to its peers' contexts, as far as Tenure knows them by now. */
tenure_status classic_slabs_share(struct context *context);

#endif
