#include "base/sized.h"

#include <string.h>

/* No struct will ever be this large, so such a size was never set. */
#define LARGEST_STRUCT (4 * KIB)

static size_t size_of(const void *theirs) {
    return *(const size_t *)theirs;
}

tenure_status sized_check_bytes(const void *theirs, size_t least, const char *type) {
    if (!theirs)
        return fail(TENURE_INVALID_ARGUMENT, "the pointer to the %s is NULL", type);
    if (size_of(theirs) < least || size_of(theirs) > LARGEST_STRUCT)
        return fail(TENURE_INVALID_ARGUMENT, "the `size` field is %zu; set it to sizeof(%s)",
                    size_of(theirs), type);
    return TENURE_OK;
}

SLOW_PATH tenure_status sized_read_bytes(void *ours, size_t size, const void *theirs, size_t least,
                                         const char *type) {
    tenure_status status = sized_check_bytes(theirs, least, type);
    if (status)
        return status;
    for (size_t i = size; i < size_of(theirs); i++)
        if (((const char *)theirs)[i])
            return fail(TENURE_UNSUPPORTED, "the %s sets a field that Tenure %s does not have",
                        type, TENURE_VERSION);
    memset(ours, 0, size);
    memcpy(ours, theirs, smaller(size, size_of(theirs)));
    return TENURE_OK;
}

void sized_write_bytes(void *theirs, const void *ours, size_t size) {
    size_t common = smaller(size, size_of(theirs));
    memcpy((char *)theirs + sizeof(size_t), (const char *)ours + sizeof(size_t),
           common - sizeof(size_t));
    memset((char *)theirs + common, 0, size_of(theirs) - common);
}
