/* A byte of each page is written to a pipe, which the system refuses where a load would fault.
 * msync() would pass pages that are mapped without access, and sandboxes forbid process_vm_readv().
 */
#include "clone/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Far fewer bytes than any pipe holds. */
enum { BATCH_PAGES = 256 };

static tenure_status refuse(void) {
    return fail_system("use a pipe to check the structure's host pointers");
}

tenure_status probe_read(struct probe *probe, uintptr_t address, size_t bytes, bool *readable) {
    if (!probe->open && pipe2(probe->pipe, O_CLOEXEC | O_NONBLOCK) != 0)
        return refuse();
    probe->open = true;
    uintptr_t end = address + bytes;
    for (*readable = end > address; *readable && address < end;) {
        struct iovec pages[BATCH_PAGES];
        long count = 0;
        for (; count < BATCH_PAGES && address < end; count++) {
            pages[count] = (struct iovec){(void *)address, 1};
            address += smaller(PROBE_PAGE_BYTES - address % PROBE_PAGE_BYTES, end - address);
        }
        /* Not through libc, where a sanitizer would take it for the program's own read. */
        long written = syscall(SYS_writev, probe->pipe[1], pages, count);
        if (written < 0 && errno != EFAULT)
            return refuse();
        probe->unread += written > 0 ? written : 0;
        if (probe->unread >= BATCH_PAGES) {
            char drained[2 * BATCH_PAGES];
            if (read(probe->pipe[0], drained, sizeof drained) < 0)
                return refuse();
            probe->unread = 0;
        }
        *readable = written == count;
    }
    return TENURE_OK;
}

void probe_clear(struct probe *probe) {
    if (probe->open) {
        close(probe->pipe[0]);
        close(probe->pipe[1]);
    }
}
