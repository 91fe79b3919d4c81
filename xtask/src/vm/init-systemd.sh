#!/bin/sh
# Does what the unpacked packages' install scripts would have done, then becomes systemd.
set -eu

# None of the host's own services, jobs or settings may start here.
rm -rf /etc/systemd/system /etc/cron.d /etc/docker /etc/machine-id
mkdir -p /etc/systemd/system /etc/cron.d /etc/docker
: >/etc/crontab
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

printf 'g crontab -\ng docker -\n' >/usr/lib/sysusers.d/guest.conf
systemd-sysusers
chgrp crontab /usr/bin/crontab
chmod 2755 /usr/bin/crontab
install -d -g crontab -m 1730 /var/spool/cron/crontabs

# nscd keeps nothing that it learns over resolved's socket, so it alone asks by DNS.
echo 'hosts: files dns' >/etc/nsswitch-nscd.conf
mkdir /etc/systemd/system/nscd.service.d
printf '[Service]\nBindReadOnlyPaths=/etc/nsswitch-nscd.conf:/etc/nsswitch.conf\n' \
    >/etc/systemd/system/nscd.service.d/guest.conf

# The ways that a desktop looks a name up: nscd, then resolved's socket, then its stub.
sed -i 's/^hosts:.*/hosts: files resolve [!UNAVAIL=return] dns/' /etc/nsswitch.conf
ln -sf ../run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
ln -s /lib/systemd/system/systemd-resolved.service /etc/systemd/system/dbus-org.freedesktop.resolve1.service

for tool in iptables ip6tables; do
    for suffix in '' -restore -save; do
        ln -sf xtables-nft-multi "/usr/sbin/$tool$suffix"
    done
done
# An overlay cannot hold the upper layer of another.
for store in containerd containers docker; do
    mkdir -p "/var/lib/$store"
    mount -t tmpfs -o mode=711 "$store" "/var/lib/$store"
done

# Nothing here needs these, and under emulation they take seconds.
for unit in ldconfig.service modprobe@.service systemd-binfmt.service systemd-firstboot.service \
    systemd-journal-catalog-update.service systemd-journal-flush.service systemd-random-seed.service \
    systemd-update-utmp.service dev-hugepages.mount sys-kernel-debug.mount sys-kernel-tracing.mount; do
    ln -s /dev/null "/etc/systemd/system/$unit"
done

cat >/etc/systemd/system/job.service <<'UNIT'
[Unit]
Wants=dbus.service systemd-resolved.service nscd.service cron.service docker.socket systemd-user-sessions.service
After=dbus.service systemd-resolved.service nscd.service cron.service docker.socket systemd-user-sessions.service
FailureAction=poweroff-immediate

[Service]
ExecStart=/bin/sh /job/run.sh
IgnoreSIGPIPE=no
TasksMax=infinity
UNIT
exec /lib/systemd/systemd --unit=job.service
