#include "listening.h"

#include "support/harness.h"

#include <sys/mman.h>
#include <unistd.h>

static int real_stderr, notebook;

void listen_to_stderr(void) {
    CHECK((real_stderr = dup(STDERR_FILENO)) >= 0 && (notebook = memfd_create("stderr", 0)) >= 0);
    CHECK(dup2(notebook, STDERR_FILENO) >= 0);
}

const char *heard(void) {
    static char text[4096];
    CHECK(dup2(real_stderr, STDERR_FILENO) >= 0);
    ssize_t length = pread(notebook, text, sizeof text - 1, 0);
    CHECK(length >= 0);
    text[length] = '\0';
    return text;
}
