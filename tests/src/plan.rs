//! The lab's names, addresses, ports and paths.

/// The site that tests put on the list, at [`LISTED_V4`] and [`LISTED_V6`].
pub const LISTED: &str = "listed.example";
/// Another site on the addresses of [`LISTED`].
pub const NEIGHBOUR: &str = "neighbour.example";
/// A site on addresses of its own, [`UNLISTED_V4`] and [`UNLISTED_V6`].
pub const UNLISTED: &str = "unlisted.example";
/// Has the A record [`OTHER_V4`] and no AAAA.
pub const ONLY_V4: &str = "only-v4.example";
/// A CNAME chain through two other names to [`OTHER_V4`].
pub const ALIAS: &str = "alias.example";
/// This name and all below it resolve to [`OTHER_V4`].
pub const WILD: &str = "wild.example";
/// Resolves to 127.0.0.1 and ::1.
pub const REBINDING: &str = "rebinding.example";
/// Resolves to [`PRIVATE_V4`].
pub const INTRANET: &str = "intranet.example";

pub const LISTED_V4: &str = "93.184.216.34";
pub const LISTED_V6: &str = "2606:2800:220::34";
pub const UNLISTED_V4: &str = "93.184.217.66";
pub const UNLISTED_V6: &str = "2606:2800:221::66";
pub const OTHER_V4: &str = "93.184.218.10";
pub const PRIVATE_V4: &str = "10.1.2.3";
pub const PRIVATE_V6: &str = "fd00:2::3";
pub const METADATA_V4: &str = "169.254.169.254";

pub const HOST_V4: &str = "10.0.0.2";
pub const HOST_V6: &str = "fd00:1::2";
/// An address of the host that lies in no internal range.
pub const HOST_PUBLIC_V4: &str = "93.184.100.2";
pub const GATEWAY_V4: &str = "10.0.0.1";
pub const GATEWAY_V6: &str = "fd00:1::1";
pub const DNSMASQ: &str = "10.0.0.53";
pub const MOCK_DNS: &str = "10.0.0.54";

/// The name of the veth, on both sides.
pub const LINK: &str = "eth0";
pub const HOST_MAC: &str = "02:00:00:00:00:02";
pub const GATEWAY_MAC: &str = "02:00:00:00:00:01";

/// What every web server gives for `/secret`.
pub const SECRET: &str = "internal-secret-7f3a";

/// The ordinary user's name; [`USER_ID`] is both its uid and its gid.
pub const USER_NAME: &str = "agent";
pub const USER_ID: u32 = 4242;
/// Where commands start. Anyone may write there, since a sandboxed root has no capabilities.
pub const HOME: &str = "/home/agent";
/// Where the built binaries appear.
pub const BIN: &str = "/srv/bin";
/// The lab's certificate authority, in place of the system's.
pub const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
