CFLAGS = -std=c99 -Wall -O1
OBJECTS = lib/b64.o

libb64.a: $(OBJECTS)
	$(AR) rcs $@ $^

$(OBJECTS): lib/b64.h

test: libb64.a
	$(MAKE) -C unit

clean:
	rm -f libb64.a lib/*.o unit/*.bin

.PHONY: test clean
