#!/bin/sh
# Stands in for an init system: the usual mounts, then the job.
set -eu
mkdir -p /dev/pts /dev/shm /run/lock
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount -t tmpfs shm /dev/shm
mount -t securityfs securityfs /sys/kernel/security
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
busybox ip link set lo up

# Nothing that a person starts runs in the root cgroup.
mkdir /sys/fs/cgroup/job
echo $$ >/sys/fs/cgroup/job/cgroup.procs

# This shell stays, to reap orphans.
setsid --wait sh /job/run.sh
