#include "detab.h"

void
detab(FILE *in, FILE *out, int width)
{
	int c, n, col = 0;

	while ((c = getc(in)) != EOF) {
		if (c == '\t') {
			n = width;
			col += n;
			while (n-- > 0)
				putc(' ', out);
			continue;
		}
		putc(c, out);
		col = c == '\n' ? 0 : col + 1;
	}
}
