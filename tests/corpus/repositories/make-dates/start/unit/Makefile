include ../config.mk

PROGRAMS = $(patsubst %.c,../build/%,$(wildcard check_*.c))

run: $(PROGRAMS)
	@for program in $^; do $$program || exit 1; done

../build/check_%: check_%.c ../build/libdates.a
	$(CC) -I../include -I../third_party/tinycheck $(CFLAGS) -o $@ $^

.PHONY: run
