//! `process.apparmorProfile`. A loaded profile belongs to the whole machine, so these run only in the guest.

use aio_tests::*;

const LOOK: &str = "cat /proc/self/attr/apparmor/current; cat /etc/one /etc/two 2> /dev/null || true";

/// Loads the profiles `$ID-one` and `$ID-two`, each of which denies the file of its name.
fn load_profiles(b: &Bundle) -> bool {
    if std::env::var_os("AIO_GUEST").is_none() {
        skip("it loads AppArmor profiles, so it runs in the guest");
        return false;
    }
    b.host("echo one > $IMAGE/etc/one; echo two > $IMAGE/etc/two").ok();
    b.admin(
        r#"for name in one two; do
            echo "profile $ID-$name flags=(attach_disconnected) { file, signal, deny /etc/$name r, }"
        done | apparmor_parser --add --skip-cache"#,
    );
    true
}

/// What [`LOOK`] prints under the profile that denies `denied`.
fn view(b: &Bundle, denied: &str) -> String {
    format!("{}-{denied} (enforce)\n{}", b.id(), if denied == "one" { "two" } else { "one" })
}

#[apply(both_with_admin)]
fn the_profile_confines_run_with_and_without_new_privileges(b: &Bundle) {
    if !load_profiles(b) {
        return;
    }
    b.run(LOOK).prints("unconfined\none\ntwo");
    b.set("/process/apparmorProfile", json!(format!("{}-one", b.id())));
    for no_new_privileges in [true, false] {
        b.set("/process/noNewPrivileges", json!(no_new_privileges)).run(LOOK).prints(&view(b, "one"));
    }
}

#[apply(both_with_admin)]
fn exec_has_the_containers_profile_unless_it_names_another(b: &Bundle) {
    if !load_profiles(b) {
        return;
    }
    b.set("/process/apparmorProfile", json!(format!("{}-one", b.id())));
    b.script(&format!("{LOOK}; echo started; sleep 600")).create().runtime("start $ID").ok();
    assert_eq!(b.awaits_output("started").output(), view(b, "one") + "\nstarted\n");
    b.exec("", LOOK).prints(&view(b, "one"));
    b.exec("--apparmor $ID-two", LOOK).prints(&view(b, "two"));

    let mut process =
        json!({"args": ["sh", "-c", LOOK], "env": ["PATH=/bin"], "cwd": "/", "user": {"uid": 0, "gid": 0}});
    b.write("silent.json", process.to_string());
    b.runtime("exec --process silent.json $ID").prints(&view(b, "one"));
    process["apparmorProfile"] = json!(format!("{}-two", b.id()));
    b.write("other.json", process.to_string());
    b.runtime("exec --process other.json $ID").prints(&view(b, "two"));
}
