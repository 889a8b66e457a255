#include "store.h"

#include "device.h"
#include "host.h"
#include "pool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each new extent checks more old loans than it can add, so finished ones cannot pile up. */
enum { LOANS_CHECKED_PER_TAKE = 2 };

#define LABEL_MAGIC UINT64_C(0x54656e7572655047)

/* A loan's file position points at this. */
struct label {
    uint64_t magic;
    int64_t device;
    uint64_t bytes;
    int64_t offset;
};

static int file = -1;
/* Offsets are never reused: 63 bits of them outlast any test. */
static off_t file_bytes;

/* Extents that were given back while they were lent. */
static struct {
    struct extent *items;
    size_t count;
    size_t capacity;
    size_t next;
} loans;

static off_t whole_host_pages(size_t bytes) {
    return (off_t)((bytes + host_page_bytes() - 1) & ~(host_page_bytes() - 1));
}

static bool grow_file(off_t *offset, size_t bytes) {
    if (file < 0)
        file = memfd_create("tenure-cpu-device", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, file_bytes + whole_host_pages(bytes)) != 0)
        return false;
    *offset = file_bytes;
    file_bytes += whole_host_pages(bytes);
    return true;
}

static void punch(off_t offset, size_t bytes) {
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, whole_host_pages(bytes));
}

static struct flock lock_on(const struct extent *extent, short type) {
    return (struct flock){.l_type = type,
                          .l_whence = SEEK_SET,
                          .l_start = extent->offset,
                          .l_len = (off_t)extent->bytes};
}

static bool free_unless_lent(const struct extent *extent) {
    if (extent->label) {
        struct flock lock = lock_on(extent, F_WRLCK);
        if (fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK)
            return false;
        punch(extent->label, sizeof(struct label));
    }
    store_discard(extent);
    device_refund(extent->device, extent->charge);
    return true;
}

static void check_loans(size_t count) {
    for (; count > 0 && loans.count > 0; count--) {
        loans.next %= loans.count;
        if (free_unless_lent(&loans.items[loans.next]))
            loans.items[loans.next] = loans.items[--loans.count];
        else
            loans.next++;
    }
}

void store_collect(void) {
    loans.next = 0;
    check_loans(loans.count);
}

CUresult store_charge(CUdevice device, size_t charge) {
    if (charge > device_free_bytes(device))
        store_collect();
    if (charge > device_free_bytes(device))
        pools_release_idle(device);
    return device_charge(device, charge);
}

CUresult store_take(struct extent *extent, CUdevice device, size_t bytes, size_t charge) {
    check_loans(LOANS_CHECKED_PER_TAKE);
    TRY(store_charge(device, charge));
    *extent = (struct extent){.device = device, .bytes = bytes, .charge = charge};
    if (grow_file(&extent->offset, bytes))
        return CUDA_SUCCESS;
    device_refund(device, charge);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

void store_give_back(const struct extent *extent) {
    if (extent->anchor) {
        munmap(extent->anchor, host_page_bytes());
        return;
    }
    if (free_unless_lent(extent))
        return;
    if (loans.count == loans.capacity) {
        loans.capacity = 2 * loans.capacity + 1;
        loans.items = reallocate(loans.items, loans.capacity * sizeof *loans.items);
    }
    loans.items[loans.count++] = *extent;
}

bool store_map(const struct extent *extent, void *start) {
    /* Remapping zero bytes of a shared mapping makes a second mapping of its file. */
    if (extent->anchor)
        return mremap(extent->anchor, 0, extent->bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) ==
               start;
    return mmap(start, extent->bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, file, extent->offset) ==
           start;
}

bool store_read(const struct extent *extent, char *target) {
    off_t end = extent->offset + (off_t)extent->bytes;
    for (off_t next = extent->offset; next < end;) {
        next = lseek(file, next, SEEK_DATA);
        if (next < 0 || next >= end)
            return next >= 0 || errno == ENXIO;
        off_t hole = lseek(file, next, SEEK_HOLE);
        if (hole < 0)
            return false;
        ssize_t got = pread(file, target + (next - extent->offset),
                            (size_t)((hole < end ? hole : end) - next), next);
        if (got <= 0)
            return false;
        next += got;
    }
    return true;
}

void store_discard(const struct extent *extent) {
    punch(extent->offset, extent->bytes);
}

static bool write_label(struct extent *extent) {
    struct label label = {LABEL_MAGIC, extent->device, extent->bytes, extent->offset};
    off_t place;
    if (!grow_file(&place, sizeof label) ||
        pwrite(file, &label, sizeof label, place) != sizeof label)
        return false;
    extent->label = place;
    return true;
}

CUresult store_lend(struct extent *extent, int *descriptor) {
    if (!extent->label && !write_label(extent))
        return CUDA_ERROR_OUT_OF_MEMORY;
    char path[sizeof "/proc/thread-self/fd/2147483647"];
    (void)snprintf(path, sizeof path, "/proc/thread-self/fd/%d", file);
    int loan = open(path, O_RDWR | O_CLOEXEC);
    if (loan < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    struct flock lock = lock_on(extent, F_RDLCK);
    if (fcntl(loan, F_OFD_SETLK, &lock) != 0 || lseek(loan, extent->label, SEEK_SET) < 0) {
        close(loan);
        return CUDA_ERROR_OPERATING_SYSTEM;
    }
    *descriptor = loan;
    return CUDA_SUCCESS;
}

CUresult store_borrow(struct extent *extent, int descriptor) {
    struct label label;
    off_t place = lseek(descriptor, 0, SEEK_CUR);
    if (place <= 0 || pread(descriptor, &label, sizeof label, place) != sizeof label ||
        label.magic != LABEL_MAGIC)
        return CUDA_ERROR_UNKNOWN;
    TRY(device_check((CUdevice)label.device));
    void *anchor = mmap(NULL, host_page_bytes(), PROT_NONE, MAP_SHARED, descriptor, label.offset);
    if (anchor == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *extent =
        (struct extent){.device = (CUdevice)label.device, .bytes = label.bytes, .anchor = anchor};
    return CUDA_SUCCESS;
}
