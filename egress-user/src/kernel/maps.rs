//! One sandbox's maps.

use crate::sys::bpf::Plain;
use anyhow::{Context, Result};
use aya::maps::{Array, HashMap, LpmTrie, Map, MapData, MapError, RingBuf, SkStorage};
use egress_common::maps::{Caller, Counters, Device, Endpoint, Settings, Socket};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub type Trie<K, V> = LpmTrie<MapData, Plain<K>, Plain<V>>;
pub type Single<V> = Array<MapData, Plain<V>>;

/// By the names that `egress-ebpf` gives them.
pub struct Maps(pub(super) BTreeMap<String, OwnedFd>);

impl Maps {
    pub fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        self.0
            .get(name)
            .map(AsFd::as_fd)
            .with_context(|| format!("the kernel programs have no map {name}"))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.values().map(AsFd::as_fd)
    }

    pub fn try_clone(&self) -> Result<Self> {
        let copy = |(name, map): (&String, &OwnedFd)| Ok((name.clone(), map.try_clone()?));
        self.0.iter().map(copy).collect::<Result<_>>().map(Self)
    }

    pub(super) fn data(&self, name: &str) -> Result<MapData> {
        Ok(MapData::from_fd(self.descriptor(name)?.try_clone_to_owned()?)?)
    }

    /// aya checks the kind of the map, and the sizes of its key and value.
    pub(super) fn open<M: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<M> {
        Map::from_map_data(self.data(name)?)?
            .try_into()
            .with_context(|| format!("cannot open the map {name}"))
    }

    pub fn settings(&self) -> Result<Single<Settings>> {
        self.open("SETTINGS")
    }

    pub fn counters(&self) -> Result<Single<Counters>> {
        self.open("COUNTERS")
    }

    pub fn events(&self) -> Result<RingBuf<MapData>> {
        self.open("EVENTS")
    }

    pub fn classes(&self) -> Result<Trie<egress_common::Address, u32>> {
        self.open("CLASSES")
    }

    pub fn sockets(&self) -> Result<SkStorage<MapData, Plain<Socket>>> {
        self.open("SOCKETS")
    }

    pub fn callers(&self) -> Result<HashMap<MapData, Plain<Endpoint>, Plain<Caller>>> {
        self.open("CALLERS")
    }

    pub fn devices(&self) -> Result<HashMap<MapData, Plain<Device>, u32>> {
        self.open("DEVICES")
    }

    pub fn unix_inside(&self) -> Result<SkStorage<MapData, u32>> {
        self.open("UNIX_INSIDE")
    }

    pub fn unix_allowed(&self) -> Result<HashMap<MapData, u64, u32>> {
        self.open("UNIX_ALLOWED")
    }
}
