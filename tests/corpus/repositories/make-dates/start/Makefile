include config.mk

OBJS = build/date.o build/year.o

all: build/libdates.a build/daysbetween

build/%.o: src/%.c include/dates.h
	@mkdir -p build
	$(CC) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

build/libdates.a: $(OBJS)
	$(AR) rcs $@ $^

build/daysbetween: tools/daysbetween.c build/libdates.a
	$(CC) $(CPPFLAGS) $(CFLAGS) -o $@ $^

check: all
	$(MAKE) -C unit run

clean:
	rm -rf build

.PHONY: all check clean
