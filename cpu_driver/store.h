/* The bytes of device memory: ranges of one sparse memory file. A range costs no descriptor, costs
 * no memory until it is touched, and can be mapped twice or lent to another process.
 *
 * A loan is the file opened anew, with a lock on the range. The kernel keeps that lock for as long
 * as any process has the descriptor or a mapping made through it, so it counts the borrowers even
 * if they are killed. */
#ifndef TENURE_CPU_DRIVER_STORE_H
#define TENURE_CPU_DRIVER_STORE_H

#include "entry.h"

#include <sys/types.h>

struct extent {
    CUdevice device;
    size_t bytes;
    size_t charge; /* what it takes of the device's capacity */
    off_t offset;
    off_t label;  /* where the file describes it to borrowers; zero until it is first lent */
    void *anchor; /* a small mapping that holds a borrowed extent in place of a descriptor */
};

/* Takes capacity with no bytes behind it. If the device is short, it first gets back what finished
 * loans and idle pools still hold. device_refund() undoes it. */
CUresult store_charge(CUdevice device, size_t charge);
CUresult store_take(struct extent *extent, CUdevice device, size_t bytes, size_t charge);
/* An extent that is lent stays intact and charged until its last borrower has gone. */
void store_give_back(const struct extent *extent);
/* Frees the extents that only waited for their borrowers. */
void store_collect(void);

/* Maps it with no access, over whatever is at `start`. */
bool store_map(const struct extent *extent, void *start);
/* Copies the parts that were ever touched. */
bool store_read(const struct extent *extent, char *target);
/* Drops the contents, but not the charge. */
void store_discard(const struct extent *extent);

CUresult store_lend(struct extent *extent, int *descriptor);
/* The caller still owns the descriptor, and may close it at once. */
CUresult store_borrow(struct extent *extent, int descriptor);

#endif
