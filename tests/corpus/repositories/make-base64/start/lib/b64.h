#ifndef B64_H
#define B64_H

#include <stddef.h>

/* Room for the encoding of n bytes and its terminator. */
#define B64_SIZE(n) (((n) + 2) / 3 * 4 + 1)

/* Encodes as in RFC 4648, and returns the length of the text. */
size_t b64_encode(char *out, const void *data, size_t size);

#endif
