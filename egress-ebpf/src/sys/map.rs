//! Map definitions. aya's own cannot set the flags, take the sockets or use the keys that are
//! needed here.

use super::security::Inode;
use super::{SocketHandle, helper};
use aya_ebpf::bindings::{
    BPF_F_CLONE, BPF_F_NO_PREALLOC, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
    BPF_SK_STORAGE_GET_F_CREATE, bpf_map_type as kind,
};
use core::ffi::c_void;
use core::ptr::{from_ref, null, null_mut};
use egress_common::event::Event;
use egress_common::maps::{EVENT_BYTES, NameKey, Prefixed, Socket, TRIE_ENTRIES};

/// The loader reads a map's parameters from the lengths of these arrays, through BTF.
#[repr(C)]
pub struct Map<K, V, const KIND: usize, const ENTRIES: usize, const FLAGS: usize> {
    r#type: *const [i32; KIND],
    key: *const K,
    value: *const V,
    max_entries: *const [i32; ENTRIES],
    map_flags: *const [i32; FLAGS],
}

// SAFETY: the pointers are never followed.
unsafe impl<K, V, const A: usize, const B: usize, const C: usize> Sync for Map<K, V, A, B, C> {}

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
const INHERITED: usize = ON_DEMAND | BPF_F_CLONE as usize;

/// A single value.
pub type Array<V> = Map<u32, V, { kind::BPF_MAP_TYPE_ARRAY as usize }, 1, 0>;
pub type Hash<K, V, const N: usize> = Map<K, V, { kind::BPF_MAP_TYPE_HASH as usize }, N, ON_DEMAND>;
pub type LruHash<K, V, const N: usize> = Map<K, V, { kind::BPF_MAP_TYPE_LRU_HASH as usize }, N, 0>;
pub type Trie<K, V> =
    Map<Prefixed<K>, V, { kind::BPF_MAP_TYPE_LPM_TRIE as usize }, TRIE_ENTRIES, ON_DEMAND>;
pub type SocketStorage<V> = Map<i32, V, { kind::BPF_MAP_TYPE_SK_STORAGE as usize }, 0, INHERITED>;
pub type InodeStorage = Map<i32, u32, { kind::BPF_MAP_TYPE_INODE_STORAGE as usize }, 0, ON_DEMAND>;
pub type Ring = Map<(), (), { kind::BPF_MAP_TYPE_RINGBUF as usize }, EVENT_BYTES, 0>;

impl<K, V, const A: usize, const B: usize, const C: usize> Map<K, V, A, B, C> {
    pub const fn new() -> Self {
        Self { r#type: null(), key: null(), value: null(), max_entries: null(), map_flags: null() }
    }

    #[inline(always)]
    fn as_ptr(&self) -> *mut c_void {
        from_ref(self).cast_mut().cast()
    }

    #[inline(always)]
    fn lookup(&self, key: *const K) -> Option<&'static mut V> {
        // SAFETY: verified. The value outlives this run of the program, and any bytes are valid.
        unsafe { helper::bpf_map_lookup_elem(self.as_ptr(), key.cast()).cast::<V>().as_mut() }
    }
}

impl<V> Array<V> {
    #[inline(always)]
    pub fn get(&self) -> Option<&'static mut V> {
        self.lookup(&0)
    }
}

impl<K, V, const N: usize> Hash<K, V, N> {
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&'static mut V> {
        self.lookup(key)
    }
}

impl<K, V, const N: usize> LruHash<K, V, N> {
    #[inline(always)]
    pub fn get(&self, key: &K) -> Option<&'static mut V> {
        self.lookup(key)
    }

    #[inline(always)]
    pub fn insert(&self, key: &K, value: &V) -> Option<()> {
        let (key, value) = (from_ref(key).cast(), from_ref(value).cast());
        // SAFETY: verified. The helper copies both.
        (unsafe { helper::bpf_map_update_elem(self.as_ptr(), key, value, 0) } == 0).then_some(())
    }
}

impl<K, V> Trie<K, V> {
    /// The value of the longest prefix of `key`.
    #[inline(always)]
    pub fn find(&self, key: K) -> Option<&'static mut V> {
        self.lookup(&Prefixed::whole(key))
    }
}

impl<V> Trie<NameKey, V> {
    /// Uses the key where it lies in the socket: it would fill half of the stack.
    #[inline(always)]
    pub fn find_name(&self, socket: &Socket) -> Option<&'static mut V> {
        let offset = core::mem::offset_of!(Socket, name_key_bits);
        self.lookup(from_ref(socket).wrapping_byte_add(offset).cast())
    }
}

impl<V> SocketStorage<V> {
    #[inline(always)]
    pub fn get(&self, socket: SocketHandle) -> Option<&'static mut V> {
        self.storage(socket, 0)
    }

    /// Gives the socket a value of all zeroes.
    #[inline(always)]
    pub fn create(&self, socket: SocketHandle) -> Option<&'static mut V> {
        self.storage(socket, BPF_SK_STORAGE_GET_F_CREATE.into())
    }

    #[inline(always)]
    fn storage(&self, socket: SocketHandle, flags: u64) -> Option<&'static mut V> {
        // SAFETY: as for `lookup`.
        unsafe {
            helper::bpf_sk_storage_get(self.as_ptr(), socket.0, null_mut(), flags)
                .cast::<V>()
                .as_mut()
        }
    }
}

impl InodeStorage {
    #[inline(always)]
    pub fn holds(&self, inode: Inode) -> bool {
        // SAFETY: verified.
        !unsafe { helper::bpf_inode_storage_get(self.as_ptr(), inode.0, null_mut(), 0) }.is_null()
    }
}

impl Ring {
    #[inline(always)]
    pub fn waiting_bytes(&self) -> u64 {
        // SAFETY: the helper only reads the map.
        unsafe { helper::bpf_ringbuf_query(self.as_ptr(), BPF_RB_AVAIL_DATA.into()) }
    }

    /// Sends the event, and the `name_len` bytes that follow it.
    #[inline(always)]
    pub fn output(&self, event: &Event, name_len: u8, wake: bool) -> bool {
        let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
        let (start, len) =
            (from_ref(event).cast_mut().cast(), size_of::<Event>() as u64 + u64::from(name_len));
        // SAFETY: verified. The helper only reads the bytes.
        unsafe { helper::bpf_ringbuf_output(self.as_ptr(), start, len, flags.into()) == 0 }
    }
}
