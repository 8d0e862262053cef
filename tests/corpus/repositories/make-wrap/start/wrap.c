#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int
main(int argc, char *argv[])
{
	char word[256];
	int width, len, col = 0;
	FILE *in;

	if (argc != 3)
		return 2;
	width = atoi(argv[1]);
	in = fopen(argv[2], "r");
	while (fscanf(in, "%255s", word) == 1) {
		len = strlen(word);
		if (col > 0 && col + 1 + len > width) {
			putchar('\n');
			col = 0;
		} else if (col > 0) {
			putchar(' ');
			col++;
		}
		fputs(word, stdout);
		col += len;
	}
	if (col > 0)
		putchar('\n');
	return 0;
}
