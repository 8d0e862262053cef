# Sourced by test.sh and demo.sh, after they have changed to the top of the checkout.
. scripts/find_python.sh

# Makes .venv, with the pinned versions of the named extra, and activates it. `dev` includes every other.
use_venv() {
    stamp=$({ pwd && cat pyproject.toml constraints.txt; } | cksum)
    if ! grep -qsxF -e "$stamp $1" -e "$stamp dev" .venv/stamp; then
        echo "Setting up .venv"
        if [ ! -x .venv/bin/uv ]; then
            "$python" -c 'import ensurepip' 2>/dev/null || need_packages python3-venv 2>/dev/null
            "$python" -c 'import ensurepip' 2>/dev/null || {
                echo "${0##*/}: $python cannot make a virtual environment. Run: sudo apt-get install python3-venv" >&2
                exit 1
            }
            "$python" -m venv .venv
            .venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
        fi
        UV_SYSTEM_CERTS=1 .venv/bin/uv pip install --quiet --python .venv --constraint constraints.txt -e ".[$1]"
        echo "$stamp $1" >.venv/stamp
    fi
    export VIRTUAL_ENV="$PWD/.venv" PATH="$PWD/.venv/bin:$PATH"
}

# Installs those of the named Debian packages that are missing, or says why it cannot.
need_packages() {
    missing=
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        echo "Installing$missing"
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends $missing >/dev/null
    else
        echo "What needs these Debian packages will be skipped:$missing" >&2
    fi
}

engine_answers() {
    docker info >/dev/null 2>&1
}

can_start_engine() {
    [ "$(id -u)" = 0 ] && command -v dockerd >/dev/null
}

# Starts a private engine that leaves the machine's network alone, and stops it when the script ends.
start_engine() {
    engine=$(mktemp -d /tmp/engine-XXXXXX) # Short: a socket's path has at most 107 bytes.
    # Its images are kept for the next run, unless another run is using them now.
    engine_data=${XDG_CACHE_HOME:-$HOME/.cache}/confucius/engine
    mkdir -p "$engine_data"
    exec 8<"$engine_data"
    flock -n 8 || engine_data=$engine/data
    echo '{}' >"$engine/daemon.json"
    # In a session of its own, so that it outlasts a Ctrl-C and the tests can clean up.
    # It starts several Go programs for each container, and those do less work with a higher GOGC.
    GOGC=400 setsid dockerd --config-file "$engine/daemon.json" --data-root "$engine_data" --exec-root "$engine/exec" \
        --pidfile "$engine/pid" -H "unix://$engine/docker.sock" --bridge=none --iptables=false \
        --ip6tables=false --ip-forward=false --ip-masq=false >"$engine/log" 2>&1 &
    engine_pid=$!
    exec 8<&-
    trap stop_engine EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
    export DOCKER_HOST="unix://$engine/docker.sock"
    unset DOCKER_CONTEXT DOCKER_TLS_VERIFY
    for _ in $(seq 240); do
        engine_answers && echo "Started a private Docker engine" && return
        kill -0 "$engine_pid" 2>/dev/null || break
        sleep 0.25
    done
    echo "A private Docker engine did not start:" >&2
    tail -n 5 "$engine/log" >&2
}

stop_engine() {
    kill "$engine_pid" 2>/dev/null && wait "$engine_pid" || true
    umount "$engine/exec/netns/default" 2>/dev/null || true # dockerd leaves this one mounted.
    rm -rf "$engine"
}
