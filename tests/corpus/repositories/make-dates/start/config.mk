CC = gcc
CFLAGS = -std=c11 -O1 -Wall -Wextra
CPPFLAGS = -Iinclude
