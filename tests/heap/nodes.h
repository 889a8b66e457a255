/* The structure that the tests of deep copy use, and their steps. Plain copies stand in for kernels
 * that read and relink nodes. */
#ifndef TENURE_TESTS_NODES_H
#define TENURE_TESTS_NODES_H

#include "heap/launch.h"

#include <string.h>

typedef struct node {
    struct node *left, *right;
    char *name;
    double *weights;
    int weight_count;
    int id;
} node;

static const tenure_type node_type;
static const tenure_field node_fields[] = {
    TENURE_POINTER_FIELD(node, left, &node_type), TENURE_POINTER_FIELD(node, right, &node_type),
    TENURE_STRING_FIELD(node, name), TENURE_ARRAY_FIELD(node, weights, NULL, weight_count)};
static const tenure_type node_type = TENURE_TYPE(node, node_fields);

/* The cases named both_* run a second time, with the argument "freeable". */
static inline const tenure_alloc_options *options(void) {
    static const tenure_alloc_options freeable = {.size = sizeof freeable,
                                                  .flags = TENURE_KERNEL_FREE};
    return strcmp(test_argument(), "freeable") == 0 ? &freeable : NULL;
}

static inline void *to_device(const void *root, size_t count, const tenure_type *type) {
    void *clone;
    CHECK_OK(tenure_clone_to_device(&clone, root, count, type, NULL, options()));
    CHECK_EQUAL(info_of(clone).kind, TENURE_DEVICE);
    return clone;
}

static inline void *to_host(const void *root, size_t count, const tenure_type *type) {
    void *clone;
    CHECK_OK(tenure_clone_to_host(&clone, root, count, type, NULL, NULL));
    CHECK_EQUAL(info_of(clone).kind, TENURE_HOST);
    return clone;
}

static inline void *round_trip(const void *root, size_t count, const tenure_type *type) {
    void *there = to_device(root, count, type);
    void *back = to_host(there, count, type);
    CHECK_OK(tenure_clone_free(there, count, type, NULL));
    return back;
}

static inline node get(const node *on_device) {
    node copy;
    read_back(&copy, on_device, sizeof copy);
    return copy;
}

static inline void put(void *on_device, const void *value, size_t bytes) {
    CHECK_CUDA(cuda.copy(device_address(on_device), device_address(value), bytes));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
}

static inline void check_nothing_is_live(void) {
    CHECK_OK(tenure_synchronize(NULL));
    const tenure_kind kinds[] = {TENURE_DEVICE, TENURE_HOST, TENURE_KERNEL};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        CHECK_EQUAL(stats_of(kinds[i], 0).live_bytes, 0);
    CHECK_OK(tenure_check());
}

#endif
