/* The control socket, by which the same user's commands and processes see and order this one.
 *
 * It is an abstract Unix socket, so it needs no daemon and leaves nothing behind. One thread
 * listens, each connection has one, and another keeps time. They start with the first use of a GPU,
 * if the option `control` is on. */
#ifndef TENURE_CONTROL_SERVER_H
#define TENURE_CONTROL_SERVER_H

/* Starts them if the option has been turned on since that use. No lock is held. */
void control_start_if_due(void);

#endif
