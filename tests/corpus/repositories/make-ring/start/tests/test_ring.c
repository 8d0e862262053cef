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

int main(void)
{
    test_order();
    puts("ring: ok");
    return 0;
}
