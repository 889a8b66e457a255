#include "clone/rows.h"

#include "clone/scratch.h"
#include "observe/observe.h"

#include <inttypes.h>

struct joining {
    struct reader reader;
    tenure_row *rows; /* a copy */
    size_t count, element_bytes;
    int64_t *offsets;
};

static tenure_status fetch_table(struct joining *joining, uintptr_t address) {
    size_t bytes = smaller(joining->count, BLOCK_MAX_BYTES) * sizeof(tenure_row), room;
    tenure_status status = reader_room(&joining->reader, address, bytes, &room);
    if (status)
        return status;
    if (room < bytes)
        return fail(room ? TENURE_INVALID_ARGUMENT : TENURE_UNKNOWN_POINTER,
                    "no live block that kernels can reach has %zu rows at %p. Check the count",
                    joining->count, (void *)address);
    joining->rows = scratch_alloc(bytes);
    return joining->rows ? reader_copy(&joining->reader, joining->rows, address, bytes)
                         : fail_bookkeeping();
}

SLOW_PATH static tenure_status refuse_row(const struct joining *joining, size_t index,
                                          size_t room) {
    const tenure_row *row = &joining->rows[index];
    if (!room)
        return fail(TENURE_UNKNOWN_POINTER,
                    "the data of row %zu is %p, which is in no live block that kernels can reach. "
                    "It was freed, or never set; make it NULL",
                    index, row->data);
    return fail(TENURE_INVALID_ARGUMENT,
                "row %zu has a count of %" PRId64
                " elements of %zu bytes, but its block ends after "
                "%zu bytes. Check the count",
                index, row->count, joining->element_bytes, room);
}

/* Sets the offsets, and the request's bytes. */
FAST_PATH static tenure_status measure(struct joining *joining, struct request *request) {
    size_t total = 0;
    joining->offsets[0] = 0;
    for (size_t i = 0; i < joining->count; i++) {
        tenure_row row = joining->rows[i];
        size_t count = row.data ? (size_t)row.count : 0, bytes, room = 0;
        if (__builtin_mul_overflow(count, joining->element_bytes, &bytes))
            bytes = SIZE_MAX;
        tenure_status status =
            bytes ? reader_room(&joining->reader, (uintptr_t)row.data, bytes, &room) : TENURE_OK;
        if (UNLIKELY(status || room < bytes))
            return status ? status : refuse_row(joining, i, room);
        if (UNLIKELY((total += bytes) > BLOCK_MAX_BYTES))
            return fail(TENURE_OUT_OF_MEMORY, "the rows together are larger than any memory");
        joining->offsets[i + 1] = joining->offsets[i] + (int64_t)count;
    }
    *request = request_for(total);
    return TENURE_OK;
}

FAST_PATH static tenure_status join(struct joining *joining, char *values) {
    const int64_t *offsets = joining->offsets;
    tenure_status status = TENURE_OK;
    for (size_t i = 0; i < joining->count && !status; i++) {
        if (i + LOOK_AHEAD < joining->count)
            reader_prefetch(&joining->reader, (uintptr_t)joining->rows[i + LOOK_AHEAD].data);
        size_t bytes = (size_t)(offsets[i + 1] - offsets[i]) * joining->element_bytes;
        if (bytes)
            status = reader_copy(&joining->reader, values, (uintptr_t)joining->rows[i].data, bytes);
        values += bytes;
    }
    return status;
}

tenure_status rows_to_host(struct original original, size_t element_bytes, int64_t *offsets,
                           struct request *request) {
    struct joining joining = {.count = original.count, .element_bytes = element_bytes};
    joining.offsets = offsets;
    tenure_status status = clone_open_device(&joining.reader, original);
    if (!status && !(status = fetch_table(&joining, original.root)) &&
        !(status = measure(&joining, request)) && request->bytes &&
        !(status = observe_alloc(TENURE_HOST, original.stream, request)) &&
        (status = join(&joining, (char *)request->address)))
        observe_free_if_live(request->address, request->generation, original.stream);
    scratch_free(joining.rows, original.count * sizeof(tenure_row));
    reader_clear(&joining.reader);
    return status;
}
