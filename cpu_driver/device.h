/* The devices, and how much of each one's memory is taken. */
#ifndef TENURE_CPU_DRIVER_DEVICE_H
#define TENURE_CPU_DRIVER_DEVICE_H

#include "entry.h"
#include "settings.h"

/* The granularity of mapped memory on every GPU that has it. */
#define PAGE_BYTES ((size_t)2 << 20)

/* The real driver aligns blocks and pitches for textures, and packs small blocks that closely. */
enum { TEXTURE_ALIGNMENT = 512 };

/* Needs no lock. */
CUresult device_check(CUdevice device);

CUresult device_charge(CUdevice device, size_t bytes);
void device_refund(CUdevice device, size_t bytes);
size_t device_free_bytes(CUdevice device);

/* Puts one device into, or takes it out of, the sets of those that may read and write some memory.
 */
void device_grant(uint64_t *readers, uint64_t *writers, const CUmemAccessDesc *access);

static inline size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* What a block of at most PTRDIFF_MAX bytes takes of a device. Larger ones get whole pages. */
static inline size_t footprint(size_t bytes) {
    return round_up(bytes, bytes <= PAGE_BYTES / 2 ? TEXTURE_ALIGNMENT : PAGE_BYTES);
}

static inline uint64_t device_bit(CUdevice device) {
    return (uint64_t)1 << device;
}

#endif
