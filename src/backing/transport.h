/* Transports in the process that need memory from cuMemAlloc: UCX, and MPI libraries. Given a block
 * that spans mapped pages, they leave their direct path, or copy past the first page's end. */
#ifndef TENURE_BACKING_TRANSPORT_H
#define TENURE_BACKING_TRANSPORT_H

#include "driver/driver.h"

/* The name of the one that has been found, or NULL. It never changes once it is set. */
extern _Atomic(const char *) transport_found;

/* Looks at the libraries that have been loaded since the last time, and returns that name. It finds
 * none while `device_backing` is mapped. No lock is held. */
const char *transport_look(void);

/* Whether a look finds one, or cannot be made just now. */
bool transport_may_be_there(void);

/* A look for an allocation, on a driver that has started. If it says no, one that comes later can
 * send the block all the same: through the stand-in, or else through the hooks below. It says yes
 * where the system forbids those. */
bool transport_needs_classic(void);

/* The first is for such a block in pages, and the second says whether UCX has come after one. */
void transport_note_pages(void);
bool transport_is_late_ucx(void);

/* Whether that library is part of UCX, or may have it inside. */
bool transport_is_ucx(const char *path);

/* Puts hooks in the place of the driver's functions that a transport uses, unless that has been
 * done. Says whether they are there. */
extern bool (*transport_place_hooks)(void);

/* UCX patches the entries of libcuda.so.1 to learn where device memory is, and takes any other
 * address for the host's. Where that library is the stand-in, Tenure's own slabs have to go through
 * it too. The hooks pass on whatever comes while `own_slab_call` is set. */
void transport_note_stand_in(void);
extern _Thread_local bool own_slab_call;

CUresult slab_call_alloc(CUdeviceptr *address, size_t bytes);
CUresult slab_call_alloc_managed(CUdeviceptr *address, size_t bytes);
CUresult slab_call_free(CUdeviceptr address);

#endif
