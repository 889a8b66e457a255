#include "support/process.h"

#include "support/harness.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_SKIPPED = 77 };

/* A fork has its functions where its parent has them. No step means exit. */
struct order {
    void (*step)(void *);
    size_t bytes;
};

static bool send_all(int socket, const void *data, size_t bytes) {
    return bytes == 0 || send(socket, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static bool receive_all(int socket, void *data, size_t bytes) {
    return bytes == 0 || recv(socket, data, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

static _Noreturn void serve(int socket) {
    struct order order;
    while (receive_all(socket, &order, sizeof order) && order.step) {
        void *data = malloc(order.bytes + 1);
        CHECK(data && receive_all(socket, data, order.bytes));
        order.step(data);
        if (on_cpu_driver())
            CHECK_EQUAL(cpu.violations(), 0);
        CHECK(send_all(socket, &order, sizeof order) && send_all(socket, data, order.bytes));
        free(data);
    }
    exit(EXIT_SUCCESS);
}

struct process process_start(void) {
    int ends[2];
    CHECK_EQUAL(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    pid_t id = fork_or_fail();
    if (id == 0) {
        close(ends[0]);
        CHECK_EQUAL(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
        serve(ends[1]);
    }
    close(ends[1]);
    return (struct process){id, ends[0]};
}

static int wait_for(struct process process) {
    int status = 0;
    CHECK_EQUAL(waitpid(process.id, &status, 0), process.id);
    close(process.socket);
    return status;
}

void process_run(struct process process, void (*step)(void *), void *data, size_t bytes) {
    struct order order = {step, bytes};
    if (send_all(process.socket, &order, sizeof order) && send_all(process.socket, data, bytes) &&
        receive_all(process.socket, &order, sizeof order) &&
        receive_all(process.socket, data, bytes))
        return;
    int status = wait_for(process);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
        skip("a child process skipped");
    FAIL("a child process ended in a step, with wait status %#x", status);
}

void process_finish(struct process process) {
    CHECK(send_all(process.socket, &(struct order){0}, sizeof(struct order)));
    CHECK_EQUAL(wait_for(process), 0);
}

void process_kill(struct process process) {
    CHECK_EQUAL(kill(process.id, SIGKILL), 0);
    int status = wait_for(process);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

static void exit_now(int number) {
    (void)number;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-msc54-cpp,cert-sig30-c): as programs do */
    exit(EXIT_SUCCESS);
}

void exit_on_signal(int number) {
    signal(number, exit_now);
}
