/* A token opens its block for the same user while the block lives, and otherwise says why not. */
#include "host.h"
#include "system.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static const struct parcel small = {.kind = TENURE_SHARED, .bytes = 4 * KIB, .value = OLD};

TEST(token_is_printable_and_opens_any_number_of_times) {
    struct process readers[] = {process_start(), process_start()};
    struct parcel own = small;
    parcel_create(&own);
    CHECK(memchr(own.token, '\0', sizeof own.token));
    for (const char *next = own.token; *next; next++)
        CHECK(isgraph((unsigned char)*next));
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        struct parcel opened[] = {open_in(readers[i], own), open_in(readers[i], own)};
        RUN_IN(readers[i], parcel_close, &opened[0]);
        RUN_IN(readers[i], parcel_check, &opened[1]);
        RUN_IN(readers[i], parcel_close, &opened[1]);
        finish_with_nothing_held(readers[i]);
    }
}

static void check_malformed(const char *text) {
    CHECK_CONTAINS(refused_import(text, TENURE_BAD_TOKEN), "token");
}

TEST(malformed_token_is_named) {
    struct parcel own = small;
    parcel_create(&own);
    size_t length = strlen(own.token);
    char text[4 * TENURE_TOKEN_BYTES] = "";
    check_malformed("hello");
    check_malformed(memset(text, 'a', sizeof text - 1));
    for (size_t i = 0; i < length; i++) {
        memcpy(text, own.token, sizeof own.token);
        text[i] = text[i] == '0' ? '1' : '0';
        check_malformed(text);
        text[i] = '\0';
        check_malformed(text);
    }
    memcpy(text, own.token, length);
    memcpy(text + length, "0", sizeof "0");
    check_malformed(text);
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).live_blocks, 1);
    parcel_open(&own);
}

TEST(token_is_stale_once_its_block_is_freed) {
    struct process reader = process_start();
    struct parcel old = small;
    parcel_create(&old);
    struct parcel opened = open_in(reader, old);
    parcel_free(&old);
    RUN_IN(reader, parcel_expect_stale, &old);

    /* This one is likely to get the same address and descriptor. */
    struct parcel next = small;
    next.value = NEW;
    parcel_create(&next);
    RUN_IN(reader, parcel_expect_stale, &old);
    parcel_expect_stale(&old);
    RUN_IN(reader, parcel_check, &opened);
    open_in(reader, next);
    process_finish(reader);
}

TEST(token_is_stale_once_its_process_has_ended) {
    void (*const endings[])(struct process) = {process_finish, process_kill};
    size_t descriptors = open_descriptors();
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct process creator = process_start();
        struct parcel parcel = small;
        RUN_IN(creator, parcel_create, &parcel);
        endings[i](creator);
        parcel_expect_stale(&parcel);
    }
    CHECK_EQUAL(open_descriptors(), descriptors);
}

TEST(forked_child_does_not_keep_a_dead_exporters_token_waiting) {
    int ends[2];
    CHECK_EQUAL(pipe(ends), 0);
    struct process creator = process_start();
    struct parcel parcel = small;
    RUN_IN(creator, parcel_create, &parcel);
    RUN_IN(creator, fork_and_linger, &ends);
    process_kill(creator);
    alarm(GATE_LONG / 1000);
    parcel_expect_stale(&parcel);
    close(ends[1]);
}

TEST(child_of_an_exporter_imports_and_exports_on_its_own) {
#ifdef __SANITIZE_THREAD__
    skip("ThreadSanitizer allows no new thread in the fork of a process that has several");
#endif
    struct parcel own = small;
    parcel_create(&own);
    struct process child = process_start();
    open_in(child, own);
    struct parcel sent = own;
    RUN_IN(child, parcel_export, &sent);
    parcel_close(&own);
    parcel_expect_stale(&own);
    parcel_open(&sent);
    process_kill(child);
    parcel_check(&sent);
}

static void become_another_user(void *unused) {
    enum { NOBODY = 65534 };
    (void)unused;
    if (geteuid() != 0 || setgid(NOBODY) != 0 || setuid(NOBODY) != 0)
        skip("needs the right to become another user");
}

static void expect_denied(void *argument) {
    const struct parcel *parcel = argument;
    CHECK_CONTAINS(refused_import(parcel->token, TENURE_ACCESS_DENIED), "user");
}

TEST(another_user_is_refused_in_both_directions) {
    struct process stranger = process_start();
    struct process colleague = process_start();
    process_run(stranger, become_another_user, NULL, 0);
    struct parcel own = small;
    parcel_create(&own);
    RUN_IN(stranger, expect_denied, &own);
    open_in(colleague, own);

    struct parcel foreign = small;
    RUN_IN(stranger, parcel_create, &foreign);
    expect_denied(&foreign);
    process_kill(stranger);
    process_finish(colleague);
}

static void *import_repeatedly(void *sent) {
    for (int round = 0; round < 100; round++) {
        struct parcel parcel = *(const struct parcel *)sent;
        parcel_open(&parcel);
        parcel_close(&parcel);
    }
    return NULL;
}

static void import_on_threads(void *sent) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, import_repeatedly, sent), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
}

TEST(imports_from_many_threads_leave_no_descriptor_behind) {
    struct process reader = process_start();
    struct parcel own = small;
    parcel_create(&own);
    size_t descriptors = open_descriptors();
    RUN_IN(reader, import_on_threads, &own);
    finish_with_nothing_held(reader);
    CHECK_EVENTUALLY(open_descriptors() <= descriptors);
}

static void keep_block(void *block, size_t bytes, void *argument) {
    (void)block;
    (void)bytes;
    (void)argument;
}

TEST(only_live_shared_and_device_bytes_are_exported) {
    use_device(0);
    char token[TENURE_TOKEN_BYTES];
    for (tenure_kind kind = TENURE_HOST; kind <= TENURE_MANAGED; kind++)
        CHECK_STATUS(tenure_export(token, new_block(KIB, kind, NULL), KIB), TENURE_UNSUPPORTED);
    void *adopted = new_foreign_block(KIB);
    CHECK_STATUS(tenure_export(token, adopted, KIB), TENURE_FOREIGN_POINTER);
    CHECK_OK(tenure_adopt(adopted, KIB, TENURE_DEVICE, keep_block, NULL, NULL));
    CHECK_STATUS(tenure_export(token, adopted, KIB), TENURE_UNSUPPORTED);
    CHECK_STATUS(tenure_export(token, token, 1), TENURE_UNKNOWN_POINTER);

    const tenure_kind kinds[] = {TENURE_SHARED, TENURE_DEVICE};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        char *block = new_block(KIB, kinds[i], NULL);
        CHECK_STATUS(tenure_export(token, block + 1, KIB), TENURE_INVALID_ARGUMENT);
        CHECK_STATUS(tenure_export(token, block + 1, SIZE_MAX), TENURE_INVALID_ARGUMENT);
        CHECK_STATUS(tenure_export(NULL, block, KIB), TENURE_INVALID_ARGUMENT);
        CHECK_OK(tenure_export(token, block, KIB));
        CHECK_STATUS(tenure_import(NULL, NULL, token, NULL), TENURE_INVALID_ARGUMENT);
        CHECK_OK(tenure_free(block, NULL));
        CHECK_STATUS(tenure_export(token, block, KIB), TENURE_ALREADY_FREED);
    }
    void *block = NULL;
    CHECK_STATUS(tenure_import(&block, NULL, NULL, NULL), TENURE_INVALID_ARGUMENT);
}

static int hoard[256];
static size_t hoarded;

static void use_up_descriptors(void *unused) {
    (void)unused;
    set_limit(RLIMIT_NOFILE, COUNT_OF(hoard));
    while ((hoard[hoarded] = dup(STDERR_FILENO)) >= 0)
        hoarded++;
}

static void return_descriptors(void *unused) {
    (void)unused;
    while (hoarded)
        close(hoard[--hoarded]);
}

TEST(import_is_refused_while_its_exporter_has_no_descriptor) {
    struct process exporter = process_start();
    struct parcel sent = small;
    RUN_IN(exporter, parcel_create, &sent);
    RUN_IN(exporter, use_up_descriptors, &sent);
    for (int i = 0; i < 2; i++)
        CHECK_CONTAINS(refused_import(sent.token, TENURE_SYSTEM_ERROR), "ulimit -n");
    RUN_IN(exporter, return_descriptors, &sent);
    parcel_open(&sent);
    process_finish(exporter);
}

static void allow_no_descriptor(void *old_limit) {
    *(uint64_t *)old_limit = set_limit(RLIMIT_NOFILE, 0);
}

static void allow_descriptors(void *limit) {
    set_limit(RLIMIT_NOFILE, *(uint64_t *)limit);
}

static bool opens(const char *token) {
    void *block;
    return tenure_import(&block, NULL, token, NULL) == TENURE_OK;
}

TEST(import_is_refused_while_its_exporter_may_open_nothing) {
    struct process exporter = process_start();
    struct parcel sent = small;
    uint64_t limit = 0;
    RUN_IN(exporter, parcel_create, &sent);
    RUN_IN(exporter, allow_no_descriptor, &limit);
    CHECK(!opens(sent.token));
    CHECK_CONTAINS(tenure_last_error(), "file");
    RUN_IN(exporter, allow_descriptors, &limit);
    CHECK_EVENTUALLY(opens(sent.token));
    process_finish(exporter);
}
