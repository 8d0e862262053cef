PROGRAMS = $(patsubst %.c,%.bin,$(wildcard *.c))

run: $(PROGRAMS)
	@for program in $^; do echo $$program; ./$$program || exit 1; done

%.bin: %.c check.h ../libb64.a
	$(CC) -Wall -I../lib -o $@ $< ../libb64.a

.PHONY: run
