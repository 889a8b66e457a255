#include "intercept/sealed.h"

#include "share/token.h"

#include <string.h>

/* No token has a zero there. */
static const char mark[] = TOKEN_MARK;

struct sealed {
    char mark[sizeof mark];
    unsigned char present[CU_IPC_HANDLE_SIZE / 8]; /* a bit for each byte that is not zero */
    char bytes[CU_IPC_HANDLE_SIZE - sizeof mark - CU_IPC_HANDLE_SIZE / 8];
};

_Static_assert(sizeof(struct sealed) == sizeof(CUipcMemHandle), "it must fill a handle");

void sealed_wrap(CUipcMemHandle *handle) {
    struct sealed sealed = {.mark = TOKEN_MARK};
    size_t count = 0;
    for (size_t i = 0; i < CU_IPC_HANDLE_SIZE; i++) {
        if (!handle->reserved[i])
            continue;
        if (count == sizeof sealed.bytes)
            return;
        sealed.present[i / 8] |= (unsigned char)(1U << i % 8);
        sealed.bytes[count++] = handle->reserved[i];
    }
    memcpy(handle, &sealed, sizeof sealed);
}

bool sealed_unwrap(CUipcMemHandle *handle) {
    struct sealed sealed;
    memcpy(&sealed, handle, sizeof sealed);
    if (memcmp(sealed.mark, mark, sizeof mark) != 0)
        return false;
    *handle = (CUipcMemHandle){0};
    for (size_t i = 0, count = 0; i < CU_IPC_HANDLE_SIZE && count < sizeof sealed.bytes; i++)
        if (sealed.present[i / 8] >> i % 8 & 1)
            handle->reserved[i] = sealed.bytes[count++];
    return true;
}
