/* The one exported call that is not for programs: the stand-in's way in. */
#include "intercept/attach.h"

const struct hooks *tenure_attach_stand_in(const char *layout, const void *driver) {
    return attach(layout, driver);
}
