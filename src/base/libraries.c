#include "base/libraries.h"

#include "base/lock.h"

STATIC_LOCK(walk_lock, LOCK_LIBRARIES)

int libraries_walk(int (*visit)(struct dl_phdr_info *, size_t, void *), void *argument) {
    lock_acquire(&walk_lock);
    int result = dl_iterate_phdr(visit, argument);
    lock_release(&walk_lock);
    return result;
}
