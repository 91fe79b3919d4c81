//! The link between the lab's two machines, and the check that there is no other.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;

use crate::plan::*;

/// Commands for `ip -batch` on the host. Neighbours are fixed, so that no packet waits for ARP.
pub fn host_commands(world_namespace: &str) -> String {
    format!(
        "link add {LINK} address {HOST_MAC} type veth \
            peer name {LINK} address {GATEWAY_MAC} netns {world_namespace}
        link set lo up
        link set {LINK} up
        address add {HOST_V4}/24 dev {LINK}
        address add {HOST_PUBLIC_V4}/32 dev {LINK}
        address add {HOST_V6}/64 dev {LINK} nodad
        neighbour add {GATEWAY_V4} lladdr {GATEWAY_MAC} dev {LINK}
        neighbour add {GATEWAY_V6} lladdr {GATEWAY_MAC} dev {LINK}
        route add 0.0.0.0/0 via {GATEWAY_V4}
        route add ::/0 via {GATEWAY_V6}\n"
    )
}

/// Commands for `ip -batch` in the world. Its default routes make every other address its own.
pub fn world_commands() -> String {
    format!(
        "link set lo up
        link set {LINK} up
        address add {GATEWAY_V4}/24 dev {LINK}
        address add {DNSMASQ}/24 dev {LINK}
        address add {MOCK_DNS}/24 dev {LINK}
        address add {GATEWAY_V6}/64 dev {LINK} nodad
        neighbour add {HOST_V4} lladdr {HOST_MAC} dev {LINK}
        neighbour add {HOST_V6} lladdr {HOST_MAC} dev {LINK}
        route add {HOST_PUBLIC_V4}/32 via {HOST_V4}
        route add local 0.0.0.0/0 dev lo table main
        route add local ::/0 dev lo table main\n"
    )
}

/// Tunes the network namespace of the calling thread.
pub fn tune() {
    for (setting, value) in [
        ("ipv4/ping_group_range", "0 65535"),
        ("ipv4/ip_unprivileged_port_start", "0"),
        // Fast Open for clients and for every listener, with no cookie needed.
        ("ipv4/tcp_fastopen", "0x607"),
        ("ipv6/ip_nonlocal_bind", "1"),
        ("ipv6/conf/default/accept_dad", "0"),
        ("ipv6/conf/default/router_solicitations", "0"),
    ] {
        set(setting, value);
    }
}

/// Writes one setting below `/proc/sys/net`, in the network namespace of the calling thread.
pub fn set(setting: &str, value: &str) {
    fs::write(format!("/proc/sys/net/{setting}"), value)
        .unwrap_or_else(|error| panic!("set {setting}: {error}"));
}

/// Panics unless the calling thread has left the machine's network for one whose only link is the
/// lab's veth.
pub fn assert_sealed() {
    let identity = |path| fs::metadata(path).expect("find a namespace").ino();
    assert_ne!(
        identity("/proc/thread-self/ns/net"),
        identity("/proc/self/ns/net"),
        "the lab shares this machine's network"
    );
    let links: BTreeSet<_> = getifaddrs()
        .expect("list the interfaces")
        .filter(|link| link.flags.contains(InterfaceFlags::IFF_UP))
        .map(|link| link.interface_name)
        .collect();
    assert!(links.iter().eq([LINK, "lo"]), "not sealed: {links:?}");
}
