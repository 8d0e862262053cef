#ifndef DATES_H
#define DATES_H

/* A day of the proleptic Gregorian calendar, from year 1. */
struct date {
    int year, month, day;
};

int year_is_leap(int year);
int month_length(int year, int month);

/* Reads YYYY-MM-DD. Returns 0, or -1 if there is no such day. */
int date_parse(const char *text, struct date *out);
long date_diff(struct date from, struct date to);

#endif
