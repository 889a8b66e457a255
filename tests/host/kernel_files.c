#include "kernel_files.h"

#include "faults/linkage.h"
#include "host.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

static struct {
    char path[256];
    const char *text;
} files[64];
static _Atomic size_t file_count;

/* A later entry hides an earlier one. */
static FILE *open_shown(const char *path, const char *mode) {
    (void)mode;
    size_t left = file_count;
    while (left && fnmatch(files[left - 1].path, path, FNM_PATHNAME) != 0)
        left--;
    const char *text = left ? files[left - 1].text : NULL;
    errno = ENOENT;
    return text ? fmemopen((char *)text, strlen(text), "r") : NULL;
}

void show_file(const char *folder, const char *name, const char *text) {
    CHECK(file_count < COUNT_OF(files));
    snprintf(files[file_count].path, sizeof files->path, "%s/%s", folder, name);
    files[file_count].text = text;
    if (!file_count++)
        redirect_import("fopen", (void *)open_shown);
}

void check_available(size_t mebibytes) {
    char cause[64];
    snprintf(cause, sizeof cause, "only %zu%s is available", mebibytes,
             mebibytes ? ".0 MiB" : " B");
    size_t bytes = (mebibytes + 1) * MIB;
    void *block;
    CHECK_STATUS(tenure_alloc(&block, bytes, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_REFUSED(tenure_alloc(&block, bytes, TENURE_SHARED, NULL), TENURE_OUT_OF_MEMORY, cause);
}
