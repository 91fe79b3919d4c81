#!/busybox sh
# The guest's first process: assembles a writable root from the share, and moves onto it.
# A failure ends it, and with it the guest, which then has given no verdict.
set -eu
/busybox mkdir -p /bin /proc /share /scratch /new
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin

for module in /*.ko; do
    [ ! -e "$module" ] || insmod "$module"
done
mount -t virtiofs share /share
mount -t tmpfs -o mode=755 scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/share/layer:/share/root,upperdir=/scratch/upper,workdir=/scratch/work root /new

mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
mount -t tmpfs -o mode=755 run /new/run
mount -t tmpfs tmp /new/tmp

place() {
    mkdir -p "/new$2"
    mount --bind "/share/$1" "/new$2"
}
place job /job
place modules "/usr/lib/modules/$(uname -r)"
place checkout "$(cat /share/job/checkout-path)"
place target "$(cat /share/job/target-path)"

# These describe the host. With them the guest would take itself for a container, or wait for disks.
rm -f /new/.dockerenv /new/etc/fstab /new/etc/resolv.conf /new/etc/hosts /new/etc/hostname
echo guest >/new/etc/hostname
hostname guest
printf '127.0.0.1 localhost guest\n::1 localhost\n' >/new/etc/hosts
echo 'nameserver 127.0.0.1' >/new/etc/resolv.conf

export PATH=/usr/sbin:/usr/bin:/bin
exec /busybox switch_root /new /bin/sh /job/init.sh
