//! Generated histories of answers and of time passing, against a list that is searched afresh.

use super::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CAPACITY: usize = 6;
const NAMES: [&str; 4] = ["web.test", "also.test", "ssh.test", "unlisted.test"];

#[derive(Default)]
struct Memory {
    names: HashMap<Name, Scope>,
    grants: HashMap<(Scope, Address), PortTable>,
    used: bool,
}

impl GrantStore for Memory {
    fn set_name(&mut self, name: &Name, scope: Option<Scope>) -> Result<()> {
        match scope {
            Some(scope) => assert!(self.names.insert(name.clone(), scope).is_none()),
            None => assert!(self.names.remove(name).is_some()),
        }
        Ok(())
    }

    fn set_grant(
        &mut self,
        scope: Scope,
        address: Address,
        table: Option<&PortTable>,
    ) -> Result<()> {
        match table {
            Some(table) => drop(self.grants.insert((scope, address), table.clone())),
            None => assert!(self.grants.remove(&(scope, address)).is_some()),
        }
        Ok(())
    }

    fn take_used(&mut self, scope: Scope, address: Address) -> Result<bool> {
        assert!(self.grants.contains_key(&(scope, address)));
        Ok(self.used)
    }
}

fn policy() -> Policy {
    let allowed = Policy::builder().allow("web.test,also.test,ssh.test:22-23").unwrap();
    allowed.deny("ssh.test:23").unwrap().build()
}

fn opens(store: &Memory, scope: Option<&Scope>, address: Address, port: u16) -> bool {
    let table = scope.and_then(|scope| store.grants.get(&(*scope, address)));
    let access = table.map_or(Access::empty(), |table| table.get(Port::tcp(port)));
    assert!(!access.contains(Access::DENIED));
    access.contains(Access::NAME)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn the_store_holds_exactly_the_live_grants(
        history in prop::collection::vec((0..NAMES.len(), 0..4_u32, 1..20_u64, 0..6_u64), 0..60),
    ) {
        let (policy, mut now) = (policy(), Instant::now());
        let mut grants = Grants::new(Memory::default(), CAPACITY);
        let mut model: Vec<(usize, u32, Instant)> = Vec::new();
        for (name, address, lifetime, wait) in history {
            let mut end = now + Duration::from_secs(lifetime);
            grants.grant(&policy, &NAMES[name].parse().unwrap(), Address::v4(address), Term::until(end)).unwrap();
            match model.iter().position(|held| (held.0, held.1) == (name, address)) {
                Some(at) => end = end.max(model.remove(at).2),
                None if model.len() == CAPACITY => drop(model.remove(0)),
                None => {}
            }
            model.push((name, address, end));
            now += Duration::from_secs(wait);
            grants.expire(now, Duration::from_secs(2)).unwrap();

            let store = &grants.store;
            for (address, port) in (0..4).flat_map(|address| [22, 23, 443].map(|port| (address, port))) {
                let expected = |name: usize| {
                    matches!((name, port), (0 | 1, 443) | (2, 22))
                        && model.iter().any(|held| (held.0, held.1) == (name, address) && held.2 > now)
                };
                let address = Address::v4(address);
                for (index, name) in NAMES.iter().enumerate() {
                    prop_assert_eq!(opens(store, store.names.get(*name), address, port), expected(index));
                }
                let for_any = (0..NAMES.len()).any(expected);
                prop_assert_eq!(opens(store, Some(&Scope::ANY_NAME), address, port), for_any);
                prop_assert_eq!(grants.access(address, Port::tcp(port)).contains(Access::NAME), for_any);
            }
            prop_assert!(grants.addresses.len() <= CAPACITY && grants.names.len() <= CAPACITY);
        }
    }
}

#[test]
fn only_a_grant_in_use_is_refreshed_and_only_once() {
    let (name, start): (Name, _) = ("web.test".parse().unwrap(), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    let lead = Duration::from_secs(10);
    let mut grants = Grants::new(Memory::default(), CAPACITY);
    grants.grant(&policy(), &name, Address::v4(1), Term::until(at(60))).unwrap();
    assert!(grants.expire(at(51), lead).unwrap().is_empty());
    grants.store.used = true;
    assert_eq!(grants.expire(at(52), lead).unwrap(), HashSet::from_iter([(name, true)]));
    assert!(grants.expire(at(53), lead).unwrap().is_empty());
}

#[test]
fn a_grant_from_the_hosts_file_outlasts_time_and_floods() {
    let (name, now): (Name, _) = ("web.test".parse().unwrap(), Instant::now());
    let mut grants = Grants::new(Memory::default(), CAPACITY);
    grants.grant(&policy(), &name, Address::v4(0), Term::Pinned).unwrap();
    for address in 0..20 {
        grants.grant(&policy(), &name, Address::v4(address), Term::until(now)).unwrap();
    }
    grants.expire(now + Duration::from_secs(1), Duration::ZERO).unwrap();
    assert_eq!(grants.live_count(), 1);
    assert!(opens(&grants.store, Some(&Scope::ANY_NAME), Address::v4(0), 443));
}
