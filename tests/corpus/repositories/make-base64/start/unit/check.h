#include <stdio.h>
#include <string.h>

#include "b64.h"

static int failures;

static void encodes(const char *data, size_t size, const char *want)
{
    char got[128];
    size_t length = b64_encode(got, data, size);

    if (strcmp(got, want) != 0 || length != strlen(got)) {
        printf("FAIL: wanted %s, got %s\n", want, got);
        failures++;
    }
}
