/* Names and values of options, in calls and in variables, against the grammar of docs/api.md.
 *
 * Nothing here allocates, and every value is taken back at once, so no path is ever opened. */
#include "fuzz/input.h"
#include "fuzz/variables.h"

#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANK "[ \t\r\n]*"

enum { LONGEST_VALUE = 4095, ROOM = LONGEST_VALUE + 64 };
/* The groups of a number's pattern. */
enum { WHOLE = 1, FRACTION, UNIT, PARTS };

static struct grammar {
    const char *option, *pattern;
    regex_t compiled;
} grammars[] = {
    {.option = "driver", .pattern = "(cuda|cpu)"},
    {.option = "device_backing", .pattern = "(auto|mapped|classic)"},
    {.option = "check", .pattern = "(off|on|sanitizer)"},
    {.option = "intercept", .pattern = "(on|off)"},
    {.option = "control", .pattern = "(off|on)"},
    {.option = "lend", .pattern = "(auto|on|off)"},
    {.option = "pause_idle", .pattern = "(none|[0-9]+)(\\.[0-9]+)?" BLANK "(ms|s|sec|m|min|h)?"},
    {.option = "%",
     .pattern = "0*([0-9]?[0-9](\\.[0-9]+)?|100(\\.(0{1,4}|0000[0-9]+))?)" BLANK "%"},
    {.option = "_limit", .pattern = "(none|[0-9]+)(\\.[0-9]+)?" BLANK "(b|[kmgt](i?b)?)?"},
    {.option = "deferred_count", .pattern = "(none|[0-9]+)"},
    {.option = "_seconds", .pattern = "(none|[0-9]+)"},
    {.option = "copy_threads", .pattern = "(none|[0-9]+)"},
    {.option = "_file", .pattern = ".*"},
    {.option = "spill_log", .pattern = ".*"},
    {.option = "spill_policy", .pattern = "(learn|newest|random)"},
    {.option = "spill", .pattern = "(off|on)"},
};

static void set_up(void) {
    for (struct grammar *each = grammars; each < grammars + COUNT_OF(grammars); each++) {
        char pattern[128];
        snprintf(pattern, sizeof pattern, "^" BLANK "%s" BLANK "$", each->pattern);
        CHECK_EQUAL(regcomp(&each->compiled, pattern, REG_EXTENDED | REG_ICASE), 0);
    }
}

static const struct grammar *grammar_of(const char *option) {
    for (const struct grammar *each = grammars; each < grammars + COUNT_OF(grammars); each++)
        if (strstr(option, each->option))
            return each;
    FAIL("the option %s has no grammar here", option);
}

static uint64_t unit_of(const char *text, regmatch_t unit) {
    static const char letters[] = "bkmgt";
    uint64_t value = 1;
    for (size_t power = 0; unit.rm_so >= 0 && letters[power] != (text[unit.rm_so] | ' '); power++)
        value *= unit.rm_eo - unit.rm_so == 2 ? 1000 : 1024;
    return value;
}

/* Zero without one. */
static uint64_t time_unit_of(const char *text, regmatch_t unit) {
    int letter = unit.rm_so < 0 ? 0 : text[unit.rm_so] | ' ';
    return letter == 'h'                  ? 3600000
           : letter == 's'                ? 1000
           : letter != 'm'                ? 0
           : unit.rm_eo - unit.rm_so == 2 ? 1
                                          : 60000;
}

/* Exact, whereas the parser may drop a long fraction's last byte. */
static bool evaluate(const char *text, const regmatch_t *parts, bool is_time, uint64_t *number) {
    bool has_fraction = parts[FRACTION].rm_so >= 0;
    *number = UINT64_MAX;
    if (text[parts[WHOLE].rm_so] > '9')
        return !has_fraction && parts[UNIT].rm_so < 0;
    uint64_t unit = (is_time ? time_unit_of : unit_of)(text, parts[UNIT]);
    unsigned __int128 whole = 0;
    for (int at = parts[WHOLE].rm_so; at < parts[WHOLE].rm_eo && whole <= UINT64_MAX; at++)
        whole = whole * 10 + (unsigned)(text[at] - '0');
    uint64_t part = 0;
    for (int at = parts[FRACTION].rm_eo - 1; at > parts[FRACTION].rm_so; at--)
        part = (part + (uint64_t)(text[at] - '0') * unit) / 10;
    *number = (uint64_t)(whole * unit + part);
    return unit && whole * unit + part <= UINT64_MAX && !(has_fraction && unit == 1);
}

static bool is_valid(const char *option, const char *text, uint64_t *number) {
    const struct grammar *grammar = grammar_of(option);
    regmatch_t parts[PARTS];
    *number = 0;
    if (strcmp(option, "device_limit") == 0 && strchr(text, '%')) {
        *number = UINT64_MAX; /* as it is described with no device to take a share of */
        return strlen(text) <= LONGEST_VALUE &&
               !regexec(&grammar_of("%")->compiled, text, 0, NULL, 0);
    }
    if (strlen(text) > LONGEST_VALUE || regexec(&grammar->compiled, text, PARTS, parts, 0) != 0)
        return false;
    bool valid = !strstr(grammar->pattern, "[0-9]") ||
                 evaluate(text, parts, strstr(grammar->pattern, "min"), number);
    /* Percentages are kept in the last million numbers, so such a size is taken for no limit. */
    if (strcmp(option, "device_limit") == 0 && *number >= UINT64_MAX - 1000001)
        *number = UINT64_MAX;
    return valid;
}

static tenure_option_info option_at(size_t index) {
    tenure_option_info info = {.size = sizeof info};
    CHECK_OK(tenure_get_option(index, &info));
    return info;
}

static void check_number(uint64_t found, uint64_t exact, const char *text) {
    if (found != exact && !(found + 1 == exact && strchr(text, '.')))
        FAIL("\"%s\" was read as %llu", text, (unsigned long long)found);
}

static void try_call(size_t index, const char *text, bool valid, uint64_t number) {
    tenure_option_info before = option_at(index);
    char old_text[ROOM];
    snprintf(old_text, sizeof old_text, "%s", before.value);
    tenure_status status = tenure_set_option(before.name, text);
    tenure_option_info after = option_at(index);
    bool as_written = strcmp(after.value, status ? old_text : text) == 0;
    bool named = strstr(tenure_last_error(), before.name);
    CHECK_OK(tenure_set_option(before.name, old_text));

    if (status != (valid ? TENURE_OK : TENURE_INVALID_OPTION))
        FAIL("%s = \"%s\" gave %s", before.name, text, tenure_status_name(status));
    CHECK(as_written && (valid || named));
    check_number(after.number, valid ? number : before.number, text);
}

static void try_variable(size_t index, const char *text, bool valid, uint64_t number) {
    tenure_option_info option = option_at(index);
    tenure_option_info found;
    const char *message = read_as_variable(index, text, &found);
    /* An empty variable is one that is not set. */
    CHECK_EQUAL(message == NULL, valid || !*text);
    if (message)
        CHECK_CONTAINS(message, option.variable);
    if (!valid || !*text)
        CHECK(is_valid(option.name, option.default_value, &number));
    check_number(found.number, number, text);
}

static void try_name(size_t index) {
    char name[64];
    snprintf(name, sizeof name, "%s", option_at(index).name);
    damage(name, sizeof name);
    for (size_t i = 0; i < tenure_option_count(); i++)
        if (strcmp(name, option_at(i).name) == 0)
            return;
    CHECK_STATUS(tenure_set_option(name, "none"), TENURE_INVALID_OPTION);
    CHECK_CONTAINS(tenure_last_error(), "there is no option");
}

static void make_value(char text[ROOM]) {
    static const char *const words[] = {"none", "NONE", "cpu",  "Cuda",      "auto",    "mapped",
                                        "on",   "off",  "%s%n", "sanitizer", "classic", ""};
    static const char *const blanks[] = {"", "", " ", "\t\r\n"};
    static const char *const units[] = {"",    "",   "B", "k",   "KB", "KiB", "M",  "mb",
                                        "MiB", "GB", "g", "GiB", "T",  "TB",  "tib"};
    char *end = stpcpy(text, PICK_FROM(blanks));
    if (one_in(3)) {
        end = stpcpy(end, PICK_FROM(words));
    } else {
        end += sprintf(end, "%llu", (unsigned long long)(one_in(2) ? pick_edge(0) : pick(1000)));
        if (one_in(3))
            end += sprintf(end, ".%llu", (unsigned long long)pick_edge(0));
        end = stpcpy(end, PICK_FROM(blanks));
        end = stpcpy(end, PICK_FROM(units));
    }
    end = stpcpy(end, PICK_FROM(blanks));
    if (one_in(256)) {
        size_t length = (size_t)(end - text);
        size_t padding = LONGEST_VALUE - 1 + pick(4) - length;
        memmove(text + padding, text, length + 1);
        memset(text, PICK_FROM("0 9"), padding);
    }
    if (one_in(3))
        damage(text, ROOM);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input_begin(data, size);
    if (!grammars->compiled.re_nsub)
        set_up();
    size_t index = pick(tenure_option_count());
    char text[ROOM];
    make_value(text);
    try_name(index);

    /* Copies of the exact size, so that a read past the end is seen. */
    char *texts[] = {strdup(text), size ? strndup((const char *)data + 1, size - 1) : strdup("")};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        uint64_t number;
        CHECK(texts[i]);
        bool valid = is_valid(option_at(index).name, texts[i], &number);
        try_call(index, texts[i], valid, number);
        try_variable(index, texts[i], valid, number);
        free(texts[i]);
    }
    return 0;
}

TEST(random_options_are_read_exactly_or_refused) {
    run_seeded(3000, 48);
}
