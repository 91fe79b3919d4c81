#!/bin/sh
# Serves a guest its files. Runs in a mount namespace of its own.
#
# virtiofsd has no read-only mode, so it is given read-only mounts: then not even the guest's
# kernel can change anything on the host but the job's folder.
#
# Usage: share.sh EMPTY_FOLDER SOCKET JOB_FOLDER NAME=FOLDER...
set -eu
share=$1 socket=$2 job=$3
shift 3

mount -t tmpfs -o mode=755 share "$share"
cd "$share"
mkdir job root checkout target layer modules
mount --bind "$job" job
for entry; do
    mount --bind -o ro "${entry#*=}" "${entry%%=*}"
done
mount -o remount,ro "$share"

exec /usr/lib/qemu/virtiofsd --socket-path="$socket" \
    -o source="$share" -o cache=always -o sandbox=chroot -o log_level=err
