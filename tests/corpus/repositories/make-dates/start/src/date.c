#include <stdio.h>

#include "dates.h"

int date_parse(const char *text, struct date *out)
{
    char extra;

    if (sscanf(text, "%4d-%2d-%2d%c", &out->year, &out->month, &out->day, &extra) != 3)
        return -1;
    if (out->year < 1 || out->month < 1 || out->month > 12)
        return -1;
    return out->day >= 1 && out->day <= month_length(out->year, out->month) ? 0 : -1;
}

static long ordinal(struct date d)
{
    long n = d.day;

    for (int y = 1; y < d.year; y++)
        n += 365 + year_is_leap(y);
    for (int m = 1; m < d.month; m++)
        n += month_length(d.year, m);
    return n;
}

long date_diff(struct date from, struct date to)
{
    return ordinal(to) - ordinal(from);
}
