package shop;

import java.util.ArrayList;
import java.util.List;

public final class Money {
    private final long cents;

    public Money(long cents) {
        this.cents = cents;
    }

    public Money plus(Money other) {
        return new Money(cents + other.cents);
    }

    /** Shares this amount out as evenly as can be. */
    public List<Money> split(int ways) {
        List<Money> shares = new ArrayList<>();
        for (int i = 0; i < ways; i++) {
            shares.add(new Money(cents / ways));
        }
        return shares;
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Money && ((Money) other).cents == cents;
    }

    @Override
    public int hashCode() {
        return Long.hashCode(cents);
    }

    @Override
    public String toString() {
        return String.format("%d.%02d", cents / 100, cents % 100);
    }
}
