#include "driver/gated_calls.h"

#include "driver/gate.h"

/* clang-format off */
#define GATED_CALLS(CALL) \
    CALL(copy, (CUdeviceptr to, CUdeviceptr from, size_t bytes), (to, from, bytes)) \
    CALL(copy_async, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream), \
         (to, from, bytes, stream)) \
    CALL(copy_peer_async, \
         (CUdeviceptr to, CUcontext taker, CUdeviceptr from, CUcontext giver, size_t bytes, \
          CUstream stream), (to, taker, from, giver, bytes, stream)) \
    CALL(set_bytes_async, (CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream), \
         (to, value, bytes, stream))
/* clang-format on */

static struct driver_calls plain;

#define DEFINE(call, parameters, arguments)                                                        \
    static CUresult gated_##call parameters {                                                      \
        gate_enter();                                                                              \
        CUresult result = plain.call arguments;                                                    \
        gate_leave();                                                                              \
        return result;                                                                             \
    }
GATED_CALLS(DEFINE)

void gated_calls_install(struct driver_calls *calls) {
    plain = *calls;
#define INSTALL(call, parameters, arguments) calls->call = plain.call ? gated_##call : NULL;
    GATED_CALLS(INSTALL)
}
