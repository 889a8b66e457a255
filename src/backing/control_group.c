#include "backing/control_group.h"

#include "backing/kernel_file.h"
#include "base/util.h"

#include <limits.h>
#include <string.h>

/* Version 1 shows "no limit" as a number just under twice this. */
#define NO_LIMIT ((uint64_t)1 << 62)

enum { MOST_COUNTERS = 2, LONGEST_MOUNT = 32 };

/* The names that a version gives to things. A key is that of a line in memory.stat. */
static const struct version {
    const char *mount;
    const char *controller; /* as /proc/self/cgroup lists it */
    const char *active_cache_key, *inactive_cache_key;
    struct counter {
        const char *limit_file, *usage_file;
        const char *inherited_key; /* for the least limit above, even of a group that is hidden */
    } counters[MOST_COUNTERS];
} versions[] = {
    {"/sys/fs/cgroup/memory",
     "memory",
     "total_active_file ",
     "total_inactive_file ",
     {{"memory.limit_in_bytes", "memory.usage_in_bytes", "hierarchical_memory_limit "},
      {"memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", "hierarchical_memsw_limit "}}},
    {"/sys/fs/cgroup",
     "",
     "active_file ",
     "inactive_file ",
     {{"memory.max", "memory.current", NULL}}},
};

/* The list is divided by commas, and ends with a colon. */
static bool lists(const char *list, const char *controller) {
    for (;; list++) {
        size_t length = strcspn(list, ",:");
        if (length == strlen(controller) && strncmp(list, controller, length) == 0)
            return true;
        if (*(list += length) != ',')
            return false;
    }
}

/* Returns the process's group, which lies in `line`, or NULL. A line is NUMBER:CONTROLLERS:GROUP.
 */
static const char *read_group(const struct version *version, char line[PATH_MAX]) {
    FILE *file = kernel_file_open("/proc/self", "cgroup");
    if (!file)
        return NULL;
    const char *colon = NULL;
    while (!colon && fgets(line, PATH_MAX, file)) {
        line[strcspn(line, "\n")] = '\0';
        const char *first = strchr(line, ':');
        if (first && lists(first + 1, version->controller))
            colon = strchr(first + 1, ':');
    }
    (void)fclose(file);
    return colon ? colon + 1 : NULL;
}

static bool is_group(const char *folder) {
    FILE *file = kernel_file_open(folder, "cgroup.procs");
    if (file)
        (void)fclose(file);
    return file;
}

/* A container may be told its group's full name, and yet have only its own part of the tree
 * mounted. So the name loses leading parts until it is found, and at last is the mount itself. */
static bool find_folder(const struct version *version, char *folder, size_t size) {
    char line[PATH_MAX];
    const char *group = read_group(version, line);
    if (!group)
        return false;
    for (; group && *group && group[1]; group = strchr(group + 1, '/')) {
        (void)snprintf(folder, size, "%s%s", version->mount, group);
        if (is_group(folder))
            return true;
    }
    (void)snprintf(folder, size, "%s", version->mount);
    return true;
}

static uint64_t statistic(const char *folder, const char *key, uint64_t otherwise) {
    return kernel_file_number(folder, "memory.stat", key, otherwise);
}

/* The kernel gives up a group's file cache before it kills. Its statistics are slow to read for a
 * group with many below it, so of the others only those that have a limit are asked. */
static size_t room_in(const struct version *version, const char *folder, bool is_own) {
    size_t room = SIZE_MAX;
    for (size_t i = 0; i < MOST_COUNTERS && version->counters[i].limit_file; i++) {
        const struct counter *counter = &version->counters[i];
        uint64_t limit = kernel_file_number(folder, counter->limit_file, "", NO_LIMIT);
        if (is_own && counter->inherited_key)
            limit = smaller(limit, statistic(folder, counter->inherited_key, NO_LIMIT));
        if (limit >= NO_LIMIT)
            continue;
        uint64_t cache = statistic(folder, version->active_cache_key, 0) +
                         statistic(folder, version->inactive_cache_key, 0);
        uint64_t usage = kernel_file_number(folder, counter->usage_file, "", 0);
        room = smaller(room, excess(limit, excess(usage, cache)));
    }
    return room;
}

static size_t room_from(const struct version *version, char *folder) {
    size_t room = room_in(version, folder, true);
    for (char *last; (last = strrchr(folder + strlen(version->mount), '/'));) {
        *last = '\0';
        /* In version 1, a group can leave those below it uncounted. */
        if (!kernel_file_number(folder, "memory.use_hierarchy", "", 1))
            break;
        room = smaller(room, room_in(version, folder, false));
    }
    return room;
}

/* A system can have both versions. Memory is then version 1's if that lists it. */
size_t control_group_room(void) {
    char folder[LONGEST_MOUNT + PATH_MAX];
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++)
        if (find_folder(&versions[i], folder, sizeof folder))
            return room_from(&versions[i], folder);
    return SIZE_MAX;
}
