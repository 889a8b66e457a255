#include "stand_in/lodger.h"

#include "support/reader.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

tenure_owner library;
FILE *control;

/* This limit gives pages of 2 MiB on any card. */
void set_up(void) {
    CHECK(!setenv("TENURE_CONTROL", "on", 1) && !setenv("TENURE_DEVICE_LIMIT", "512MiB", 1));
    use_device(0);
    library = new_tenant("library");
    CHECK_OK(tenure_free(new_block(KIB, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_trim());
    control = connect_to(getpid());
}

uint64_t number_in(const char *order, const char *key) {
    const char *found = strstr(ask(control, order), key);
    CHECK(found);
    return strtoull(strchr(found, ':') + 1, NULL, 10);
}

uint64_t trim(void) {
    uint64_t bytes = number_in("trim", "\"bytes\"");
    CHECK_OK(tenure_check());
    return bytes;
}

uint64_t lodged(void) {
    return number_in("counts", "lodged_bytes");
}

/* Set any sooner, the option could pause a slow test between two steps of its set-up. */
void fall_idle(void) {
    CHECK_OK(tenure_set_option("pause_idle", "500ms"));
    CHECK_EVENTUALLY(is_paused(control));
}

/* They end only while the process sleeps or gives work, so it asks rarely. */
void await_their_end(void) {
    for (int looks = 0; lodged(); looks++) {
        CHECK(looks < 30);
        sleep_milliseconds(600);
    }
}

void *written(void *block, size_t bytes, uint8_t value) {
    filled(block, bytes, value);
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    return block;
}

void *array(size_t bytes, uint8_t value) {
    return written(new_block_of(library, bytes, TENURE_DEVICE, NULL), bytes, value);
}

void *dropped(void *block) {
    CHECK_OK(tenure_free(block, NULL));
    return block;
}

void *lodged_array(void) {
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    return block;
}

void check_usable(void *block, size_t bytes, uint8_t value) {
    CHECK_FILLED(block, bytes, value);
    CHECK_FILLED(written(block, bytes, value + 1), bytes, value + 1);
}
