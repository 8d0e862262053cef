#include "check.h"

int main(void)
{
    encodes("", 0, "");
    encodes("foo", 3, "Zm9v");
    encodes("foobar", 6, "Zm9vYmFy");
    encodes("\xff\xff\xfe", 3, "///+");
    return failures != 0;
}
