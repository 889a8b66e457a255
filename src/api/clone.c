/* The exported calls on pointer structures. */
#include "clone/clone.h"
#include "api/arguments.h"
#include "clone/rows.h"

static tenure_status check_stream(CUstream stream) {
    return stream == TENURE_STREAM_UNKNOWN
               ? fail(TENURE_INVALID_ARGUMENT,
                      "a deep copy needs a real stream, not the unknown one")
               : TENURE_OK;
}

static tenure_status read_original(struct walk *walk, const tenure_type *type, CUstream stream) {
    tenure_status status = check_stream(stream);
    return status ? status : schema_read(&walk->schema, type);
}

static tenure_status read_clone_options(const tenure_alloc_options *options, tenure_kind kind,
                                        struct request *request) {
    tenure_status status = read_options(options, kind, request);
    if (!status && options->flags & TENURE_KERNEL_FREE && (options->owner || options->alignment))
        return fail(TENURE_INVALID_ARGUMENT,
                    "a clone with TENURE_KERNEL_FREE lies in the in-kernel heap, where blocks have "
                    "no owner or chosen alignment");
    return status;
}

static tenure_status make_clone(void **clone, struct original original, const tenure_type *type,
                                tenure_kind kind, const tenure_alloc_options *options) {
    if (!clone)
        return fail(TENURE_INVALID_ARGUMENT, "the pointer that is to receive the clone is NULL");
    *clone = NULL;
    struct request request = request_for(0);
    struct walk walk = {0};
    tenure_alloc_options copy;
    tenure_status status = accept_options(&options, &copy);
    if (!status && options)
        status = read_clone_options(options, kind, &request);
    if (!status && !(status = read_original(&walk, type, original.stream)) && original.root &&
        original.count) {
        if (kind == TENURE_HOST)
            status = clone_to_host(&walk, original, &request);
        else if (options && options->flags & TENURE_KERNEL_FREE)
            status = clone_to_heap(&walk, original, &request);
        else
            status = clone_to_device(&walk, original, &request);
    }
    walk_clear(&walk);
    return status ? status : deliver(&request, clone, options);
}

tenure_status tenure_clone_to_device(void **clone, const void *root, size_t count,
                                     const tenure_type *type, tenure_stream stream,
                                     const tenure_alloc_options *options) {
    return make_clone(clone, (struct original){(uintptr_t)root, count, stream}, type, TENURE_DEVICE,
                      options);
}

tenure_status tenure_clone_to_host(void **clone, const void *root, size_t count,
                                   const tenure_type *type, tenure_stream stream,
                                   const tenure_alloc_options *options) {
    return make_clone(clone, (struct original){(uintptr_t)root, count, stream}, type, TENURE_HOST,
                      options);
}

tenure_status tenure_clone_rows_to_host(void **values, int64_t *offsets, const tenure_row *rows,
                                        size_t count, size_t element_bytes, tenure_stream stream) {
    if (!values || !offsets)
        return fail_null(values ? "offsets" : "values");
    *values = NULL;
    if (!element_bytes)
        return fail(TENURE_INVALID_ARGUMENT, "a row's elements must have a byte or more");
    offsets[0] = 0;
    struct request request = request_for(0);
    tenure_status status = check_stream(stream);
    if (!status && count)
        status = rows_to_host((struct original){(uintptr_t)rows, count, stream}, element_bytes,
                              offsets, &request);
    return status ? status : deliver(&request, values, NULL);
}

tenure_status tenure_clone_free(void *root, size_t count, const tenure_type *type,
                                tenure_stream stream) {
    struct walk walk = {0};
    tenure_status status = read_original(&walk, type, stream);
    if (!status && root)
        status = count ? clone_free(&walk, (struct original){(uintptr_t)root, count, stream})
                       : fail(TENURE_INVALID_ARGUMENT,
                              "cannot free the clone at %p with a count of 0; pass the count that "
                              "it was made with",
                              root);
    walk_clear(&walk);
    return status;
}
