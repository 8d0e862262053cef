#!/bin/sh
# Runs the engines' conformance suite under cgroup v2: on Debian's kernel with systemd, in an emulated machine
# that has no network.
#   scripts/test_cgroup2.sh                   Docker, Podman and Apptainer
#   scripts/test_cgroup2.sh ENGINES [ARGS]    ENGINES is one argument, such as "docker podman"; ARGS go to pytest
# It needs root, and the Podman that scripts/test_rootless.sh installs. scripts/test.sh --release calls both.
set -eu
cd "$(dirname "$0")/.."
. scripts/setup.sh

engines=/opt/confucius-engines
[ "$(id -u)" = 0 ] && [ -x $engines/bin/podman ] || {
    echo "The tests of cgroup v2 need root, and the Podman that scripts/test_rootless.sh installs." >&2
    [ -z "${CI:-}" ]
    exit
}
need_packages busybox-static e2fsprogs mmdebstrap qemu-system-x86

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
guest=${XDG_CACHE_HOME:-$HOME/.cache}/confucius/guest-$(cksum <scripts/guest/build.sh | cut -d' ' -f1)
[ -d "$guest" ] || scripts/guest/build.sh "$work" "$guest"

# The guest reads this checkout, its Python, the bundle and the engines where they are. Compiling is too slow there.
python -m compileall -q confucius tests/support
mkdir -m 755 "$work/job"
python - "$work/job" "$@" <<'PYTHON'
import os, shlex, sys
from confucius.host.bundle import ensure_bundle
from confucius.host.engines.apptainer import pinned
job, chosen, *arguments = sys.argv[1:] + ["docker podman apptainer"] * (len(sys.argv) < 3)
arguments = arguments or [f"tests/host/engines/{name}.py" for name in ("test_conformance", "test_shortage", "in_guest")]
values = {"chosen": chosen, "checkout": os.getcwd(), "venv": sys.prefix, "python": sys.base_prefix}
values |= {"bundle": str(ensure_bundle()), "apptainer": str(pinned.install())}
with open(f"{job}/settings", "w") as file:
    print(*(f"{name}={shlex.quote(value)}" for name, value in values.items()), file=file)
    print("set --", shlex.join(arguments), file=file)
PYTHON
cp scripts/guest/run.sh "$work/job"
. "$work/job/settings"
set --
for share in "job=$work/job" "checkout=$checkout" "venv=$venv" "python=$python" "bundle=$bundle" \
    "apptainer=$apptainer" engines=$engines; do
    set -- "$@" -virtfs "local,mount_tag=${share%%=*},path=${share#*=},security_model=none,readonly=on,multidevs=remap"
done

qemu-system-x86_64 -accel tcg -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt -smp 1 -m 1536M -nodefaults -nic none \
    -display none -serial stdio -no-reboot -device virtio-rng-pci "$@" \
    -drive "file=$guest/disk,format=raw,if=virtio,snapshot=on" -kernel "$guest/kernel" -initrd "$guest/initrd" \
    -append 'console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off' </dev/null | tee "$work/log"
grep -q '^Every engine passed' "$work/log"
