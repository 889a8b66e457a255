/* Reading option values. Letter case and spaces around a value do not matter, nor does the locale.
 * Each function fails on anything that it cannot represent. */
#ifndef TENURE_BASE_PARSE_H
#define TENURE_BASE_PARSE_H

#include "base/util.h"

/* The place of `text` in "first|second|third". */
bool parse_choice(const char *text, const char *choices, uint64_t *value);

bool parse_count(const char *text, uint64_t *value);

/* "4096", "1.5 GiB", "2G" (binary, as in ulimit and docker) or "2GB" (decimal). */
bool parse_size(const char *text, uint64_t *value);

/* "250ms", "30s", "5min" or "1.5 h". */
bool parse_duration(const char *text, uint64_t *milliseconds);

#define MILLION UINT64_C(1000000)

/* From "0%" to "100%", with any fraction, as millionths. */
bool parse_percentage(const char *text, uint64_t *millionths);

#endif
