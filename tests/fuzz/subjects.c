#include "fuzz/subjects.h"

/* For the last few connections, whose end the exporter may not have seen yet. */
enum { SPARE_DESCRIPTORS = 16 };

static struct subject {
    tenure_kind kind;
    enum { EXPORTED, PRIVATE, FREED } state;
    struct token whole;
} subjects[] = {
    {TENURE_SHARED, EXPORTED, {.bytes = 10000}},   {TENURE_DEVICE, EXPORTED, {.bytes = 1000}},
    {TENURE_DEVICE, EXPORTED, {.bytes = 5 * MIB}}, {TENURE_DEVICE, PRIVATE, {.bytes = 1000}},
    {TENURE_SHARED, PRIVATE, {.bytes = 1000}},     {TENURE_HOST, PRIVATE, {.bytes = 1000}},
    {TENURE_DEVICE, FREED, {.bytes = 1000}},
};

static void make(struct subject *subject) {
    void *block = new_block(subject->whole.bytes, subject->kind, NULL);
    subject->whole.address = (uintptr_t)block;
    subject->whole.generation = info_of(block).generation;
    if (subject->state == PRIVATE)
        return;
    char text[TENURE_TOKEN_BYTES];
    CHECK_OK(tenure_export(text, block, subject->whole.bytes));
    CHECK_OK(token_read(text, &subject->whole));
    if (subject->state == FREED)
        CHECK_OK(tenure_free(block, NULL));
}

uint64_t own_server(void) {
    if (!subjects->whole.server) {
        use_device(0);
        for (size_t i = 0; i < COUNT_OF(subjects); i++)
            make(&subjects[i]);
    }
    return subjects->whole.server;
}

static uint64_t changed(uint64_t value, uint64_t span) {
    switch (pick(8)) {
    case 1:
        return value + pick(span + 2);
    case 2:
        return value - pick(span + 2);
    case 3:
        return value + pick_edge(0);
    case 4:
        return one_in(2) ? pick_edge(0) : pick_any();
    default:
        return value;
    }
}

struct token pick_token(void) {
    uint64_t server = own_server();
    struct token token = PICK_FROM(subjects).whole;
    uint64_t span = token.bytes;
    token.server = server;
    token.address = changed(token.address, span);
    token.bytes = changed(one_in(2) ? 1 : span, span);
    token.generation = changed(token.generation, 2);
    return token;
}

tenure_kind granted_kind(struct token token) {
    for (const struct subject *each = subjects; each < subjects + COUNT_OF(subjects); each++) {
        uint64_t offset = token.address - each->whole.address;
        if (each->state == EXPORTED && token.generation == each->whole.generation && token.bytes &&
            offset < each->whole.bytes && token.bytes <= each->whole.bytes - offset)
            return each->kind;
    }
    return 0;
}

void run_and_count_descriptors(unsigned count, size_t longest) {
    run_seeded(count / 10, longest);
    size_t descriptors = count_entries("/proc/self/fd");
    run_seeded(count, longest);
    CHECK(count_entries("/proc/self/fd") < descriptors + SPARE_DESCRIPTORS);
}
