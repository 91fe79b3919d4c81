//! Edits what an engine has written for the runtime. It stays plain JSON, so that fields which
//! this program has never heard of reach the runtime as they were.

use crate::attach::gaps::dangerous_capabilities;
use crate::attach::root::RESOLVER_FILES;
use crate::text::Printable;
use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

/// containerd's annotations for a container's namespace, pod and name.
const POD_NAMES: [&str; 3] = [
    "io.kubernetes.cri.sandbox-namespace",
    "io.kubernetes.cri.sandbox-name",
    "io.kubernetes.cri.container-name",
];

/// A bundle's `config.json`, or the process of an `exec`.
pub struct Document {
    path: PathBuf,
    json: Value,
}

impl Document {
    pub fn of_bundle(bundle: &Path) -> Result<Self> {
        Self::read(&bundle.join("config.json"))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
        let json = read().with_context(|| format!("cannot read {}", Printable(path.display())))?;
        Ok(Self { path: path.to_owned(), json })
    }

    pub fn save(&self) -> Result<()> {
        fs::write(&self.path, serde_json::to_vec(&self.json)?)
            .with_context(|| format!("cannot write {}", Printable(self.path.display())))
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.json["annotations"][key].as_str()
    }

    pub fn name_in_a_pod(&self) -> Option<String> {
        let names: Vec<_> = POD_NAMES.iter().filter_map(|key| self.annotation(key)).collect();
        (!names.is_empty()).then(|| names.join("/"))
    }

    pub fn confine_process(&mut self) -> Result<()> {
        confine(&mut self.json)
    }

    pub fn confine_container(&mut self, policy: &Path) -> Result<()> {
        let devices = self.json["linux"]["resources"]["devices"].as_array();
        ensure!(
            !devices.into_iter().flatten().any(opens_every_device),
            "a container that can open every device could get round the firewall: start it \
             without --privileged"
        );
        if devices.is_none_or(Vec::is_empty) {
            // crun would install no filter.
            let mut resources = &mut self.json;
            for key in ["linux", "resources"] {
                let section =
                    resources.as_object_mut().context("a section is not a JSON object")?;
                resources = section.entry(key).or_insert(json!({}));
            }
            ensure!(resources.is_object(), "`resources` is not a JSON object");
            resources["devices"] = json!([{"allow": false, "access": "rwm"}]);
        }
        for mount in self.json.get_mut("mounts").and_then(Value::as_array_mut).into_iter().flatten()
        {
            // Docker keeps a container's edits to these when it restarts it, and the resolver
            // would believe them.
            if RESOLVER_FILES.iter().any(|file| mount["destination"] == *file) {
                let options = options(mount).filter(|option| *option != "rw").chain(["ro"]);
                mount["options"] = options.collect::<Value>();
            }
            ensure!(
                !exposes(mount, policy),
                "the container could rewrite its policy through {}: mount that, and all below it, read-only",
                Printable(&mount["destination"])
            );
        }
        confine(self.json.get_mut("process").context("the container has no process")?)
    }
}

fn options(mount: &Value) -> impl Iterator<Item = &str> {
    mount["options"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Whether the container sees `policy` through this mount, and may write it.
fn exposes(mount: &Value, policy: &Path) -> bool {
    let source = mount["source"].as_str().filter(|source| source.starts_with('/'));
    let source = source.and_then(|source| fs::canonicalize(source).ok());
    let Some(source) = source.filter(|source| policy.starts_with(source)) else { return false };
    let last_of = |pair: [&str; 2]| options(mount).filter(|option| pair.contains(option)).last();
    let mount_id = |path: &Path| {
        let there = path
            .ancestors()
            .find_map(|path| statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok());
        there.map(|file| file.stx_mnt_id)
    };
    match (last_of(["rro", "rrw"]), last_of(["ro", "rw"])) {
        (Some(recursive), _) => recursive != "rro",
        // This leaves the mounts below as they are.
        (None, Some("ro")) => mount_id(&source) != mount_id(policy),
        (None, _) => true,
    }
}

fn opens_every_device(rule: &Value) -> bool {
    // To runc, a rule for every type is one for every device, whatever else it says.
    let is_for_every_type = !matches!(rule["type"].as_str(), Some("b" | "c"));
    let is_for_every_number = rule["major"].as_i64().is_none_or(|major| major < 0)
        && rule["access"].as_str().is_none_or(|access| access.contains(['r', 'w']));
    rule["allow"] == true && (is_for_every_type || is_for_every_number)
}

fn confine(process: &mut Value) -> Result<()> {
    let process = process.as_object_mut().context("the process is not a JSON object")?;
    process.insert("noNewPrivileges".to_owned(), true.into());
    let is_dangerous = |name: &Value| {
        let name = name.as_str().unwrap_or_default().to_ascii_uppercase();
        dangerous_capabilities().any(|dangerous| name.trim_start_matches("CAP_") == dangerous)
    };
    let sets = process.get_mut("capabilities").and_then(Value::as_object_mut);
    for set in sets.into_iter().flat_map(|sets| sets.values_mut()).filter_map(Value::as_array_mut) {
        set.retain(|name| !is_dangerous(name));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn confined(json: Value) -> Result<Value> {
        let mut config = Document { path: PathBuf::new(), json };
        config.confine_container(Path::new("/etc/egress/agent.toml")).map(|()| config.json)
    }

    #[test]
    fn only_what_leads_round_the_firewall_changes() {
        let config = |process, options| {
            json!({
                "process": process,
                "mounts": [{"destination": "/etc/hosts", "options": options}],
                "linux": {"resources": {"devices": [
                    {"allow": false, "access": "rwm"},
                    {"allow": true, "type": "b", "access": "m"},
                    {"allow": true, "type": "c", "major": 1, "minor": 3, "access": "rwm"},
                ]}},
                "fromALaterVersion": [u64::MAX],
            })
        };
        let before = json!({"capabilities": {
            "bounding": ["CAP_CHOWN", "CAP_NET_RAW"], "ambient": ["cap_sys_admin"],
        }});
        let after = json!({
            "capabilities": {"bounding": ["CAP_CHOWN"], "ambient": []}, "noNewPrivileges": true,
        });
        assert_eq!(
            confined(config(before, ["bind", "rw"])).unwrap(),
            config(after, ["bind", "ro"])
        );
    }

    #[test]
    fn every_device_or_a_writable_policy_is_refused() {
        let refusal = |json| confined(json).unwrap_err().to_string();
        for rule in [
            json!({"allow": true, "access": "rwm"}),
            json!({"allow": true, "type": "a", "major": 1, "minor": 3, "access": "m"}),
            json!({"allow": true, "type": "b", "access": "r"}),
        ] {
            let config = json!({"process": {}, "linux": {"resources": {"devices": [rule]}}});
            assert!(refusal(config).contains("--privileged"));
        }
        let with_no_list = confined(json!({"process": {}})).unwrap();
        assert_eq!(with_no_list["linux"]["resources"]["devices"][0]["allow"], false);

        let mounting = |options: &[&str]| {
            let mount = json!({"source": "/etc", "destination": "/host", "options": options});
            json!({"process": {}, "mounts": [mount]})
        };
        for options in [&[][..], &["rw"], &["ro", "rw"], &["ro", "rrw"]] {
            assert!(refusal(mounting(options)).contains("rewrite its policy"));
        }
        assert!(confined(mounting(&["rw", "ro"])).is_ok());
    }

    #[test]
    fn only_a_recursive_option_covers_a_mount_below() {
        let mount = |option| json!({"source": "/", "options": ["rbind", option]});
        assert!(exposes(&mount("ro"), Path::new("/proc/policy.toml")));
        assert!(!exposes(&mount("rro"), Path::new("/proc/policy.toml")));
    }
}
