#include "ring.h"

void ring_init(struct ring *r, int *slots, size_t capacity)
{
    r->slots = slots;
    r->capacity = capacity;
    r->head = r->count = 0;
}

void ring_push(struct ring *r, int value)
{
    r->slots[(r->head + r->count) % r->capacity] = value;
    if (r->count < r->capacity)
        r->count++;
}

int ring_pop(struct ring *r)
{
    int value;

    if (r->count == 0)
        return -1;
    value = r->slots[r->head];
    r->head = (r->head + 1) % r->capacity;
    r->count--;
    return value;
}

size_t ring_count(const struct ring *r)
{
    return r->count;
}
