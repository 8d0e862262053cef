#include "tinycheck.h"
#include "dates.h"

int main(void)
{
    struct date d;

    CHECK_EQ(date_parse("2024-02-29", &d), 0);
    CHECK_EQ(d.day, 29);
    CHECK_EQ(date_parse("2023-02-29", &d), -1);
    CHECK_EQ(date_parse("2023-13-01", &d), -1);
    CHECK_EQ(date_parse("2023-01-01x", &d), -1);
    CHECK_EQ(date_diff((struct date){2023, 12, 31}, (struct date){2024, 3, 1}), 61);
    return tc_report("date");
}
