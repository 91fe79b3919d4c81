//! The maps. Their keys and values are described in `egress_common::maps`.

use crate::sys::map::{Array, Hash, InodeStorage, LruHash, Ring, SocketStorage, Trie};
use aya_ebpf::macros::btf_map;
use egress_common::maps::{
    AddressEntry, AddressKey, Broker, Caller, Counters, DeniedNames, Device, Endpoint, NameKey,
    PortKey, Scope, Settings, Socket, UdpPeer,
};
use egress_common::{Access, Address};

#[btf_map]
pub static SETTINGS: Array<Settings> = Array::new();
#[btf_map]
pub static COUNTERS: Array<Counters> = Array::new();
#[btf_map]
pub static EVENTS: Ring = Ring::new();

/// The internal ranges and the machine's own addresses, as `Class` codes.
#[btf_map]
pub static CLASSES: Trie<Address, u32> = Trie::new();
#[btf_map]
pub static ADDRESSES: Trie<AddressKey, AddressEntry> = Trie::new();
#[btf_map]
pub static PORTS: Trie<PortKey, Access> = Trie::new();
#[btf_map]
pub static GRANTED_NAMES: Trie<NameKey, Scope> = Trie::new();
#[btf_map]
pub static DENIED_NAMES: Trie<NameKey, DeniedNames> = Trie::new();

#[btf_map]
pub static SOCKETS: SocketStorage<Socket> = SocketStorage::new();
/// By the source of a redirected connection or query.
#[btf_map]
pub static CALLERS: LruHash<Endpoint, Caller, 2048> = LruHash::new();
#[btf_map]
pub static UDP_PEERS: LruHash<UdpPeer, u32, 512> = LruHash::new();

/// Present on each unix socket that was made inside.
#[btf_map]
pub static UNIX_INSIDE: SocketStorage<u32> = SocketStorage::new();
#[btf_map]
pub static UNIX_BROKER: Array<Broker> = Array::new();
/// The cookies of the sockets that `allow_unix` names.
#[btf_map]
pub static UNIX_ALLOWED: Hash<u64, u32, 256> = Hash::new();

/// The character devices that may be opened.
#[btf_map]
pub static DEVICES: Hash<Device, u32, 64> = Hash::new();
/// Present on each file and folder that must stay where it is.
#[btf_map]
pub static PINNED: InodeStorage = InodeStorage::new();
