//! Namespaces, new and joined, and what is set in them: names, clocks, sysctls and network devices.

use aio_tests::*;

/// The name in the configuration, and the one in `/proc/PID/ns`.
const KINDS: [(&str, &str); 7] = [
    ("pid", "pid"),
    ("network", "net"),
    ("ipc", "ipc"),
    ("uts", "uts"),
    ("cgroup", "cgroup"),
    ("time", "time"),
    ("mount", "mnt"),
];

fn link(name: &str) -> String {
    format!("readlink /proc/self/ns/{name}")
}

/// Starts the container `$ID.first`, with every namespace new, and returns its pid.
fn first_container(b: &Bundle) -> String {
    let plain = b.config();
    b.push("/linux/namespaces", json!({"type": "cgroup"})).push("/linux/namespaces", json!({"type": "time"}));
    if b.is_root() {
        b.set("/linux/cgroupsPath", json!(format!("/{}/first", b.id())));
    }
    b.detached("run -d --pid-file pid $ID.first").ok();
    b.edit(|config| *config = plain).host("cat pid").text().into()
}

fn join<'a>(b: &'a Bundle, kind: &str, path: &str) -> &'a Bundle {
    b.without_namespace(kind).push("/linux/namespaces", json!({"type": kind, "path": path}))
}

#[apply(both)]
fn a_listed_namespace_is_new(b: &Bundle) {
    b.push("/linux/namespaces", json!({"type": "cgroup"})).push("/linux/namespaces", json!({"type": "time"}));
    let script = KINDS.map(|(_, name)| link(name)).join("; ");
    let (inside, outside) = (b.run(&script), b.host(&script));
    assert_eq!(inside.text().lines().count(), KINDS.len());
    for namespace in outside.text().lines() {
        inside.never_mentions(namespace);
    }
    b.run("echo $$; cut -d: -f3 /proc/self/cgroup | sort -u").prints("1\n/");
}

#[apply(root_only)]
fn a_namespace_that_is_not_listed_is_the_callers(b: &Bundle) {
    b.set("/linux/namespaces", json!([{"type": "mount"}]));
    let script = ["pid", "net", "ipc", "uts", "cgroup", "time", "user"].map(link).join("; ");
    b.run(&script).prints(b.host(&script).text());
}

#[apply(root_only)]
fn the_mount_namespace_too_can_be_the_callers(b: &Bundle) {
    b.without_namespace("mount")
        .run(&format!("cat /etc/image-name; {}", link("mnt")))
        .prints(&format!("busybox\n{}", b.host(&link("mnt")).text()));
    b.host("test -e $OUTSIDE/canary").ok();
}

#[apply(root_only)]
fn each_namespace_can_be_joined(b: &Bundle) {
    let (pid, plain) = (first_container(b), b.config());
    for (kind, name) in &KINDS[..6] {
        let path = format!("/proc/{pid}/ns/{name}");
        join(b.edit(|config| *config = plain.clone()), kind, &path);
        b.run(&link(name)).prints(b.host(&format!("readlink {path}")).text());
    }
}

#[apply(root_only)]
fn a_mount_namespace_can_be_joined(b: &Bundle) {
    let mut holder = b.start_host("exec unshare --mount sh -c 'echo ready; read _'");
    let path = format!("/proc/{}/ns/mnt", holder.awaits("ready").pid());
    let namespace = b.host(&format!("readlink {path}"));
    join(b, "mount", &path).run(&link("mnt")).prints(namespace.text());
}

/// This is how the containers of a pod share theirs.
#[apply(both)]
fn a_user_namespace_is_joined_with_those_that_it_owns(b: &Bundle) {
    if b.is_root() {
        b.map_ids(&[(0, 3_000_000, 100)], &[(0, 3_000_000, 100)]);
    }
    let pid = first_container(b);
    for (kind, name) in [("network", "net"), ("user", "user"), ("ipc", "ipc")] {
        join(b, kind, &format!("/proc/{pid}/ns/{name}"));
    }
    let expected = b.host(&format!("readlink /proc/{pid}/ns/{{user,net,ipc}}; echo 0"));
    b.unset("/linux/uidMappings").unset("/linux/gidMappings");
    b.run(&(["user", "net", "ipc"].map(link).join("; ") + "; id -u")).prints(expected.text());
}

/// Podman makes the network namespace first, and it belongs to the host.
#[apply(root_only)]
fn a_namespace_of_the_host_is_joined_before_a_new_user_namespace(b: &Bundle) {
    let (pid, plain) = (first_container(b), b.config());
    for (kind, name) in [("network", "net"), ("cgroup", "cgroup")] {
        let path = format!("/proc/{pid}/ns/{name}");
        join(b.edit(|config| *config = plain.clone()), kind, &path);
        b.map_ids(&[(0, 3_000_000, 100)], &[(0, 3_000_000, 100)]);
        let expected = b.host(&format!("readlink {path}"));
        b.run(&link(name)).prints(expected.text());
        b.script("sleep 600").launch().exec("", &link(name)).prints(expected.text());
        b.runtime("delete --force $ID").ok();
    }
}

#[apply(root_only)]
fn a_wrong_namespace_is_refused(b: &Bundle) {
    let plain = b.config();
    for path in ["/proc/self/ns/uts", &b.path("outside/canary"), &b.path("absent")] {
        join(b, "ipc", path).run("echo ran").rejected("");
    }
    for (kind, cause) in [("nosuch", "nosuch"), ("ipc", "namespace")] {
        b.edit(|config| *config = plain.clone())
            .push("/linux/namespaces", json!({"type": kind}))
            .run("echo ran")
            .rejected(cause);
    }
    b.is_clean();
}

#[apply(both)]
fn the_host_and_domain_names_are_set(b: &Bundle) {
    b.set("/hostname", json!("box")).set("/domainname", json!("example.test"));
    b.run("hostname; cat /proc/sys/kernel/domainname").prints("box\nexample.test");
}

#[apply(root_only)]
fn a_host_name_needs_a_namespace_of_its_own(b: &Bundle) {
    b.set("/hostname", json!("box")).without_namespace("uts").script("echo ran");
    b.host("unshare --uts $RT run $ID").rejected("hostname");
}

#[apply(both)]
fn the_clocks_are_offset(b: &Bundle) {
    b.set(
        "/linux/timeOffsets",
        json!({"monotonic": {"secs": 7, "nanosecs": 8}, "boottime": {"secs": 900_000_000}}),
    );
    b.run("echo ran").rejected("time");
    let script = "echo $(cat /proc/self/timens_offsets); test $(cut -d. -f1 /proc/uptime) -ge 900000000";
    b.push("/linux/namespaces", json!({"type": "time"}))
        .run(script)
        .prints("monotonic 7 8 boottime 900000000 0");
    b.script("sleep 600").launch().exec("", script).ok();
}

#[apply(both)]
fn a_new_network_has_its_loopback_up(b: &Bundle) {
    b.run("ip -o link show up | cut -d' ' -f2").prints("lo:");
}

#[apply(both)]
fn sysctls_are_set_even_where_proc_is_then_read_only(b: &Bundle) {
    b.set(
        "/linux/sysctl",
        json!({"net.ipv4.ip_default_ttl": "33", "kernel.msgmax": "4444", "net/ipv4/conf/lo/forwarding": "1"}),
    );
    b.set("/linux/readonlyPaths", json!(["/proc/sys"]));
    b.run("cd /proc/sys; cat net/ipv4/ip_default_ttl kernel/msgmax net/ipv4/conf/lo/forwarding")
        .prints("33\n4444\n1");
    b.set("/linux/sysctl", json!({"net.nosuch": "1"})).run("echo ran").rejected("nosuch");
}

/// Each value is the present one, so the machine stays as it is even if the runtime does write it.
#[apply(root_only)]
fn a_sysctl_that_would_reach_the_host_is_refused(b: &Bundle) {
    b.without_namespace("network").without_namespace("ipc").run("echo ran").prints("ran");
    for (key, file) in [
        ("vm.swappiness", "vm/swappiness"),
        ("net/../vm/swappiness", "vm/swappiness"),
        ("kernel.msgmax", "kernel/msgmax"),
        ("net.ipv4.ip_default_ttl", "net/ipv4/ip_default_ttl"),
    ] {
        let present = b.host(&format!("cat /proc/sys/{file}"));
        b.set("/linux/sysctl", json!({key: present.text()}));
        b.host("unshare --net --ipc $RT run $ID").rejected(file.rsplit('/').next().unwrap());
    }
}

#[apply(root_only)]
fn a_network_device_moves_in_with_its_address(b: &Bundle) {
    let with_veth = |script: &str| {
        b.host(&format!(
            "unshare --net sh -ec 'ip link add near type veth peer name far
            ip address add 192.0.2.1/24 dev far; {script}'"
        ))
    };
    if with_veth("true").code != 0 {
        return skip("ip cannot make a veth device here");
    }
    b.set("/linux/netDevices", json!({"far": {"name": "eth7"}})).script("ip address show eth7");
    with_veth("$RT run $ID").ok().shows("192.0.2.1/24").shows(",UP");
    b.set("/linux/netDevices", json!({"far": {}})).script("ip link show far");
    with_veth("$RT run $ID").ok();
    b.set("/linux/netDevices", json!({"absent": {}}));
    with_veth("$RT run $ID").rejected("absent");
    b.set("/linux/netDevices", json!({"far": {}})).without_namespace("network");
    with_veth("$RT run $ID").rejected("namespace");
    b.is_clean();
}

#[apply(root_only)]
fn two_containers_cannot_have_their_mounts_on_one_folder_of_the_host(b: &Bundle) {
    b.without_namespace("mount").launch().set("/linux/cgroupsPath", json!(format!("/{}/other", b.id())));
    b.runtime("run other").rejected("has its mounts on");
    b.exec("", "ls /proc/1/comm").prints("/proc/1/comm");
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}
