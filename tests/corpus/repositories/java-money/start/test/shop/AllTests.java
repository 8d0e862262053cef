package shop;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;

public class AllTests {
    static final Class<?>[] SUITES = {MoneyTest.class};

    public static void main(String[] args) throws Exception {
        int run = 0, failed = 0;
        for (Class<?> suite : SUITES) {
            for (Method method : suite.getDeclaredMethods()) {
                if (!method.getName().startsWith("test")) continue;
                run++;
                try {
                    method.invoke(null);
                } catch (InvocationTargetException e) {
                    failed++;
                    System.out.println("FAIL " + method.getName() + ": " + e.getCause());
                }
            }
        }
        System.out.println(run + " run, " + failed + " failed");
        System.exit(failed == 0 ? 0 : 1);
    }
}
