//! Under a container's AppArmor profile. A loaded profile belongs to the whole machine, so this runs only in the guest.

use aio_tests::*;

#[apply(user_with_admin)]
fn the_shipped_profile_allows_a_sandbox_and_one_without_mounts_is_named(w: &World) {
    if std::env::var_os("AIO_GUEST").is_none() {
        return skip("it loads AppArmor profiles, so it runs in the guest");
    }
    let load = |profile: &str| {
        w.start_admin("apparmor_parser --replace --skip-cache").send(profile).finish().ok();
    };
    load(include_str!("../../../docker/apparmor"));
    load("profile no-mounts flags=(attach_disconnected) { file, network, capability, signal, deny mount, }");
    let under = |profile: &str, script: &str| {
        w.host(&format!("aa-exec -p {profile} setpriv --no-new-privs sh -ec '{script}'"))
    };
    under(
        "aio-container",
        "aio-run start box --net restricted; aio-run exec box -- cp /proc/self/attr/apparmor/current label
        test ! -e label; aio-run apply box; aio-run stop box",
    )
    .ok();
    w.host("cat label").prints("aio-container (enforce)");
    under("no-mounts", "aio-run -- echo ran")
        .refused(125, "profile no-mounts")
        .says("apparmor=aio-container");
}
