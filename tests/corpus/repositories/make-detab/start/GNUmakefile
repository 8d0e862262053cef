CFLAGS ?= -O2 -Wall
PREFIX ?= /usr/local

detab: main.o detab.o

main.o detab.o: detab.h

regress: detab
	sh regress/run.sh ./detab

install: detab
	install -D detab $(DESTDIR)$(PREFIX)/bin/detab

clean:
	$(RM) detab *.o regress/*.got

.PHONY: regress install clean
