# Change these to suit your system.
PREFIX = /usr/local
CC = gcc
CFLAGS = -O1 -Wall
