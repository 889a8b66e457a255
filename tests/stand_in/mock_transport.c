/* A library that is named as UCX's is, and patches an entry of the driver as that does: it moves
 * the first instructions elsewhere, and writes a jump in their place. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, MOVE_TO_EAX = 0xb8, MOVE_BYTES = 5, MOVED_BYTES = 3 * MOVE_BYTES };

static void write_jump(unsigned char *place, uintptr_t target) {
    static const unsigned char load[] = {0x49, 0xbb}, jump[] = {0x41, 0xff, 0xe3};
    memcpy(place, load, sizeof load);
    memcpy(place + sizeof load, &target, sizeof target);
    memcpy(place + sizeof load + sizeof target, jump, sizeof jump);
}

/* Returns where the function goes on, or NULL if it starts with an instruction that is not known.
 */
void *mock_patch(unsigned char *function, void *replacement);
void *mock_patch(unsigned char *function, void *replacement) {
    void *page = (void *)((uintptr_t)function / PAGE * PAGE);
    int writable = PROT_READ | PROT_WRITE, runnable = PROT_READ | PROT_EXEC;
    for (int offset = 0; offset < MOVED_BYTES; offset += MOVE_BYTES)
        if (function[offset] != MOVE_TO_EAX)
            return NULL;
    unsigned char *moved = mmap(NULL, PAGE, writable, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (moved == MAP_FAILED || mprotect(page, PAGE, writable))
        return NULL;
    memcpy(moved, function, MOVED_BYTES);
    write_jump(moved + MOVED_BYTES, (uintptr_t)function + MOVED_BYTES);
    write_jump(function, (uintptr_t)replacement);
    return mprotect(moved, PAGE, runnable) || mprotect(page, PAGE, runnable) ? NULL : moved;
}
