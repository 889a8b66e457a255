/* Tokens that are damaged on their way, and ones with a right checksum over wrong numbers.
 *
 * A token names a socket. One that names any but this process's own goes to the decoder alone. */
#include "fuzz/subjects.h"

#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

enum { ROOM = 2 * TENURE_TOKEN_BYTES };

/* The CPU driver's device memory can be touched from here. */
static void check_same_byte(volatile uint8_t *original, const volatile uint8_t *imported) {
    uint8_t value = (uint8_t)(*imported + 1);
    *original = value;
    CHECK_EQUAL(*imported, value);
}

static void import(const char *text, tenure_status expected, struct token token) {
    void *block = &block;
    size_t bytes = 1;
    CHECK_STATUS(tenure_import(&block, &bytes, text, NULL), expected);
    CHECK_EQUAL(bytes, expected ? 0 : token.bytes);
    CHECK_EQUAL(block != NULL, bytes != 0);
    if (expected)
        CHECK_CONTAINS(tenure_last_error(), "the token is");
    if (!block)
        return;
    check_same_byte((uint8_t *)token.address, block);
    check_same_byte((uint8_t *)token.address + bytes - 1, (uint8_t *)block + bytes - 1);
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_OK(tenure_check());
}

static void try_text(const char *text) {
    struct token token = {0};
    tenure_status status = token_read(text, &token);
    if (status) {
        CHECK_STATUS(status, TENURE_BAD_TOKEN);
        import(text, TENURE_BAD_TOKEN, token);
        return;
    }
    char written[TENURE_TOKEN_BYTES];
    token_write(written, token);
    const char *start = text + strspn(text, SPACES);
    CHECK_EQUAL(strncmp(start, written, strlen(written)), 0);
    CHECK_EQUAL(strspn(start + strlen(written), SPACES), strlen(start) - strlen(written));
    if (token.server == own_server())
        import(text, !token.bytes || granted_kind(token) ? TENURE_OK : TENURE_STALE_TOKEN, token);
}

static void make_text(char text[ROOM]) {
    struct token token = pick_token();
    if (one_in(8))
        token.server = pick_any();

    static const char *const margins[] = {"", " ", "\n", "\r\n\t ", "", "x"};
    char middle[TENURE_TOKEN_BYTES];
    token_write(middle, token);
    text = stpcpy(text, PICK_FROM(margins));
    text = stpcpy(text, middle);
    stpcpy(text, PICK_FROM(margins));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_begin(data, size);
    char text[ROOM];
    make_text(text);
    if (one_in(3))
        damage(text, sizeof text);

    /* Copies of the exact size, so that a read past the end is seen. */
    char *texts[] = {strdup(text), strndup(size ? (const char *)data : "", size)};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        CHECK(texts[i]);
        try_text(texts[i]);
        free(texts[i]);
    }
    return 0;
}

TEST(random_tokens_open_only_what_was_exported) {
    run_and_count_descriptors(2000, 64);
}
