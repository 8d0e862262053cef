#!/bin/sh
cd "$(dirname "$0")" || exit
status=0
for script in t[0-9]*.sh; do
	echo "# $script"
	sh "$script" || status=1
done
exit $status
