CFLAGS = -std=c99 -Wall -g -Iinclude
OBJS = src/ring.o

libring.a: $(OBJS)
	$(AR) rcs $@ $(OBJS)

build/test_ring: tests/test_ring.c libring.a
	@mkdir -p build
	$(CC) $(CFLAGS) -o $@ tests/test_ring.c libring.a

check: build/test_ring
	./build/test_ring

clean:
	rm -rf build libring.a $(OBJS)

.PHONY: check clean
