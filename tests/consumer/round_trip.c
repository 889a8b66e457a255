/* Prints the library's version, by way of the device. */
#include <tenure/tenure.h>

#include <stdio.h>
#include <string.h>

int main(void) {
    char text[32];
    size_t bytes = strlen(tenure_version()) + 1;
    void *block;
    if (tenure_alloc(&block, bytes, TENURE_DEVICE, NULL) ||
        tenure_copy(block, tenure_version(), bytes, NULL) ||
        tenure_copy(text, block, bytes, NULL) || tenure_free(block, NULL)) {
        puts(tenure_last_error());
        return 1;
    }
    puts(text);
    return 0;
}
