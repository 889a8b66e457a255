/* Streams that are promised to stay alive, and so can be known by their handle and fenced late. */
#ifndef TENURE_ORDER_PROMISE_H
#define TENURE_ORDER_PROMISE_H

#include "driver/driver.h"

tenure_status promise_make(CUstream handle);
tenure_status promise_withdraw(CUstream handle);

/* For a stream that the program is about to destroy, whether it is promised or not. */
void promise_end_all(CUstream handle);

tenure_status promise_create_stream(CUstream *handle);
tenure_status promise_destroy_stream(CUstream handle);

#endif
