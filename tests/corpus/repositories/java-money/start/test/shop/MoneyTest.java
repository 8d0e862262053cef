package shop;

import java.util.List;

class MoneyTest {
    static void testPlus() {
        Check.equal("3.05", new Money(300).plus(new Money(5)).toString());
    }

    static void testEvenSplit() {
        Check.equal(List.of(new Money(50), new Money(50)), new Money(100).split(2));
    }
}
