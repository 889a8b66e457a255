#include "share/token.h"

#include <string.h>

/* The digit is the version of the text and of the messages behind it. */
#define PREFIX TOKEN_MARK "2-"
#define SPACES " \t\r\n"

static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_-";

enum { DIGIT_BITS = 6, DIGIT_MASK = 63, FIELD_DIGITS = 11, CHECK_DIGITS = 6 };
enum { LENGTH = sizeof PREFIX - 1 + 4 * (size_t)FIELD_DIGITS + CHECK_DIGITS };
_Static_assert(LENGTH < TOKEN_TEXT_BYTES && TOKEN_TEXT_BYTES <= TENURE_TOKEN_BYTES,
               "a token must fit a legacy handle, and its buffer");

/* FNV-1a, in which a change of any one byte changes the result. */
static uint32_t checksum(const char *text, size_t length) {
    uint32_t sum = 2166136261U;
    for (size_t i = 0; i < length; i++)
        sum = (sum ^ (unsigned char)text[i]) * 16777619U;
    return sum;
}

static char *write_field(char *text, uint64_t value, int count) {
    for (int i = count - 1; i >= 0; i--, value >>= DIGIT_BITS)
        text[i] = digits[value & DIGIT_MASK];
    return text + count;
}

void token_write(char text[TOKEN_TEXT_BYTES], struct token token) {
    memset(text, 0, TOKEN_TEXT_BYTES);
    char *end = stpcpy(text, PREFIX);
    const uint64_t fields[] = {token.server, token.address, token.bytes, token.generation};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        end = write_field(end, fields[i], FIELD_DIGITS);
    write_field(end, checksum(text, LENGTH - CHECK_DIGITS), CHECK_DIGITS);
}

/* Any other character gives a wrong digit, which the comparison of the whole text then finds. */
static uint64_t read_field(const char **text) {
    uint64_t value = 0;
    for (int i = 0; i < FIELD_DIGITS; i++, ++*text)
        value = value << DIGIT_BITS | ((uint64_t)(strchrnul(digits, **text) - digits) & DIGIT_MASK);
    return value;
}

tenure_status token_read(const char *text, struct token *token) {
    text += strspn(text, SPACES);
    if (strncmp(text, PREFIX, strlen(PREFIX)) != 0)
        return fail(TENURE_BAD_TOKEN,
                    "the token is malformed: it does not start with \"" PREFIX
                    "\". Pass the text from tenure_export(), of the same release of Tenure");
    size_t length = strcspn(text, SPACES);
    if (length != LENGTH || text[length + strspn(text + length, SPACES)])
        return fail(TENURE_BAD_TOKEN,
                    "the token is malformed: it has %zu characters, not %d. Pass all of it and "
                    "nothing else",
                    length == LENGTH ? strlen(text) : length, LENGTH);
    const char *field = text + strlen(PREFIX);
    token->server = read_field(&field);
    token->address = read_field(&field);
    token->bytes = read_field(&field);
    token->generation = read_field(&field);

    char expected[TOKEN_TEXT_BYTES];
    token_write(expected, *token);
    if (memcmp(text, expected, LENGTH) != 0)
        return fail(TENURE_BAD_TOKEN, "the token is malformed: it has been damaged on its way");
    return TENURE_OK;
}
