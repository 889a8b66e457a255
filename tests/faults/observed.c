/* Calls that are traced or checked. */
#include "faults/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char path[64];

static void remove_trace(void) {
    unlink(path);
}

static void a_trace(void) {
    snprintf(path, sizeof path, "faults.%d.trace", (int)getpid());
    CHECK_OK(tenure_set_option("trace_file", path));
    a_context();
}

static void a_traced_block(void) {
    a_trace();
    block = new_block(BLOCK, TENURE_DEVICE, first);
    remove_trace();
}

static void a_check(void) {
    CHECK_OK(tenure_set_option("check", "on"));
    a_new_context();
}

static void a_checked_block(void) {
    a_check();
    block = new_block(KIB, TENURE_DEVICE, first);
    others[0] = new_block(KIB, TENURE_DEVICE, first);
}

static void a_block_in_quarantine(void) {
    a_checked_block();
    CHECK_OK(tenure_free(block, first));
    block = NULL;
}

static tenure_status allocate_device(void) {
    tenure_status status = allocate(KIB, TENURE_DEVICE, 0, first);
    remove_trace();
    return status;
}

static tenure_status free_device(void) {
    tenure_status status = tenure_free(block, second);
    block = NULL;
    return status;
}

static tenure_status mark(void) {
    return tenure_trace_mark("a label");
}

const struct operation observed[] = {
    OPERATION("tenure_alloc_with", a_trace, allocate_device, use_and_free_all, TAKES_NOTES),
    OPERATION("tenure_free", a_traced_block, free_device, NULL, NEVER_FAILS | TAKES_NOTES),
    OPERATION("tenure_trace_mark", a_traced_block, mark, free_all, NEVER_FAILS | TAKES_NOTES),
    OPERATION("tenure_alloc_with", a_check, allocate_device, use_and_free_all, TAKES_NOTES),
    OPERATION("tenure_free", a_checked_block, free_device, free_all, NEVER_FAILS | TAKES_NOTES),
    OPERATION("tenure_check", a_block_in_quarantine, tenure_check, free_all, TAKES_NOTES),
    {0}};
