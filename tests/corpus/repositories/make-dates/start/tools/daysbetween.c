#include <stdio.h>

#include "dates.h"

int main(int argc, char **argv)
{
    struct date from, to;

    if (argc != 3 || date_parse(argv[1], &from) || date_parse(argv[2], &to)) {
        fputs("usage: daysbetween YYYY-MM-DD YYYY-MM-DD\n", stderr);
        return 2;
    }
    printf("%ld\n", date_diff(from, to));
    return 0;
}
