#include "b64.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

size_t b64_encode(char *out, const void *data, size_t size)
{
    const unsigned char *in = data;
    unsigned held = 0, bits = 0;
    size_t n = 0;

    while (size--) {
        held = held << 8 | *in++;
        for (bits += 8; bits >= 6; bits -= 6)
            out[n++] = digits[held >> (bits - 6) & 63];
    }
    if (bits)
        out[n++] = digits[held << (6 - bits) & 63];
    out[n] = 0;
    return n;
}
