#include "ini.h"
#include <assert.h>
#include <stdio.h>
#include <string.h>

static int splits(const char *text, const char *key, const char *value)
{
	char line[128];
	struct ini_pair pair;
	strcpy(line, text);
	return ini_split(line, &pair) && !strcmp(pair.key, key) && !strcmp(pair.value, value);
}

int main(void)
{
	assert(splits("a=b", "a", "b"));
	assert(splits("  name = Ada King \n", "name", "Ada King"));
	assert(splits("empty =", "empty", ""));
	assert(!splits("; a=b", "; a", "b"));
	puts("selftest passed");
	return 0;
}
