#pragma once

struct ini_pair {
	char *key, *value;
};

/* Splits the line in place. Returns 0 if it holds no pair. */
int ini_split(char *line, struct ini_pair *pair);
