//! The systemd driver. These start units and reload the manager, so they run only in the guest.

use super::*;

/// Switches the bundle to the driver, with the scope `test-$ID.scope`. `$CTL` is the account's `systemctl`.
pub fn use_systemd(b: &Bundle) -> bool {
    let in_guest = std::env::var("AIO_GUEST").is_ok_and(|layout| layout != "v2-bare");
    let has_session = is_v2() && Path::new(&format!("/run/user/{}/systemd/private", b.uid)).exists();
    if lacks(in_guest, "the guest's systemd")
        || lacks(b.is_root() || has_session, "a login session on cgroup v2")
    {
        return false;
    }
    b.set_env("RT", &format!("aio-runtime --systemd-cgroup --root {}", b.path("containers")));
    b.set_env("XDG_RUNTIME_DIR", &format!("/run/user/{}", b.uid));
    b.set_env("CTL", if b.is_root() { "systemctl" } else { "systemctl --user" });
    b.set("/linux/cgroupsPath", json!(format!("aio-tests.slice:test:{}", b.id())));
    true
}

fn property(b: &Bundle, name: &str) -> String {
    b.host(&format!("$CTL show --value -p {name} test-$ID.scope")).text().into()
}

#[apply(both)]
fn a_container_lives_in_a_delegated_scope_that_goes_with_it(b: &Bundle) {
    if !use_systemd(b) {
        return;
    }
    let (path, folder) = (path_of(b.launch().pid(), "memory"), group(b, "freezer"));
    assert!(path.ends_with(&format!("/aio.slice/aio-tests.slice/test-{}.scope", b.id())), "{path}");
    assert_eq!([property(b, "ControlGroup"), property(b, "Delegate")], [path.as_str(), "yes"]);
    b.exec("", "cat /proc/self/cgroup").ok().shows(&path);
    b.detached("create second").rejected("is not empty");
    assert_eq!(b.host("$RT pause $ID; $RT state $ID").ok().json()["status"], "paused");
    b.runtime("delete --force $ID").ok();
    assert_eq!(property(b, "LoadState"), "not-found");
    assert!(!folder.exists());
    b.is_clean();
    b.run("echo again").prints("again");
}

#[apply(both)]
fn limits_and_updates_outlast_a_reload(b: &Bundle) {
    if !use_systemd(b) {
        return;
    }
    let resources = json!({"memory": {"limit": 64 * MIB}, "cpu": {"shares": 512, "quota": 30_000}, "pids": {"limit": 50}});
    b.set("/linux/resources", resources).launch();
    b.host("$RT update --pids-limit 60 --cpu-period 50000 $ID; $CTL daemon-reload").ok();
    assert_eq!(property(b, "TasksMax"), "60");
    has(b, &[(memory_file(), "67108864"), ("pids.max", "60")]);
    let v1 = [("cpu.cfs_quota_us", "30000"), ("cpu.cfs_period_us", "50000"), ("cpu.shares", "512")];
    has(b, by_version(&v1, &[("cpu.max", "30000 50000"), ("cpu.weight", "59")]));
    b.runtime("delete --force $ID").ok();
}

#[apply(root_only)]
fn device_rules_outlast_a_reload(b: &Bundle) {
    if use_systemd(b) {
        let rules = json!([devices::rule(true, Some(11), "r")]);
        devices::with_probe(b).set("/linux/resources/devices", rules).launch();
        b.host("$CTL daemon-reload").ok();
        b.exec("", devices::TRY).prints("r.");
        b.runtime("delete --force $ID").ok();
    }
}

#[apply(root_only)]
fn annotations_set_properties_of_the_scope(b: &Bundle) {
    if use_systemd(b) {
        b.set("/annotations", json!({"org.systemd.property.TimeoutStopSec": "soon"}));
        b.detached("create $ID").rejected("TimeoutStopSec");
        b.set("/annotations", json!({"org.systemd.property.TimeoutStopSec": "7"})).create();
        assert_eq!(property(b, "TimeoutStopUSec"), "7s");
        b.runtime("delete $ID").ok();
    }
}

#[apply(both)]
fn a_failed_creation_leaves_no_unit(b: &Bundle) {
    if use_systemd(b) {
        b.set("/linux/resources/cpu/cpus", json!("99999")).run("echo ran").rejected("cpu.cpus");
        assert_eq!(property(b, "LoadState"), "not-found");
        b.unset("/linux/resources/cpu").mount("tmpfs", "tmpfs", "/tmp", &["size=wrong"]);
        b.run("echo ran").rejected("size=wrong");
        assert_eq!(property(b, "LoadState"), "not-found");
        b.is_clean();
    }
}

#[apply(root_only)]
fn a_path_for_the_other_driver_is_refused(b: &Bundle) {
    b.script("echo ran").runtime("--systemd-cgroup run $ID").rejected("slice:prefix:name");
}
