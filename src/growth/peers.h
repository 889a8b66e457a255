/* Opening devices to each other, on request and unasked. No lock is held but an outer one. */
#ifndef TENURE_GROWTH_PEERS_H
#define TENURE_GROWTH_PEERS_H

#include "base/error.h"

/* Lets the peer reach the device's memory, present and future, or says why it cannot. */
tenure_status peers_open(int device, int peer);

/* The same unless that has been done or refused. Says whether the memory is open to the peer. */
bool peers_try(int device, int peer);

/* From now on, all devices in use are open to each other as far as they can be. This is one. */
void peers_open_all(int device);

/* Comes before the device gets memory, which puts it in use. */
void peers_note_use(int device);

#endif
