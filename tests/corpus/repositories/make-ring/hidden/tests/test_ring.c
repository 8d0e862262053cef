#include "ring.h"

#include <assert.h>
#include <stdio.h>

static void test_order(void)
{
    struct ring r;
    int slots[4];

    ring_init(&r, slots, 4);
    ring_push(&r, 1);
    ring_push(&r, 2);
    assert(ring_count(&r) == 2);
    assert(ring_pop(&r) == 1);
    assert(ring_pop(&r) == 2);
    assert(ring_pop(&r) == -1);
}

static void test_overflow(void)
{
    struct ring r;
    int slots[3], i;

    ring_init(&r, slots, 3);
    for (i = 1; i <= 5; i++)
        ring_push(&r, i);
    assert(ring_count(&r) == 3);
    assert(ring_pop(&r) == 3);
    assert(ring_pop(&r) == 4);
    assert(ring_pop(&r) == 5);
}

int main(void)
{
    test_order();
    test_overflow();
    puts("ring: ok");
    return 0;
}
