#!/bin/sh
# Runs the tests marked `every_engine` on Apptainer and on Podman, as a user who is not root and has no Docker.
#   scripts/test_rootless.sh                  both engines
#   scripts/test_rootless.sh ENGINE [ARGS]    one engine; ARGS go to pytest
# It needs root, to make that user, and Docker, to build the images. scripts/test.sh --release calls it.
set -eu
cd "$(dirname "$0")/.."
. scripts/setup.sh

tester=confucius-test
engines=/opt/confucius-engines
[ "$(id -u)" = 0 ] && command -v micromamba >/dev/null || {
    echo "The tests of Apptainer and Podman need root and micromamba. See docs/tested.md to run them by hand." >&2
    [ -z "${CI:-}" ]
    exit
}

need_packages busybox-static docker-registry iproute2 iptables python3 redis-tools uidmap
[ -x $engines/bin/podman ] || micromamba create -q -y -p $engines -c conda-forge podman=5.8.2
id $tester >/dev/null 2>&1 || useradd --create-home $tester
home=$(getent passwd $tester | cut -d: -f6)

# The user may be unable to read this checkout or its Python, so it gets a copy of each.
copy=$home/work/confucius
rm -rf "$copy"
mkdir -p "$copy" "$home/work/shared/data" "$home/.cache/confucius/test-archives" "$home/.config/containers"
git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -xC "$copy"
[ ! -d ../shared/data/swebench ] || cp -ru ../shared/data/swebench "$home/work/shared/data"
if ! cat pyproject.toml constraints.txt | cmp -s - "$home/venv/stamp"; then
    uv venv -q --allow-existing --python /usr/bin/python3 "$home/venv"
    UV_SYSTEM_CERTS=1 uv pip install -q --python "$home/venv" --constraint constraints.txt -e "$copy[dev]"
    cat pyproject.toml constraints.txt >"$home/venv/stamp"
fi
# It has no network, so it also gets the pinned Apptainer, the bundle and what that is built from.
python -c '
from confucius.host.bundle import application, ensure_bundle, environment
from confucius.host.engines.apptainer import pinned
print(pinned.install(), ensure_bundle(), environment.environment(), application.dependencies(), sep="\n")' |
    while read -r built; do
        shelf=$home/.cache/confucius/$(basename "${built%/*}")
        [ -d "$shelf/${built##*/}" ] || { mkdir -p "$shelf" && cp -a "$built" "$shelf" && chown -R $tester: "$shelf"; }
    done
CONFUCIUS_TEST_ARCHIVES=$home/.cache/confucius/test-archives python -m tests.support.archives

# What Podman needs on a machine with no systemd.
cat >"$home/.config/containers/containers.conf" <<EOF
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_config_dir = "$home/.config/containers/networks"
default_rootless_network_cmd = "slirp4netns"
EOF
printf '[storage]\ndriver = "overlay"\n' >"$home/.config/containers/storage.conf"
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$home/.config/containers/policy.json" # as Debian ships it
printf '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n' >"$home/.config/containers/registries.conf"
chown -R $tester: "$home/work" "$home/.config" "$home/.cache/confucius/test-archives"
chown $tester: "$home/.cache" "$home/.cache/confucius"
# On PATH, since some tests call it themselves, or start with an empty cache.
apptainer=$(XDG_CACHE_HOME=$home/.cache python -c 'from confucius.host.engines.apptainer import pinned; print(pinned.prefix())')

# The tests of services take one address for the outside. slirp4netns needs the tun device that a usual machine has.
inside='ip link set lo up; ip addr add 192.0.2.1/32 dev lo
mkdir -p /dev/net; mount -t tmpfs tmpfs /dev/net; mknod -m 666 /dev/net/tun c 10 200; exec "$@"'
as_tester() {
    # With loopback alone, since Ray would ask the network which cloud it is in.
    (cd "$copy" && exec unshare --net --mount sh -ec "$inside" sh \
        setpriv --reuid $tester --regid $tester --clear-groups env -i \
        HOME="$home" USER=$tester LANG=C.UTF-8 PATH="$home/venv/bin:$apptainer/bin:$engines/bin:/usr/bin:/bin" \
        PYTHONPYCACHEPREFIX="$home/.cache/python" CI="${CI:-}" CONFUCIUS_ALL_TASKS="${CONFUCIUS_ALL_TASKS:-}" \
        "$@")
}
trap 'as_tester podman system migrate 2>/dev/null' EXIT # which ends the process that holds its namespaces

run_on() {
    engine=$1
    shift
    [ $# -gt 0 ] || set -- -n 2 --dist worksteal --durations 5 -m 'every_engine or only_on' \
        $(grep -rlE 'mark\.(every_engine|only_on)' tests --include='test_*.py')
    as_tester CONFUCIUS_ENGINE="$engine" pytest "$@"
}

if [ $# -gt 0 ]; then
    run_on "$@"
else
    status=0
    run_on apptainer || status=1
    # Apptainer treats an image's owners differently when root starts it.
    PATH=$PATH:$apptainer/bin CONFUCIUS_ENGINE=apptainer CONFUCIUS_TEST_ARCHIVES=$home/.cache/confucius/test-archives \
        unshare --net --mount sh -ec "$inside" sh \
        pytest tests/host/engines/test_apptainer.py tests/cli/test_engines.py -m only_on || status=1
    run_on podman || status=1
    exit $status
fi
