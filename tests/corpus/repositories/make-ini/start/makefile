CFLAGS = -Wall -g

all: iniget
iniget: iniget.o ini.o
selftest: selftest.o ini.o
iniget.o selftest.o ini.o: ini.h

check: all selftest
	./selftest

.PHONY: all check
