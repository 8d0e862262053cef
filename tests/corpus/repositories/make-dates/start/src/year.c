#include "dates.h"

int year_is_leap(int year)
{
    return year % 4 == 0;
}

int month_length(int year, int month)
{
    static const int days[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};

    return days[month - 1] + (month == 2 && year_is_leap(year));
}
