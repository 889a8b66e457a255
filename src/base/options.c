#include "base/options.h"

#include "base/lock.h"
#include "base/parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TEXT_BYTES = 4096 }; /* holds any path */

enum option_type { CHOICE, SIZE, SIZE_OR_SHARE, COUNT, DURATION, PATH };

/* A share is held as its millionths above this, where no size of any memory lies. */
#define FIRST_SHARE (NO_LIMIT - MILLION - 1)

static const struct definition {
    const char *name, *variable;
    enum option_type type;
    const char *default_text, *choices, *help;
} definitions[OPTION_COUNT] = {
    [OPTION_DRIVER] = {"driver", "TENURE_DRIVER", CHOICE, "cuda", "cuda|cpu",
                       "NVIDIA's driver, or the CPU driver that simulates GPUs for tests"},
    [OPTION_DEVICE_LIMIT] =
        {"device_limit", "TENURE_DEVICE_LIMIT", SIZE_OR_SHARE, "none", NULL,
         "The most memory to reserve on each device, as a size or a percentage"},
    [OPTION_HOST_LIMIT] = {"host_limit", "TENURE_HOST_LIMIT", SIZE, "none", NULL,
                           "The most pageable host memory to reserve"},
    [OPTION_PINNED_LIMIT] = {"pinned_limit", "TENURE_PINNED_LIMIT", SIZE, "none", NULL,
                             "The most pinned memory to reserve"},
    [OPTION_PINNED_CACHE_LIMIT] =
        {"pinned_cache_limit", "TENURE_PINNED_CACHE_LIMIT", SIZE, "none", NULL,
         "Idle pinned bytes above which an allocation or synchronize gives some back"},
    [OPTION_PINNED_IDLE_SECONDS] =
        {"pinned_idle_seconds", "TENURE_PINNED_IDLE_SECONDS", COUNT, "30", NULL,
         "How long pinned memory lies unused before a wait for the device gives it back"},
    [OPTION_DEVICE_BACKING] = {"device_backing", "TENURE_DEVICE_BACKING", CHOICE, "auto",
                               "auto|mapped|classic",
                               "Mapped pages or classic slabs; auto maps pages where the GPU can"},
    [OPTION_WAITING_LIMIT] =
        {"waiting_limit", "TENURE_WAITING_LIMIT", SIZE, "4GiB", NULL,
         "Bytes freed on the unknown stream above which an allocation waits for them"},
    [OPTION_DEFERRED_COUNT] = {"deferred_count", "TENURE_DEFERRED_COUNT", COUNT, "64", NULL,
                               "Deferred clean-ups above which the next allocation runs them"},
    [OPTION_DEFERRED_LIMIT] = {"deferred_limit", "TENURE_DEFERRED_LIMIT", SIZE, "1GiB", NULL,
                               "Deferred bytes above which the next allocation frees them"},
    [OPTION_COPY_THREADS] =
        {"copy_threads", "TENURE_COPY_THREADS", COUNT, "12", NULL,
         "The most threads that stage pageable copies; 1 leaves them to the driver"},
    [OPTION_SUMMARY_FILE] = {"summary_file", "TENURE_SUMMARY_FILE", PATH, "", NULL,
                             "A file that gets one line of JSON with the counts at exit"},
    [OPTION_TRACE_FILE] = {"trace_file", "TENURE_TRACE_FILE", PATH, "", NULL,
                           "A file that gets every allocation and free, with its call site"},
    [OPTION_CHECK] = {"check", "TENURE_CHECK", CHOICE, "off", "off|on|sanitizer",
                      "Finds overruns and writes after free, or lets compute-sanitizer find them"},
    [OPTION_INTERCEPT] =
        {"intercept", "TENURE_INTERCEPT", CHOICE, "on", "on|off",
         "Whether `tenure run` and install() put the stand-in for the driver in place"},
    [OPTION_CONTROL] = {"control", "TENURE_CONTROL", CHOICE, "off", "off|on",
                        "Whether the user's commands can see and order the process; `tenure run` "
                        "and install() set it"},
    [OPTION_LEND] =
        {"lend", "TENURE_LEND", CHOICE, "auto", "auto|on|off",
         "Whether idle pages pass between the user's processes; auto is off on the CPU driver"},
    [OPTION_PAUSE_IDLE] =
        {"pause_idle", "TENURE_PAUSE_IDLE", DURATION, "none", NULL,
         "How long a process under control gives its GPUs no work before it is paused"},
    [OPTION_TRACE_LIMIT] =
        {"trace_limit", "TENURE_TRACE_LIMIT", SIZE, "none", NULL,
         "The most that a trace may take; older blocks that were freed drop out"},
    [OPTION_SPILL] = {"spill", "TENURE_SPILL", CHOICE, "off", "off|on",
                      "Whether device memory that does not fit goes to the host"},
    [OPTION_SPILL_LIMIT] = {"spill_limit", "TENURE_SPILL_LIMIT", SIZE, "none", NULL,
                            "The most of each device's memory to keep on the host"},
    [OPTION_SPILL_POLICY] =
        {"spill_policy", "TENURE_SPILL_POLICY", CHOICE, "learn", "learn|newest|random",
         "Which pages to spill; newest is for benchmarks, and random for tests"},
    [OPTION_SPILL_LOG] =
        {"spill_log", "TENURE_SPILL_LOG", PATH, "", NULL,
         "A file that gets the launches of a job that spills, for tuning the policy"},
};

static struct setting {
    _Atomic uint64_t value;
    bool bad, fixed;
    char text[TEXT_BYTES]; /* before the variables are read, empty unless a call has set it */
} settings[OPTION_COUNT];

static _Atomic bool loaded;
static _Atomic unsigned bad_count;

STATIC_LOCK(options_lock, LOCK_OPTIONS)

static bool is_share(uint64_t value) {
    return value >= FIRST_SHARE && value != NO_LIMIT;
}

static bool parse_size_or_share(const char *text, uint64_t *value) {
    if (parse_percentage(text, value)) {
        *value += FIRST_SHARE;
        return true;
    }
    if (!parse_size(text, value))
        return false;
    *value = is_share(*value) ? NO_LIMIT : *value;
    return true;
}

static bool parse(const struct definition *definition, const char *text, uint64_t *value) {
    *value = 0;
    if (strlen(text) >= TEXT_BYTES)
        return false;
    switch (definition->type) {
    case CHOICE:
        return parse_choice(text, definition->choices, value);
    case PATH:
        for (; *text; text++)
            *value = (*value + (unsigned char)*text) * GOLDEN_RATIO;
        return true;
    default:
        if (parse_choice(text, "none", value)) {
            *value = NO_LIMIT;
            return true;
        }
        if (definition->type == SIZE_OR_SHARE)
            return parse_size_or_share(text, value);
        if (definition->type == DURATION)
            return parse_duration(text, value);
        return definition->type == SIZE ? parse_size(text, value) : parse_count(text, value);
    }
}

static tenure_status refuse(const struct definition *definition, const char *source,
                            const char *text) {
    static const char *const expected[] = {
        [CHOICE] = "one of ",
        [SIZE] = "a size such as 1048576, 512MiB or 1.5GB, or none",
        [SIZE_OR_SHARE] =
            "a size such as 1048576, 512MiB or 1.5GB, a percentage up to 100%, or none",
        [COUNT] = "a whole number, or none",
        [DURATION] = "a time such as 30s, 5min or 1.5h, or none",
        [PATH] = "a path of at most 4095 bytes",
    };
    return fail(TENURE_INVALID_OPTION, "%s is \"%.100s\", but must be %s%s", source, text,
                expected[definition->type], definition->choices ? definition->choices : "");
}

static void store(struct setting *setting, const char *text, uint64_t value, bool bad) {
    atomic_fetch_add(&bad_count, (unsigned)bad - (unsigned)setting->bad);
    setting->bad = bad;
    (void)snprintf(setting->text, sizeof setting->text, "%s", text);
    store_relaxed(&setting->value, value);
}

static void load_variable(const struct definition *definition, struct setting *setting) {
    const char *text = secure_getenv(definition->variable);
    if (!text || !*text)
        text = definition->default_text;
    uint64_t value;
    bool bad = !parse(definition, text, &value);
    if (bad)
        parse(definition, definition->default_text, &value);
    store(setting, text, value, bad);
}

SLOW_PATH static void read_variables(void) {
    load_ensure();
    lock_acquire(&options_lock);
    for (int option = 0; !load_relaxed(&loaded) && option < OPTION_COUNT; option++)
        if (!*settings[option].text)
            load_variable(&definitions[option], &settings[option]);
    store_release(&loaded, true);
    lock_release(&options_lock);
}

/* Variables are read at first use and not at load, so that a program can still set them. */
static void load_variables(void) {
    if (UNLIKELY(!load_acquire(&loaded)))
        read_variables();
}

bool options_are_bad(void) {
    load_variables();
    return load_relaxed(&bad_count);
}

tenure_status options_check(void) {
    if (!options_are_bad())
        return TENURE_OK;
    tenure_status status = TENURE_OK;
    lock_acquire(&options_lock);
    for (int option = 0; !status && option < OPTION_COUNT; option++)
        if (settings[option].bad)
            status =
                refuse(&definitions[option], definitions[option].variable, settings[option].text);
    lock_release(&options_lock);
    return status;
}

uint64_t option_value(enum option option) {
    load_variables();
    return load_relaxed(&settings[option].value);
}

uint64_t option_bytes(enum option option, uint64_t whole) {
    uint64_t value = option_value(option);
    if (definitions[option].type != SIZE_OR_SHARE || !is_share(value))
        return value;
    return whole ? (uint64_t)((unsigned __int128)whole * (value - FIRST_SHARE) / MILLION)
                 : NO_LIMIT;
}

const char *option_text(enum option option) {
    static _Thread_local char text[TEXT_BYTES];
    load_variables();
    lock_acquire(&options_lock);
    memcpy(text, settings[option].text, sizeof text);
    lock_release(&options_lock);
    return text;
}

const char *option_variable(enum option option) {
    return definitions[option].variable;
}

bool option_fix(enum option option, uint64_t value) {
    lock_acquire(&options_lock);
    bool in_force = load_relaxed(&settings[option].value) == value;
    settings[option].fixed |= in_force;
    lock_release(&options_lock);
    return in_force;
}

static tenure_status refuse_name(const char *name) {
    error_set("there is no option \"%.100s\"; the options are", name);
    for (int option = 0; option < OPTION_COUNT; option++)
        error_append("%s %s", option ? "," : "", definitions[option].name);
    return TENURE_INVALID_OPTION;
}

tenure_status option_set(const char *name, const char *text, enum option *changed) {
    int option = 0;
    while (option < OPTION_COUNT && strcmp(name, definitions[option].name) != 0)
        option++;
    if (option == OPTION_COUNT)
        return refuse_name(name);
    uint64_t value;
    if (!parse(&definitions[option], text, &value))
        return refuse(&definitions[option], name, text);

    load_variables();
    struct setting *setting = &settings[option];
    tenure_status status = TENURE_OK;
    lock_acquire(&options_lock);
    if (setting->fixed && value != load_relaxed(&setting->value))
        status = fail(TENURE_INVALID_OPTION,
                      "%s is already in use as \"%.100s\"; set it before the first allocation",
                      name, setting->text);
    else
        store(setting, text, value, false);
    lock_release(&options_lock);
    *changed = option;
    return status;
}

void option_describe(enum option option, tenure_option_info *info) {
    info->name = definitions[option].name;
    info->variable = definitions[option].variable;
    info->default_value = definitions[option].default_text;
    info->help = definitions[option].help;
    info->value = option_text(option);
    bool numeric = definitions[option].type != CHOICE && definitions[option].type != PATH;
    info->number = numeric ? option_bytes(option, 0) : 0;
}
