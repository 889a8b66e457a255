#include "residency/unseen.h"

#include <link.h>
#include <string.h>
#include <unistd.h>

static const struct way {
    const char *library, *user;
    const char *module; /* without which it has to ask the driver, and so is seen */
} ways[] = {{"libnvoptix.", "OptiX", NULL},
            {"libnvcuvid.", "the video decoder", NULL},
            {"libnvidia-encode.", "the video encoder", NULL},
            {"libnvidia-opticalflow.", "the optical flow engine", NULL},
            {"libgdrapi", "GDRCopy", "/sys/module/gdrdrv"},
            {"libibverbs", "a network card", "/sys/module/nvidia_peermem"},
            {"libibverbs", "a network card", "/sys/module/nv_peer_mem"},
            {"libfabric", "a network card", "/sys/module/efa_nv_peermem"}};

static int try_library(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    const char *name = basename(library->dlpi_name);
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        if (strncmp(name, ways[i].library, strlen(ways[i].library)) == 0 &&
            (!ways[i].module || access(ways[i].module, F_OK) == 0))
            return (int)i + 1;
    return 0;
}

tenure_status unseen_check(void) {
    int found = dl_iterate_phdr(try_library, NULL);
    return found ? fail(TENURE_UNSUPPORTED,
                        "%s may use any of the process's device memory, unseen by Tenure",
                        ways[found - 1].user)
                 : TENURE_OK;
}
