#ifndef RING_H
#define RING_H

#include <stddef.h>

/* A queue of ints in storage that the caller owns. */
struct ring {
    int *slots;
    size_t capacity, head, count;
};

void ring_init(struct ring *r, int *slots, size_t capacity);
/* When the ring is full, this drops the oldest value. */
void ring_push(struct ring *r, int value);
/* Returns -1 when the ring is empty. */
int ring_pop(struct ring *r);
size_t ring_count(const struct ring *r);

#endif
