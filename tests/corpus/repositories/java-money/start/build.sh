#!/bin/sh
# ./build.sh [test]
set -e
mkdir -p out
javac -d out $(find src -name '*.java')
if [ "$1" = test ]; then
    javac -cp out -d out $(find test -name '*.java')
    java -cp out shop.AllTests
fi
