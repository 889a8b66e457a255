#include "fuzz/input.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_FILE = 1 << 20 };

static const uint8_t *next, *end;

void input_begin(const uint8_t *data, size_t size) {
    /* No input may reach a GPU, however the program was started. */
    static bool chosen;
    if (!chosen) {
        CHECK_EQUAL(setenv("TENURE_DRIVER", "cpu", 1), 0);
        load_cpu_controls();
        chosen = true;
    }
    next = data;
    end = size ? data + size : data;
}

bool input_is_over(void) {
    return next == end;
}

static uint64_t take(uint64_t highest) {
    uint64_t value = 0;
    for (unsigned shift = 0; highest && next < end; highest >>= 8, shift += 8)
        value |= (uint64_t)*next++ << shift;
    return value;
}

uint64_t pick(uint64_t bound) {
    return take(bound - 1) % bound;
}

uint64_t pick_any(void) {
    return take(UINT64_MAX);
}

bool one_in(unsigned odds) {
    return pick(odds) == odds - 1;
}

uint64_t pick_edge(unsigned lowest_power) {
    static const int64_t steps[] = {0, -1, 1, -255, -256, 256, -4096};
    unsigned power = lowest_power + (unsigned)pick(65 - lowest_power);
    return (power < 64 ? UINT64_C(1) << power : 0) + (uint64_t)PICK_FROM(steps);
}

void damage(char *text, size_t room) {
    do {
        size_t length = strlen(text);
        size_t at = pick(length + 1);
        uint64_t how = pick(3);
        if (how == 0 && at < length) {
            text[at] = (char)pick(256);
        } else if (how == 1 && at < length) {
            memmove(text + at, text + at + 1, length - at);
        } else if (length + 1 < room) {
            memmove(text + at + 1, text + at, length + 1 - at);
            text[at] = (char)pick(256);
        }
    } while (one_in(2));
}

static uint8_t random_byte(uint64_t *state) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint8_t)(*state >> 56);
}

void run_seeded(unsigned count, size_t longest) {
    static uint8_t data[LONGEST_FILE];
    char *rest;
    uint64_t state = strtoull(test_argument(), &rest, 10);
    if (*rest) {
        FILE *file = fopen(test_argument(), "rb");
        CHECK(file);
        size_t size = fread(data, 1, sizeof data, file);
        fclose(file);
        LLVMFuzzerTestOneInput(data, size);
        return;
    }
#ifdef __SANITIZE_THREAD__
    count = (count + 3) / 4; /* each takes four times as long */
#endif
    for (unsigned i = 0; i < count; i++) {
        size_t size = longest * (1 + random_byte(&state)) / 256;
        for (size_t at = 0; at < size; at++)
            data[at] = random_byte(&state);
        LLVMFuzzerTestOneInput(data, size);
    }
}
