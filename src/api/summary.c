/* The line of JSON that a process appends to its summary file at exit. It makes no driver call. */
#include "base/load.h"
#include "base/options.h"
#include "control/counts.h"
#include "ledger/account.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* One write, so that the lines of processes that share the file do not mix. */
static void append(const char *path, const char *text, size_t length) {
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0 || write(file, text, length) != (ssize_t)length)
        (void)fprintf(stderr, "tenure: cannot write the summary to %s: %m\n", path);
    if (file >= 0)
        close(file);
}

AT_THE_END(write_summary) {
    if (!accounts_are_our_own() || !option_value(OPTION_SUMMARY_FILE) ||
        !locks_come_free(FIRST_INNER_LOCK))
        return;
    char *text = counts_capture(counts_print_summary);
    if (text)
        append(option_text(OPTION_SUMMARY_FILE), text, strlen(text));
    free(text);
}
