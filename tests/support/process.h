/* Child processes that a test steers one step at a time.
 *
 * A child is a fork, so start it before this process uses the driver. It ends with its parent. */
#ifndef TENURE_TESTS_PROCESS_H
#define TENURE_TESTS_PROCESS_H

#include <stddef.h>
#include <sys/types.h>

struct process {
    pid_t id;
    int socket;
};

struct process process_start(void);

/* Runs the step in the child, on a copy of the data, and brings the changed copy back. If the step
 * fails or skips, or the CPU driver has counted a violation there, so does the case. */
void process_run(struct process process, void (*step)(void *), void *data, size_t bytes);
#define RUN_IN(process, step, pointer) process_run(process, step, pointer, sizeof *(pointer))

/* Each returns once the child is gone. The first has it call exit(), which must go well. */
void process_finish(struct process process);
void process_kill(struct process process);

/* Gives the signal a handler that calls exit() with success. */
void exit_on_signal(int number);

#endif
