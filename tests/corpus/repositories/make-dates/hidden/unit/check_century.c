#include "tinycheck.h"
#include "dates.h"

int main(void)
{
    struct date d;

    CHECK_EQ(year_is_leap(1900), 0);
    CHECK_EQ(year_is_leap(2000), 1);
    CHECK_EQ(year_is_leap(2100), 0);
    CHECK_EQ(year_is_leap(2400), 1);
    CHECK_EQ(year_is_leap(1996), 1);
    CHECK_EQ(month_length(2100, 2), 28);
    CHECK_EQ(date_parse("1900-02-29", &d), -1);
    CHECK_EQ(date_parse("2000-02-29", &d), 0);
    CHECK_EQ(date_diff((struct date){1900, 1, 1}, (struct date){1970, 1, 1}), 25567);
    CHECK_EQ(date_diff((struct date){2101, 1, 1}, (struct date){2001, 1, 1}), -36524);
    return tc_report("century");
}
