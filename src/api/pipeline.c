/* The exported calls on pipelines. */
#include "transfer/pipeline.h"

#include "api/arguments.h"
#include "transfer/copy.h"

#include <inttypes.h>
#include <stdlib.h>

/* Far more than a kernel has arguments. Every pair of them is compared. */
enum { MOST_ARRAYS = 1024 };

static tenure_status check_array(const tenure_pipeline_array *array, size_t index) {
    if (!array->role || array->role & ~(uint64_t)(TENURE_PIPELINE_INPUT | TENURE_PIPELINE_OUTPUT))
        return fail(TENURE_INVALID_ARGUMENT,
                    "the role of array %zu is %#" PRIx64
                    "; make it TENURE_PIPELINE_INPUT, TENURE_PIPELINE_OUTPUT or both",
                    index, array->role);
    tenure_status status = TENURE_OK;
    size_t bytes;
    if (__builtin_mul_overflow(array->rows, array->row_bytes, &bytes))
        bytes = SIZE_MAX;
    if (bytes && !(status = check_extent("stream", (uintptr_t)array->data, bytes)))
        status = copy_check("stream", (uintptr_t)array->data, bytes);
    if (status)
        error_append(" (array %zu)", index);
    return status;
}

tenure_status tenure_pipeline_create(tenure_pipeline **pipeline,
                                     const tenure_pipeline_array *arrays, size_t count,
                                     const tenure_pipeline_options *options) {
    static const tenure_pipeline_options defaults = {.size = sizeof defaults};
    if (!pipeline)
        return fail_null("pipeline");
    *pipeline = NULL;
    if (!count || count > MOST_ARRAYS)
        return fail(TENURE_INVALID_ARGUMENT, "a pipeline takes 1 to %d arrays, not %zu",
                    MOST_ARRAYS, count);
    tenure_pipeline_options chosen;
    tenure_status status =
        sized_read(&chosen, options ? options : &defaults, tenure_pipeline_options);
    if (status || (status = sized_check(arrays, tenure_pipeline_array)))
        return status;
    if (chosen.stream == TENURE_STREAM_UNKNOWN)
        return fail(TENURE_INVALID_ARGUMENT, "a pipeline needs a real stream, not the unknown one");

    tenure_pipeline_array *own = malloc(count * sizeof *own);
    if (!own)
        return fail_bookkeeping();
    /* The caller's structs may be those of another release, and of another size. */
    for (size_t i = 0; !status && i < count; i++) {
        const tenure_pipeline_array *array =
            (const void *)((const char *)arrays + i * arrays->size);
        if (!(status = sized_read(&own[i], array, tenure_pipeline_array)))
            status = check_array(&own[i], i);
    }
    if (!status)
        return pipeline_create(own, count, &chosen, pipeline);
    free(own);
    return status;
}

tenure_status tenure_pipeline_next(tenure_pipeline *pipeline, tenure_chunk *chunk) {
    tenure_status status = pipeline ? sized_check(chunk, tenure_chunk) : fail_null("pipeline");
    if (status)
        return status;
    tenure_chunk next;
    status = pipeline_next(pipeline, &next);
    sized_write(chunk, &next);
    return status;
}

tenure_status tenure_pipeline_finish(tenure_pipeline *pipeline, size_t *finished_rows) {
    if (finished_rows)
        *finished_rows = 0;
    return pipeline ? pipeline_finish(pipeline, finished_rows) : fail_null("pipeline");
}

tenure_status tenure_pipeline_destroy(tenure_pipeline *pipeline) {
    if (pipeline)
        pipeline_destroy(pipeline);
    return TENURE_OK;
}
