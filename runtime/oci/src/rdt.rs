//! `linux.intelRdt`: a container's class of service and monitoring group in the resctrl filesystem.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use aio_launch::mountinfo::MountTable;
use aio_sys::text::{self, escaped};
use aio_sys::{Context, Error, Result, fail};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IntelRdt {
    #[serde(rename = "closID")]
    pub clos_id: Option<String>,
    pub l3_cache_schema: Option<String>,
    pub mem_bw_schema: Option<String>,
    pub schemata: Option<Vec<String>>,
    pub enable_monitoring: Option<bool>,
}

impl IntelRdt {
    fn class(&self) -> Option<&str> {
        self.clos_id.as_deref().filter(|name| !name.is_empty())
    }

    /// What to write to `schemata`, in order. Each is one write, since a later one may override an earlier.
    fn schemas(&self) -> Result<Vec<String>> {
        let lines = self.schemata.as_deref().unwrap_or_default();
        let bandwidth = self.mem_bw_schema.clone().unwrap_or_default();
        if lines.iter().chain([&bandwidth]).any(|line| line.contains('\n')) {
            fail!("linux.intelRdt: neither memBwSchema nor an element of schemata may hold a newline");
        }
        if !bandwidth.is_empty() && !bandwidth.starts_with("MB:") {
            fail!("linux.intelRdt.memBwSchema {bandwidth:?} does not start with \"MB:\"");
        }
        let all = [self.l3_cache_schema.clone().unwrap_or_default(), bandwidth, lines.join("\n")];
        Ok(all
            .iter()
            .map(|text| text.trim())
            .filter(|text| !text.is_empty())
            .map(|text| format!("{text}\n"))
            .collect())
    }
}

/// Where a container's groups are. It is stored before they are made, so that they can always be removed.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Groups {
    #[serde(with = "text::exact")]
    mount: PathBuf,
    /// The class's folder in `mount`; empty for the default class.
    class: String,
    /// Whether the class is this container's alone, and goes with it.
    owned: bool,
    /// The container's folder in the class's `mon_groups`.
    monitor: Option<String>,
}

impl Groups {
    /// Changes nothing.
    pub fn locate(config: &IntelRdt, id: &str) -> Result<Self> {
        Self::locate_in(find_mount()?, config, id)
    }

    fn locate_in(mount: PathBuf, config: &IntelRdt, id: &str) -> Result<Self> {
        let class = match config.class().unwrap_or(id) {
            "/" => "",
            name if name.contains('/') || matches!(name, "." | ".." | "info" | "mon_groups" | "mon_data") => {
                fail!("linux.intelRdt: {name:?} cannot be the name of a class of service")
            }
            name => name,
        };
        let exists = mount.join(class).exists();
        if config.schemas()?.is_empty() && config.class().is_some() && !exists {
            return Err(Error::new(format!("linux.intelRdt.closID: there is no class of service {class:?}"))
                .with_remedy("create it, or give its schemata"));
        }
        let monitor = (config.enable_monitoring == Some(true)).then(|| id.into());
        let groups = Self { mount, class: class.into(), owned: config.class().is_none() && !exists, monitor };
        if let Some(taken) = groups.monitor_folder().filter(|folder| folder.exists()) {
            fail!("the monitoring group {} exists already", escaped(&taken));
        }
        Ok(groups)
    }

    fn class_folder(&self) -> PathBuf {
        self.mount.join(&self.class)
    }

    fn monitor_folder(&self) -> Option<PathBuf> {
        Some(self.class_folder().join("mon_groups").join(self.monitor.as_ref()?))
    }

    pub fn create(&self, config: &IntelRdt) -> Result<()> {
        let class = self.class_folder();
        match fs::create_dir(&class) {
            // A named class that stayed behind half set up would be refused from then on.
            Ok(()) => self.update(config).inspect_err(|_| drop(fs::remove_dir(&class)))?,
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                self.explain(Err(error), "create", &class)?
            }
            Err(_) if config.class().is_some() => self.check_shared(config)?,
            Err(_) => self.update(config)?,
        }
        self.monitor_folder()
            .map_or(Ok(()), |monitor| self.explain(fs::create_dir(&monitor), "create", &monitor))
    }

    /// Others may be using the class, so it must already be as the configuration wants it.
    fn check_shared(&self, config: &IntelRdt) -> Result<()> {
        let (wanted, path) = (config.schemas()?.concat(), self.class_folder().join("schemata"));
        if wanted.is_empty() {
            return Ok(());
        }
        let found = fs::read_to_string(&path).context(|| format!("cannot read {}", escaped(&path)))?;
        let found = allocations(&found);
        match allocations(&wanted).into_iter().find(|(key, value)| found.get(key) != Some(value)) {
            Some(((resource, domain), value)) => {
                Err(Error::new(format!("{} does not have {resource}:{domain}={value}", escaped(&path)))
                    .with_remedy("make linux.intelRdt agree with the class, or choose another closID"))
            }
            None => Ok(()),
        }
    }

    /// Writes the schemata that `config` has.
    pub fn update(&self, config: &IntelRdt) -> Result<()> {
        let path = self.class_folder().join("schemata");
        config.schemas()?.iter().try_for_each(|schema| self.explain(append(&path, schema), "write to", &path))
    }

    /// Adds a process that has one thread. Its children follow.
    pub fn add(&self, pid: Pid) -> Result<()> {
        // Only a member of the class can join one of its monitoring groups.
        for folder in [self.class_folder()].into_iter().chain(self.monitor_folder()) {
            let tasks = folder.join("tasks");
            self.explain(append(&tasks, &format!("{}\n", pid.as_raw_nonzero())), "write to", &tasks)?;
        }
        Ok(())
    }

    /// Removes what belongs to the container alone, as far as it exists.
    pub fn remove(&self) -> Result<()> {
        for folder in self.monitor_folder().into_iter().chain(self.owned.then(|| self.class_folder())) {
            match fs::remove_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => self.explain(removed, "remove", &folder)?,
            }
        }
        Ok(())
    }

    /// The errno says little, and the kernel keeps the reason in a file.
    fn explain(&self, outcome: io::Result<()>, verb: &str, path: &Path) -> Result<()> {
        outcome.context(|| {
            let status = fs::read_to_string(self.mount.join("info/last_cmd_status")).unwrap_or_default();
            match status.trim() {
                "" | "ok" => format!("cannot {verb} {}", escaped(path)),
                reason => format!("cannot {verb} {} ({reason})", escaped(path)),
            }
        })
    }
}

fn find_mount() -> Result<PathBuf> {
    let mounts = MountTable::read()?;
    let found = mounts.iter().find(|mount| mount.fs_type == "resctrl" && mount.root == Path::new("/"));
    found.map(|mount| mount.point.into()).ok_or_else(|| {
        Error::new("linux.intelRdt needs the resctrl filesystem, which is not mounted")
            .with_remedy("on a processor that has RDT, run \"mount -t resctrl resctrl /sys/fs/resctrl\"")
    })
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    File::options().append(true).create(true).open(path)?.write_all(text.as_bytes())
}

/// The value for each resource and domain, without the padding that the kernel adds. The last one counts.
fn allocations(schemata: &str) -> BTreeMap<(&str, &str), String> {
    let mut values = BTreeMap::new();
    for (resource, domains) in schemata.lines().filter_map(|line| line.split_once(':')) {
        for (domain, value) in domains.split(';').filter_map(|domain| domain.split_once('=')) {
            let value = value.trim().to_lowercase();
            let digits = value.trim_start_matches("0x").trim_start_matches('0');
            values.insert((resource.trim(), domain.trim()), format!("{digits:0>1}"));
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tempfile::TempDir;

    use super::*;

    /// A plain folder in place of resctrl, with the class `gold`.
    fn resctrl() -> TempDir {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("gold/mon_groups")).unwrap();
        fs::write(mount.path().join("gold/schemata"), "    L3:0=07f0;1=001f\n    MB:0= 20;1=100\n").unwrap();
        mount
    }

    /// The record as `delete` finds it.
    fn create(mount: &TempDir, config: Value) -> Result<Groups> {
        let config = serde_json::from_value(config).unwrap();
        let groups = Groups::locate_in(mount.path().into(), &config, "box")?;
        groups.create(&config)?;
        Ok(serde_json::from_value(json!(groups)).unwrap())
    }

    fn read(mount: &TempDir, path: &str) -> String {
        fs::read_to_string(mount.path().join(path)).unwrap()
    }

    #[test]
    fn a_new_class_gets_its_schemata_in_order_and_its_processes() {
        let mount = resctrl();
        let config =
            json!({"schemata": ["L2:0=f", "L3:0=1"], "memBwSchema": "MB:0=20", "l3CacheSchema": "L3:0=3"});
        let groups = create(&mount, config).unwrap();
        groups.update(&IntelRdt { mem_bw_schema: Some("MB:0=50".into()), ..IntelRdt::default() }).unwrap();
        assert_eq!(read(&mount, "box/schemata"), "L3:0=3\nMB:0=20\nL2:0=f\nL3:0=1\nMB:0=50\n");
        groups.add(Pid::from_raw(7).unwrap()).unwrap();
        create(&mount, json!({"closID": "/"})).unwrap().add(Pid::from_raw(8).unwrap()).unwrap();
        assert_eq!([read(&mount, "box/tasks"), read(&mount, "tasks")], ["7\n", "8\n"]);
    }

    #[test]
    fn only_a_class_that_was_made_for_the_container_is_removed() {
        let mount = resctrl();
        let own = create(&mount, json!({})).unwrap();
        create(&mount, json!({})).unwrap().remove().unwrap();
        create(&mount, json!({"closID": "new", "l3CacheSchema": "L3:0=1"})).unwrap().remove().unwrap();
        assert!(mount.path().join("box").exists() && mount.path().join("new").exists());
        own.remove().and_then(|()| own.remove()).unwrap();
        assert!(!mount.path().join("box").exists());
    }

    #[test]
    fn an_existing_class_is_compared_and_never_written() {
        let mount = resctrl();
        let before = read(&mount, "gold/schemata");
        create(
            &mount,
            json!({"closID": "gold", "l3CacheSchema": "L3:0=1", "schemata": ["L3:0=7F0", "MB:0=20"]}),
        )
        .unwrap();
        let error = create(&mount, json!({"closID": "gold", "memBwSchema": "MB:0=20;1=10"})).unwrap_err();
        assert!(error.to_string().contains("does not have MB:1=10"), "{error}");
        assert_eq!(read(&mount, "gold/schemata"), before);
    }

    #[test]
    fn a_monitoring_group_is_the_containers_own() {
        let (mount, config) = (resctrl(), json!({"closID": "gold", "enableMonitoring": true}));
        let groups = create(&mount, config.clone()).unwrap();
        groups.add(Pid::from_raw(7).unwrap()).unwrap();
        assert_eq!([read(&mount, "gold/tasks"), read(&mount, "gold/mon_groups/box/tasks")], ["7\n"; 2]);
        assert!(create(&mount, config).unwrap_err().to_string().contains("exists already"));
        // In resctrl a group's files go with it.
        fs::remove_file(mount.path().join("gold/mon_groups/box/tasks")).unwrap();
        groups.remove().unwrap();
        assert_eq!(fs::read_dir(mount.path().join("gold/mon_groups")).unwrap().count(), 0);
    }

    #[test]
    fn a_bad_request_makes_nothing() {
        let mount = resctrl();
        for (config, reason) in [
            (json!({"closID": "silver"}), "no class of service"),
            (json!({"closID": "../x", "l3CacheSchema": "L3:0=1"}), "cannot be the name"),
            (json!({"closID": ".."}), "cannot be the name"),
            (json!({"memBwSchema": "L3:0=1"}), "does not start with"),
            (json!({"schemata": ["L3:0=1\nMB:0=1"]}), "newline"),
        ] {
            let error = create(&mount, config).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
        assert_eq!(fs::read_dir(mount.path()).unwrap().count(), 1);
    }
}
