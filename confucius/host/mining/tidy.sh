# Runs in the repository after --setup. The setup saw the newest commit, which holds every task's answer.
# Each task's start takes copies of the source back in time. This removes what that leaves: compiled code and
# copies of the tests, whose paths it prints, and what a package's metadata tells of the newest commit.
top=$(pwd -P)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
each() { tr '\n' '\0' | xargs -0r "$@" 2>/dev/null; }

(cd "$copy" && find . -name .git -prune -o -type f -size +0 -print) | cut -c 3- >"$work/names"
while IFS= read -r name; do printf '%s\n' "$top/$name"; done <"$work/names" >"$work/sources"
find / -xdev \( -name .git -o -path "$work" -o -path "$copy" \) -prune -o -type f -newer "$copy/.git/HEAD" -print |
    grep -vxFf "$work/sources" >"$work/made"

# A compiler writes its sources' paths, or the folder that it ran in, or a C file's bare name.
sed -n 's,.*/,,; /\.\(c\|cc\|cpp\)$/p' "$work/names" >"$work/bare"
# The endings only save time. BusyBox's grep stops at a NUL, so it gets lines.
grep -vE '\.(py[ci]?|[cm]?[jt]sx?|json|map|md|txt|html|css|go|rs|rb|php|[ch](pp)?|ya?ml|toml|xml|png|gz)$' "$work/made" |
    while IFS= read -r path; do
        [ "$(head -c 4000 "$path" | tr -dc '\0' | wc -c)" -gt 0 ] || continue
        tr '\0' '\n' <"$path" >"$work/lines"
        bare=/dev/null
        case $path in */node_modules/* | */site-packages/*) ;; "$top"/*) bare=$work/bare ;; esac
        if { echo "$top" && cat "$bare"; } | grep -qxFf - "$work/lines" ||
            grep -aF "$top/" "$work/lines" | grep -qFf "$work/sources"; then echo "$path"; fi
    done >"$work/doomed"

# A copy has the name and the content of a test's file.
signed() { each md5sum | sed 's,^\([0-9a-f]*\)  \(.*\(/[^/]*\)\)$,\1\3//\2,'; }
(cd "$copy" && grep -iE '(^|[/._-])(tests?|specs?|testdata|conftest|fixtures)([/._-]|$)' "$work/names" |
    sed 's,^,./,' | signed) | sed 's,//.*,//,' >"$work/tests"
[ ! -s "$work/tests" ] || signed <"$work/made" | grep -Ff "$work/tests" | sed 's,^[^/]*/[^/]*//,,' >>"$work/doomed"

# A Python package's metadata has its README, as a body or a field, and may list its files. Whose it is cannot always be told.
grep -E '/(PKG-INFO|[^/]*\.dist-info/METADATA|[^/]*\.egg-info(/SOURCES\.txt)?)$' "$work/made" | while IFS= read -r path; do
    fields='/^\r*$/,$d; /^Description:/,/^[^ \t]/{/^Description:/d; /^[ \t]/d;}'
    case $path in *.txt) fields=d ;; esac
    sed "$fields" "$path" >"$work/lines" && cat "$work/lines" >"$path"
done

sort -u "$work/doomed" | while IFS= read -r path; do
    name=${path##*/}
    rm -f "$path" "${path%/*}/__pycache__/${name%.py}".*.pyc
    echo "$path"
done
