#include "fuzz/calls.h"

#include <string.h>
#include <sys/mman.h>

/* ---- The in-kernel heap --------------------------------------------------------------------- */

void step_heap(void) {
    int device = pick_device();
    size_t bytes = pick_size();
    if (one_in(4)) {
        CHECK_STATUS(tenure_heap_clear(device), is_device(device) ? TENURE_OK : TENURE_NO_DEVICE);
        return;
    }
    tenure_heap heap;
    tenure_status status = tenure_heap_resize(&heap, device, bytes);
    if (!is_device(device) || !shadow.maps_pages) {
        CHECK_FAILS(status);
    } else if (got_memory(status, bytes > GIB)) {
        tenure_heap_info info = {.size = sizeof info};
        CHECK_OK(tenure_get_heap_info(device, &info));
        CHECK(heap && info.heap == heap && info.capacity_bytes >= bytes);
    }
}

/* ---- Deep copy ------------------------------------------------------------------------------ */

enum { NODES = 8, WEIGHTS = 32, LETTERS = 32, FIELDS = 4, PAGE = 4096 };

struct node {
    struct node *children[2];
    char *name;
    float *weights;
    int32_t weight_count;
    int32_t filler; /* makes the count no address, if it is taken for one */
};

struct structure {
    struct node nodes[NODES];
    float weights[WEIGHTS];
    char letters[LETTERS];
};

struct description {
    tenure_type type;
    tenure_field fields[FIELDS];
};

/* On a page between two that cannot be read, so that a wrong count reaches nothing else. */
static struct structure *make_structure(void) {
    static struct structure *made;
    if (!made) {
        char *pages = mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(pages != MAP_FAILED && mprotect(pages + PAGE, PAGE, PROT_READ | PROT_WRITE) == 0);
        made = (struct structure *)(pages + PAGE);
        memset(made->letters, 'a', LETTERS - 1);
        for (size_t i = 0; i < WEIGHTS; i++)
            made->weights[i] = (float)i;
    }
    for (struct node *node = made->nodes; node < made->nodes + NODES; node++) {
        uint64_t choices = pick(1 << 24);
        size_t first = choices % WEIGHTS;
        *node = (struct node){.filler = INT32_MAX,
                              .weights = made->weights + first,
                              .weight_count = (int32_t)((choices >> 5) % (WEIGHTS - first)),
                              .name = made->letters + (choices >> 10) % LETTERS};
        for (size_t i = 0; i < 2; i++) {
            size_t child = (choices >> (16 + 4 * i)) % 16;
            node->children[i] = child < NODES ? &made->nodes[child] : NULL;
        }
    }
    return made;
}

static void describe(struct description *made) {
    *made =
        (struct description){{sizeof made->type, "node", sizeof(struct node), made->fields, FIELDS},
                             {TENURE_POINTER_FIELD(struct node, children[0], &made->type),
                              TENURE_POINTER_FIELD(struct node, children[1], &made->type),
                              TENURE_STRING_FIELD(struct node, name),
                              TENURE_ARRAY_FIELD(struct node, weights, NULL, weight_count)}};
}

static void spoil(struct description *description, struct structure *structure, size_t *count) {
    tenure_field *field = &PICK_FROM(description->fields);
    struct node *node = &PICK_FROM(structure->nodes);
    size_t *numbers[] = {
        &description->type.bytes, &field->offset, &field->element_bytes, &field->count_offset,
        &field->count_bytes,      &field->count,  &field->pointers,      count};
    uint64_t value = one_in(2) ? pick_edge(0) : pick(64);
    size_t which = pick(COUNT_OF(numbers) + 3);
    /* Half of a pointer can lead into a sanitizer's own memory, which must not be read. */
    if (which < 2 || which == COUNT_OF(numbers) + 2)
        value -= value % sizeof(void *);
    if (which < COUNT_OF(numbers))
        *numbers[which] = value;
    else if (which == COUNT_OF(numbers))
        field->flags = (uint32_t)value;
    else if (which == COUNT_OF(numbers) + 1)
        node->weight_count = (int32_t)value;
    else
        node->children[0] = (struct node *)((uintptr_t)structure + value % (2 * PAGE));
}

static void check_copy(const struct structure *structure, const struct node *root) {
    const struct node *copies[NODES] = {root};
    for (size_t round = 0; round < NODES; round++) {
        for (size_t i = 0; i < NODES; i++) {
            const struct node *node = &structure->nodes[i];
            const struct node *copy = copies[i];
            if (!copy)
                continue;
            CHECK_EQUAL(strcmp(copy->name, node->name), 0);
            CHECK_EQUAL(copy->weight_count, node->weight_count);
            for (int32_t at = 0; at < node->weight_count; at++)
                CHECK(copy->weights[at] == node->weights[at]);
            for (size_t at = 0; at < 2; at++) {
                CHECK_EQUAL(!copy->children[at], !node->children[at]);
                if (!node->children[at])
                    continue;
                const struct node **known = &copies[node->children[at] - structure->nodes];
                CHECK(!*known || *known == copy->children[at]);
                *known = copy->children[at];
            }
        }
    }
}

void step_clone(void) {
    struct structure *structure = make_structure();
    struct description description;
    describe(&description);
    const tenure_type *type = &description.type;
    tenure_stream stream = pick_real_stream();
    size_t count = 1 + pick(NODES);
    tenure_alloc_options options = {.size = sizeof options};
    options.flags = one_in(3) && shadow.maps_pages ? TENURE_KERNEL_FREE : 0;
    bool spoilt = one_in(2);
    if (spoilt)
        do
            spoil(&description, structure, &count);
        while (one_in(3));

    void *there;
    void *back;
    tenure_status status = tenure_clone_to_device(&there, structure, count, type, stream, &options);
    if (spoilt ? !status : got_memory(status, false)) {
        status = tenure_clone_to_host(&back, there, count, type, stream, NULL);
        if (!spoilt && got_memory(status, false))
            check_copy(structure, back);
        CHECK_OK(tenure_clone_free(back, count, type, stream));
        CHECK_OK(tenure_clone_free(there, count, type, stream));
        CHECK_OK(tenure_synchronize(stream));
    } else {
        CHECK(!there);
    }
    shadow_accept_history();
}

/* ---- Pipelines ------------------------------------------------------------------------------ */

enum { MOST_ROWS = 24, LONGEST_ROW = 300 };

static size_t pick_count(size_t usual_bound) {
    return one_in(16) ? pick_edge(48) : pick(usual_bound);
}

/* Its kernel copies each chunk of the input to the output. */
void step_pipeline(void) {
    static uint8_t input[MOST_ROWS * LONGEST_ROW], output[sizeof input];
    tenure_pipeline_array arrays[2] = {{sizeof *arrays, input, .role = TENURE_PIPELINE_INPUT},
                                       {sizeof *arrays, output, .role = TENURE_PIPELINE_OUTPUT}};
    tenure_pipeline_options options = {.size = sizeof options, .stream = pick_stream()};
    size_t rows = arrays[0].rows = arrays[1].rows = pick_count(MOST_ROWS);
    size_t row_bytes = arrays[0].row_bytes = arrays[1].row_bytes = pick_count(LONGEST_ROW);
    size_t halo_rows = arrays[0].halo_rows = pick_count(4);
    options.chunk_rows = pick_count(MOST_ROWS);
    options.budget_bytes = one_in(2) ? pick_count(4 * sizeof input) : 0;
    size_t most_chunks = 1 + pick(MOST_ROWS);
    for (size_t i = 0; i < sizeof input; i++)
        input[i] = (uint8_t)(1 + i % 251);
    memset(output, 0, sizeof output);

    tenure_pipeline *pipeline;
    if (tenure_pipeline_create(&pipeline, arrays, 2, &options) == TENURE_OK) {
        tenure_chunk chunk = {.size = sizeof chunk};
        size_t given = 0;
        do {
            given += chunk.rows;
            CHECK_OK(tenure_pipeline_next(pipeline, &chunk));
            if (chunk.rows && row_bytes)
                CHECK_OK(tenure_copy(chunk.arrays[1],
                                     (char *)chunk.arrays[0] + halo_rows * row_bytes,
                                     chunk.rows * row_bytes, chunk.stream));
        } while (chunk.rows && --most_chunks);
        size_t finished;
        CHECK_OK(tenure_pipeline_finish(pipeline, &finished));
        CHECK(finished == given && (chunk.rows || finished == rows));
        CHECK_EQUAL(memcmp(output, input, finished * row_bytes), 0);
        CHECK_EQUAL(output[finished * row_bytes], 0);
    }
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    shadow_accept_history();
}

/* ---- Graphs --------------------------------------------------------------------------------- */

/* Frees and declared uses must work during a capture, on any stream, and leave it whole. */
void step_capture(void) {
    tenure_stream stream = shadow.streams[one_in(2) ? CREATED : PLAIN];
    begin_capture(stream);
    CHECK_OK(tenure_record_use(NULL, stream));
    /* Tenure knows of a capture once its stream has been passed. */
    void *temporary;
    tenure_status status = tenure_alloc(&temporary, 1000, TENURE_DEVICE, stream);
    got_memory(status, false);
    shadow_accept_history();
    CHECK_OK(tenure_free(temporary, stream));
    do {
        struct shadow_block *block = pick_live_block();
        if (block && one_in(2))
            CHECK_OK(tenure_record_use(block->address, stream));
        else if (block)
            free_block(block, one_in(2) ? stream : pick_stream());
        if (one_in(4))
            CHECK_OK(tenure_trim());
    } while (one_in(2));
    CUgraph graph;
    CHECK_CUDA(cuda.stream_end_capture(stream, &graph));
    CHECK_CUDA(cuda.graph_destroy(graph));
}
