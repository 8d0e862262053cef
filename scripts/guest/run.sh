# What the machine of scripts/test_cgroup2.sh runs, as root, once it has booted.
set -eu
. /job/settings
engines=/opt/confucius-engines

share() {
    mkdir -p "$2"
    mount -t 9p -o ro,cache=loose,msize=512000 "$1" "$2"
}
share checkout "$checkout"
share venv "$venv"
share engines $engines
share apptainer "$apptainer"
share bundle /bundle
[ "$python" = /usr ] || share python "$python" # The guest has Debian's own.

# A distribution's Podman asks systemd for its cgroups. conda-forge's has to be told to.
mkdir -p "${config:=/home/tester/.config/containers}"
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >$config/policy.json # as Debian ships it
printf '[engine]\ncgroup_manager = "systemd"\n[network]\nnetwork_config_dir = "%s/networks"\n' $config >$config/containers.conf
chown -R tester: /home/tester
echo "Linux $(uname -r), $(systemctl --version | head -n 1), $(stat -f -c %T /sys/fs/cgroup)"

status=0
for engine in $chosen; do
    echo "On $engine"
    user=tester path=$apptainer/bin:$engines/bin:/usr/bin:/usr/sbin
    [ "$engine" != docker ] || { user=root path=/usr/bin:/usr/sbin && systemctl start docker; }
    # A login, as over ssh: a session of its own, and the user's own systemd.
    runuser --login $user -c 'cd "$0" && exec env "$@"' -- "$checkout" CI=true CONFUCIUS_ENGINE="$engine" \
        PATH="$path" PYTHONPATH="$checkout" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
        "$venv/bin/python" -m pytest -p pytest_timeout -p no:cacheprovider -v --tb=short --color=no "$@" </dev/null 2>&1 || status=1
done
[ $status != 0 ] || echo "Every engine passed"
sleep 1 # for the last lines to leave the serial port
