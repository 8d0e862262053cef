include config.mk

SRC = wrap.c

wrap: $(SRC)
	$(CC) $(CFLAGS) -o $@ $(SRC)

test: wrap
	@sh t/run.sh

install: wrap
	install -D wrap $(DESTDIR)$(PREFIX)/bin/wrap

clean:
	rm -f wrap t/*.got
