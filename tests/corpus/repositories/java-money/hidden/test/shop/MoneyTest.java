package shop;

import java.util.List;

class MoneyTest {
    static void testPlus() {
        Check.equal("3.05", new Money(300).plus(new Money(5)).toString());
    }

    static void testEvenSplit() {
        Check.equal(List.of(new Money(50), new Money(50)), new Money(100).split(2));
    }

    static void testOneCentOver() {
        Check.equal(List.of(new Money(34), new Money(33), new Money(33)), new Money(100).split(3));
    }

    static void testFewerCentsThanShares() {
        Check.equal(List.of(new Money(1), new Money(1), new Money(0)), new Money(2).split(3));
    }
}
