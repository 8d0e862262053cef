#include "check.h"

int main(void)
{
    encodes("f", 1, "Zg==");
    encodes("fo", 2, "Zm8=");
    encodes("foob", 4, "Zm9vYg==");
    encodes("fooba", 5, "Zm9vYmE=");
    encodes("\0", 1, "AA==");
    encodes("\xff\xff", 2, "//8=");
    encodes("hello world", 11, "aGVsbG8gd29ybGQ=");
    return failures != 0;
}
