#!/bin/sh
# build.sh SCRATCH TARGET makes the kernel, initrd and disk of the machine that scripts/test_cgroup2.sh boots.
set -eu
cd "$1"
mkdir -p made initrd/bin initrd/new initrd/dev

mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io \
    --include=busybox-static,dbus-user-session,docker.io,kmod,libpam-systemd,systemd-sysv,uidmap \
    --include=apparmor,git,mount,passwd,python3 bookworm root
# Unpacked and not installed, since Debian's own initrd is slow to make and to boot.
apt-get -qq -o APT::Sandbox::User=root download "$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: //p')"
dpkg -x linux-image-*.deb kernel
mv kernel/boot/vmlinuz-* made/kernel
mv kernel/lib/modules root/usr/lib/modules 2>/dev/null || mv kernel/usr/lib/modules root/usr/lib/modules
version=$(ls root/usr/lib/modules)
chroot root depmod "$version"

cp root/bin/busybox initrd/bin
{
    echo '#!/bin/busybox sh'
    chroot root modprobe -S "$version" --show-depends -a virtio_pci virtio_blk virtio_rng crc32c_generic ext4 9p 9pnet_virtio |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
        cp "root$module" initrd && echo "busybox insmod /${module##*/} 2>/dev/null"
    done
    echo 'busybox mount -t devtmpfs dev /dev; busybox mount -t ext4 /dev/vda /new; exec busybox switch_root /new /sbin/init'
} >initrd/init
chmod +x initrd/init
(cd initrd && find . | busybox cpio -o -H newc) >made/initrd

chroot root useradd --create-home tester
chmod 755 root/root # A Python may be installed there.
echo guest >root/etc/hostname
echo '127.0.0.1 localhost guest' >root/etc/hosts
mkdir -p root/etc/docker root/job
echo '{"bridge": "none", "iptables": false}' >root/etc/docker/daemon.json
cat >root/etc/systemd/system/job.service <<UNIT
[Service]
ExecStart=/bin/sh -c 'mount -t 9p -o ro job /job && sh /job/run.sh'
ExecStopPost=/bin/systemctl reboot --force --force
StandardOutput=tty
TTYPath=/dev/ttyS0
[Install]
WantedBy=multi-user.target
UNIT
chroot root systemctl --quiet enable job
chroot root systemctl --quiet disable docker.service containerd.service
chroot root systemctl --quiet mask getty.target timers.target
mke2fs -q -t ext4 -d root made/disk 4G

mkdir -p "${2%/*}"
mv made "$2.partial"
mv "$2.partial" "$2"
