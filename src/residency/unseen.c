#include "residency/unseen.h"

#include "base/libraries.h"

#include <dirent.h>
#include <string.h>
#include <unistd.h>

static const struct way {
    const char *start; /* of a loaded library's name, or of an open file's path */
    const char *user;
    const char *module; /* without which it has to ask the driver, and so is seen */
} ways[] = {{"libnvoptix.", "OptiX", NULL},
            {"libnvcuvid.", "the video decoder", NULL},
            {"libnvidia-encode.", "the video encoder", NULL},
            {"libnvidia-opticalflow.", "the optical flow engine", NULL},
            {"/dev/gdrdrv", "GDRCopy", NULL},
            {"/dev/nvidia-fs", "GPUDirect Storage", NULL},
            {"/dev/infiniband/uverbs", "a network card", "/sys/module/nvidia_peermem"},
            {"/dev/infiniband/uverbs", "a network card", "/sys/module/nv_peer_mem"},
            {"/dev/infiniband/uverbs", "a network card", "/sys/module/efa_nv_peermem"}};

/* Its place in the table plus one, or zero. */
static int find_way(const char *name) {
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        if (strncmp(name, ways[i].start, strlen(ways[i].start)) == 0 &&
            (!ways[i].module || access(ways[i].module, F_OK) == 0))
            return (int)i + 1;
    return 0;
}

static int try_library(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    return find_way(basename(library->dlpi_name));
}

static int try_open_files(DIR *files) {
    int found = 0, folder = dirfd(files);
    for (const struct dirent *each; folder >= 0 && !found && (each = readdir(files));) {
        char path[64] = "";
        if (readlinkat(folder, each->d_name, path, sizeof path - 1) > 0)
            found = find_way(path);
    }
    return found;
}

tenure_status unseen_check(void) {
    DIR *files = opendir("/proc/self/fd");
    if (!files)
        return fail_system("list the process's open files");
    int found = try_open_files(files);
    closedir(files);
    if (!found && !(found = libraries_walk(try_library, NULL)))
        return TENURE_OK;
    if (found == LIBRARIES_BUSY)
        return fail(TENURE_BUSY, "another thread is listing the libraries");
    return fail(TENURE_UNSUPPORTED,
                "%s may use any of the process's device memory, unseen by Tenure",
                ways[found - 1].user);
}
