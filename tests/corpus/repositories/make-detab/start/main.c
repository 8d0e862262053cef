#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include "detab.h"

int
main(int argc, char *argv[])
{
	FILE *in = stdin;
	int ch, width = 8;

	while ((ch = getopt(argc, argv, "t:")) != -1)
		if (ch != 't' || (width = atoi(optarg)) < 1)
			errx(2, "usage: detab [-t width] [file]");
	if (optind < argc && (in = fopen(argv[optind], "r")) == NULL)
		err(1, "%s", argv[optind]);
	detab(in, stdout, width);
	return 0;
}
