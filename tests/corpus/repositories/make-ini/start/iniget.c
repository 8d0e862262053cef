#include <stdio.h>
#include <string.h>
#include "ini.h"

int main(int argc, char **argv)
{
	char line[1024];
	struct ini_pair pair;
	while (argc == 2 && fgets(line, sizeof line, stdin))
		if (ini_split(line, &pair) && !strcmp(pair.key, argv[1]))
			return puts(pair.value) < 0;
	return 1;
}
