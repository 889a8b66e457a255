#include "base/parse.h"

#include <string.h>

#define SPACES " \t\r\n"
/* Later digits of a fraction are dropped; they are worth less than a byte in a terabyte. */
#define FINEST_FRACTION UINT64_C(10000000000000)

static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

static bool is_digit(char letter) {
    return letter >= '0' && letter <= '9';
}

static bool is_blank(const char *text) {
    return !text[strspn(text, SPACES)];
}

bool parse_choice(const char *text, const char *choices, uint64_t *value) {
    text += strspn(text, SPACES);
    for (*value = 0;; ++*value) {
        size_t length = strcspn(choices, "|");
        size_t same = 0;
        while (same < length && lower(text[same]) == choices[same])
            same++;
        if (same == length && is_blank(text + length))
            return true;
        if (!choices[length])
            return false;
        choices += length + 1;
    }
}

/* Returns the text after the digits, or NULL. */
static const char *read_digits(const char *text, uint64_t *value) {
    text += strspn(text, SPACES);
    if (!is_digit(*text))
        return NULL;
    for (*value = 0; is_digit(*text); text++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, *text - '0', value))
            return NULL;
    return text;
}

bool parse_count(const char *text, uint64_t *value) {
    text = read_digits(text, value);
    return text && is_blank(text);
}

static bool read_size_unit(const char *text, uint64_t *unit) {
    uint64_t power = 0;
    bool decimal = parse_choice(text, "b|kb|mb|gb|tb", &power);
    if (!decimal && !parse_choice(text, "|kib|mib|gib|tib", &power) &&
        !parse_choice(text, "|k|m|g|t", &power))
        return false;
    for (*unit = 1; power; power--)
        *unit *= decimal ? 1000 : 1024;
    return true;
}

static bool read_time_unit(const char *text, uint64_t *unit) {
    static const uint64_t milliseconds[] = {1, 1000, 1000, 60000, 60000, 3600000};
    uint64_t place;
    if (!parse_choice(text, "ms|s|sec|m|min|h", &place))
        return false;
    *unit = milliseconds[place];
    return true;
}

static bool read_quantity(const char *text, bool (*read_unit)(const char *, uint64_t *),
                          uint64_t *value) {
    text = read_digits(text, value);
    if (!text)
        return false;
    uint64_t fraction = 0;
    uint64_t scale = 1;
    if (text[0] == '.' && is_digit(text[1])) {
        for (text++; is_digit(*text); text++) {
            if (scale < FINEST_FRACTION) {
                fraction = fraction * 10 + (uint64_t)(*text - '0');
                scale *= 10;
            }
        }
    }
    uint64_t unit;
    /* "0.5" is far more likely to mean half of something than half a byte. */
    if (!read_unit(text, &unit) || (unit == 1 && scale > 1))
        return false;
    uint64_t part = (uint64_t)((unsigned __int128)fraction * unit / scale);
    return !__builtin_mul_overflow(*value, unit, value) &&
           !__builtin_add_overflow(*value, part, value);
}

bool parse_size(const char *text, uint64_t *value) {
    return read_quantity(text, read_size_unit, value);
}

bool parse_duration(const char *text, uint64_t *milliseconds) {
    return read_quantity(text, read_time_unit, milliseconds);
}

bool parse_percentage(const char *text, uint64_t *millionths) {
    uint64_t step = MILLION / 100;
    text = read_digits(text, millionths);
    if (!text || *millionths > 100)
        return false;
    *millionths *= step;
    if (text[0] == '.' && is_digit(text[1]))
        for (text++; is_digit(*text); text++)
            *millionths += (uint64_t)(*text - '0') * (step /= 10);
    return *millionths <= MILLION && parse_choice(text, "%", &step);
}
