#include "fuzz/variables.h"

#include "base/options.c" // NOLINT(bugprone-suspicious-include): `loaded` is static

const char *read_as_variable(size_t index, const char *text, tenure_option_info *info) {
    setenv(option_variable(index), text, 1);
    loaded = false;
    for (size_t i = 0; i < OPTION_COUNT; i++)
        *settings[i].text = 0;
    option_describe(index, info);
    unsetenv(option_variable(index));
    return options_check() ? error_message() : NULL;
}
