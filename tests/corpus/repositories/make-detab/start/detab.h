#include <stdio.h>

void detab(FILE *in, FILE *out, int width);
