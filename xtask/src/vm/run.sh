#!/bin/sh
# Runs the job inside the guest, records its exit status, and switches the guest off.

# Debian's programs come first: the host's own additions may be other versions, or slow shims.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin
export HOME=/root USER=root LANG=C.UTF-8

# Loaded up front, so that a refused socket was refused by the sandbox and not for want of a driver.
modprobe --all --quiet bridge inet_diag nf_tables sch_netem sctp tcp_diag udp_diag unix_diag veth vsock_loopback

cd "$(cat /job/checkout-path)" || exit
stty -F /dev/ttyS1 raw 115200
mkfifo /run/job-output
cat /run/job-output >/dev/ttyS1 &
relay=$!
sh /job/command.sh </dev/null >/run/job-output 2>&1
echo $? >/job/status

# A process that the job left behind may hold the pipe open for ever.
(sleep 3 && kill $relay) &
wait $relay
busybox poweroff -f
