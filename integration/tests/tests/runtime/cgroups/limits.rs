//! The limits in `linux.resources`.

use super::*;

#[apply(root_only)]
fn each_limit_reaches_its_file(b: &Bundle) {
    let resources = json!({
        "memory": {"limit": 64 * MIB, "swap": 96 * MIB},
        "cpu": {"shares": 512, "quota": 40_000, "period": 50_000, "burst": 1000, "cpus": "0", "mems": "0"},
        "pids": {"limit": 77},
    });
    b.set("/linux/resources", resources).create();
    has(b, &[(memory_file(), "67108864"), ("pids.max", "77"), ("cpuset.cpus", "0"), ("cpuset.mems", "0")]);
    if is_v2() {
        has(b, &[("memory.swap.max", "33554432")]);
        has(b, &[("cpu.weight", "59"), ("cpu.max", "40000 50000"), ("cpu.max.burst", "1000")]);
    } else {
        has(b, &[("memory.memsw.limit_in_bytes", "100663296")]);
        has(b, &[("cpu.shares", "512"), ("cpu.cfs_quota_us", "40000"), ("cpu.cfs_period_us", "50000")]);
        has(b, &[("cpu.cfs_burst_us", "1000")]);
    }
}

#[apply(root_only)]
fn the_memory_limit_kills(b: &Bundle) {
    b.set("/linux/resources/memory", json!({"limit": 16 * MIB, "swap": 16 * MIB}));
    b.run(&format!("echo up; {USE_MEMORY}")).exits(137).shows("up");
    b.is_clean();
}

#[apply(root_only)]
fn the_process_limit_refuses_a_fork(b: &Bundle) {
    b.set("/linux/resources/pids", json!({"limit": 3}));
    b.run("sleep 600 & sleep 600 & echo two; sleep 600 & echo three")
        .fails()
        .shows("two")
        .never_mentions("three");
}

#[apply(root_only)]
fn a_process_limit_of_zero_allows_only_the_first_and_a_missing_one_is_none(b: &Bundle) {
    b.set("/linux/resources/pids", json!({"limit": 0}));
    b.run("echo up; (true); echo forked").fails().shows("up").never_mentions("forked");
    b.set("/linux/resources/pids", json!({})).run("(true); echo forked").prints("forked");
}

#[apply(root_only)]
fn zeros_from_an_engine_set_nothing(b: &Bundle) {
    let resources = json!({
        "memory": {"limit": 0, "swap": 0, "disableOOMKiller": false},
        "cpu": {"shares": 0, "quota": 0, "period": 0, "cpus": ""},
        "blockIO": {"weight": 0},
        "devices": null,
    });
    b.set("/linux/resources", resources).detached("create $ID").ok().quietly();
    has(b, &[by_version(("cpu.shares", "1024"), ("cpu.weight", "100"))]);
}

#[apply(root_only)]
fn a_disk_can_be_throttled(b: &Bundle) {
    let disks = fs::read_dir("/sys/block").unwrap().flatten();
    let disk = disks.filter_map(|disk| fs::read_to_string(disk.path().join("dev")).ok()).next();
    if lacks(disk.is_some(), "a disk") {
        return;
    }
    let disk = disk.unwrap();
    let [major, minor] = [0, 1].map(|at| disk.trim().split(':').nth(at).unwrap().parse::<u32>().unwrap());
    let entry = json!([{"major": major, "minor": minor, "rate": 900 * MIB}]);
    b.set("/linux/resources/blockIO/throttleWriteBpsDevice", entry).create();
    let (file, value) = by_version(
        ("blkio.throttle.write_bps_device", "943718400"),
        ("io.max", "rbps=max wbps=943718400 riops=max wiops=max"),
    );
    has(b, &[(file, &format!("{major}:{minor} {value}"))]);
}

#[apply(root_only)]
fn huge_pages_are_limited_or_refused(b: &Bundle) {
    b.set("/linux/resources/hugepageLimits", json!([{"pageSize": "2MB", "limit": 4 * MIB}]));
    let offered = fs::read_to_string(Path::new(TOP).join("cgroup.controllers")).unwrap_or_default();
    if !by_version(hierarchy("hugetlb").exists(), offered.contains("hugetlb")) {
        b.run("echo ran").rejected("hugetlb");
        return;
    }
    let ending = by_version("limit_in_bytes", "max");
    let files = [format!("hugetlb.2MB.{ending}"), format!("hugetlb.2MB.rsvd.{ending}")];
    has(b.create(), &[(&files[0], "4194304"), (&files[1], "4194304")]);
}

#[apply(root_only)]
fn traffic_is_classed_or_refused(b: &Bundle) {
    b.set("/linux/resources/network", json!({"classID": 7, "priorities": [{"name": "lo", "priority": 5}]}));
    if is_v2() || !hierarchy("net_cls").exists() {
        b.run("echo ran").rejected("network.classID");
        return;
    }
    has(b.create(), &[("net_cls.classid", "7")]);
    b.host(&format!("cat {}/net_prio.ifpriomap", group(b, "net_prio").display())).ok().shows("lo 5");
}

#[apply(root_only)]
fn what_only_v1_has_is_set_there_and_refused_on_v2(b: &Bundle) {
    b.set("/linux/resources/memory", json!({"swappiness": 7, "disableOOMKiller": true}));
    if is_v2() {
        b.run("echo ran").rejected("memory.swappiness");
        return;
    }
    has(b.create(), &[("memory.swappiness", "7")]);
    b.host(&format!("cat {}/memory.oom_control", group(b, "memory").display())).shows("oom_kill_disable 1");
}

#[apply(root_only)]
fn a_limit_that_the_kernel_refuses_fails_the_creation_and_leaves_nothing(b: &Bundle) {
    b.set("/linux/resources/cpu/cpus", json!("99999")).run("echo ran").rejected("linux.resources.cpu.cpus");
    b.is_clean();
    assert!(b.own_cgroups().is_empty());
}

#[apply(root_only)]
fn a_kernel_memory_limit_gives_a_warning(b: &Bundle) {
    b.set("/linux/resources/memory/kernel", json!(64 * MIB));
    b.run("echo ran").prints("ran").says("warning").says("memory.kernel");
}

#[apply(root_only)]
fn what_tmpcopyup_copies_counts_towards_the_memory_limit(b: &Bundle) {
    b.host("mkdir $IMAGE/big; head -c 24M /dev/zero > $IMAGE/big/file").ok();
    b.mount("tmpfs", "tmpfs", "/big", &["tmpcopyup"]).run("echo ran").prints("ran");
    b.set("/linux/resources/memory", json!({"limit": 8 * MIB, "swap": 8 * MIB}))
        .run("echo ran")
        .rejected("memory");
    b.is_clean();
}
