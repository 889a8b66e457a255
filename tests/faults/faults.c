/* The sweeps, and a check that they leave out no function. An argument picks operations by name. */
#include "faults/linkage.h"
#include "faults/sweep.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

TEST(allocations_survive_every_fault) {
    sweep(allocations);
}

TEST(frees_survive_every_fault) {
    sweep(frees);
}

TEST(upkeep_survives_every_fault) {
    sweep(upkeep);
}

TEST(streams_survive_every_fault) {
    sweep(streams);
}

TEST(registrations_survive_every_fault) {
    sweep(registrations);
}

TEST(sharing_survives_every_fault) {
    sweep(sharing);
}

/* The name is what lets ThreadSanitizer have it. */
TEST(transfers_survive_every_fault_on_any_thread) {
    CHECK_EQUAL(setenv("TENURE_CPU_PEER_GROUP", "1", 1), 0);
    sweep(transfers);
}

TEST(heaps_survive_every_fault) {
    sweep(heaps);
}

TEST(clones_survive_every_fault) {
    sweep(clones);
}

TEST(traced_and_checked_calls_survive_every_fault) {
    sweep(observed);
}

TEST(tenants_survive_every_fault) {
    sweep(tenants);
}

TEST(calls_through_the_stand_in_survive_every_fault) {
    CHECK_EQUAL(setenv("TENURE_TEST_STAND_IN", "1", 1), 0);
    sweep(stand_in);
}

TEST(pauses_survive_every_fault) {
    CHECK_EQUAL(setenv("TENURE_TEST_STAND_IN", "1", 1), 0);
    sweep(pausing);
}

TEST(workloads_survive_every_fault) {
    sweep(workloads);
}

static ssize_t refuse_to_send(int socket, const struct msghdr *message, int flags) {
    (void)socket, (void)message, (void)flags;
    errno = ENOBUFS;
    return -1;
}

/* In the sweeps a shortage ends for a thread that waits for that. This one outlasts the wait. */
TEST(lack_of_socket_buffers_does_not_make_a_token_stale) {
    struct parcel parcel = {.kind = TENURE_SHARED, .bytes = KIB, .value = OLD};
    parcel_create(&parcel);
    redirect_import("sendmsg", (void *)refuse_to_send);
    CHECK_CONTAINS(refused_import(parcel.token, TENURE_SYSTEM_ERROR), "reach the exporter");
    redirect_import("sendmsg", (void *)sendmsg);
    parcel_open(&parcel);
}

static bool lists(const char *names, const char *name) {
    const char *found = strstr(names, name);
    while (found && found[strlen(name)] && found[strlen(name)] != ' ')
        found = strstr(found + 1, name);
    return found;
}

static bool is_swept(const char *function) {
    const struct operation *tables[] = {allocations, frees,     upkeep, streams, registrations,
                                        sharing,     transfers, heaps,  clones,  observed,
                                        tenants,     stand_in,  pausing};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct operation *each = tables[i]; each->name; each++)
            if (lists(each->functions, function))
                return true;
    return false;
}

TEST(every_exported_function_is_swept) {
    CHECK(export_at(0));
    const char *function;
    for (size_t i = 0; (function = export_at(i)); i++)
        if (!is_swept(function))
            FAIL("%s has no row in the tables of tests/faults", function);
}
