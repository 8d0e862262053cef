#include <ctype.h>
#include <string.h>
#include "ini.h"

static char *trim(char *s)
{
	char *end = s + strlen(s);
	while (end > s && isspace((unsigned char)end[-1]))
		*--end = 0;
	return s + strspn(s, " \t");
}

int ini_split(char *line, struct ini_pair *pair)
{
	char *sign = strrchr(line, '=');
	if (!sign || *trim(line) == ';')
		return 0;
	*sign = 0;
	pair->key = trim(line);
	pair->value = trim(sign + 1);
	return 1;
}
