//! Sets, and those that follow the host's package managers. `inner.test` has a private address.

use aio_tests::*;

use crate::lab::Lab;

/// The lab has no certificate for these, so they show only whether they are denied.
fn denies(lab: &Lab<'_>, set: &str, name: &str) -> bool {
    lab.inside(&format!("--allow {set}"), &format!("getent hosts {name} || true"))
        .ok()
        .stderr
        .contains("denied")
}

#[apply(both_with_admin)]
fn a_set_is_data_that_a_profile_can_add_to(w: &World) {
    let lab = Lab::new(w);
    assert!(!denies(&lab, "@github", "raw.githubusercontent.com") && denies(&lab, "@github", "pypi.org"));
    lab.write("../team.toml", "allow = '@team'\n[sets]\nteam = ['web.test:7', 'other.test']");
    let (outcome, log) = lab.logged("--profile ../team.toml", "client.py echo web.test; curl -sS other.test");
    outcome.prints("echoed\nfar");
    assert!(!log.is_empty() && log.iter().all(|line| line["rule"] == "@team"), "{log:?}");
}

#[apply(both_with_admin)]
fn pip_uses_the_hosts_index_without_its_password(w: &World) {
    let lab = Lab::new(w);
    lab.write("$SCRATCH/wheel/tiny.py", "print('tiny')");
    lab.host(
        r"cd ../wheel; mkdir -p tiny-1.dist-info ../lab/www/simple/tiny; cd tiny-1.dist-info; touch RECORD
        printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1\n' > METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > WHEEL
        cd ..; python3 -m zipfile -c ../lab/www/simple/tiny/tiny-1-py3-none-any.whl *",
    )
    .ok();
    assert!(!denies(&lab, "@pip", "files.pythonhosted.org"));
    lab.write(
        "$HOME/.config/pip/pip.conf",
        "[global]\nindex-url = https://me:s3cret@inner.test/simple\ncert = ~/ca.pem",
    );
    lab.host("(cat /etc/lab.pem; echo s3cret key) > ~/ca.pem").ok();
    ["PIP_CERT", "CURL_CA_BUNDLE", "SSL_CERT_FILE"].into_iter().for_each(|name| lab.set_env(name, ""));
    let script = "python3 -m pip install -q --disable-pip-version-check -t /tmp/t tiny; python3 /tmp/t/tiny.py; env; cat /run/*.pem";
    lab.inside("--allow @pip", script).ok().shows("tiny\n").never_mentions("s3cret").never_mentions("denied");
    assert_eq!(lab.saw("tiny-1-py3-none-any.whl None"), 1);
    assert!(denies(&lab, "@pip", "pypi.org"));
}

#[apply(both_with_admin)]
fn npm_uses_the_hosts_registries_even_on_its_loopback(w: &World) {
    w.isolate_network();
    w.lend_toolchains();
    let lab = Lab::new(w);
    for (name, file, registry) in
        [("tiny", "tiny", "http://localhost:8000"), ("@team/tiny", "team", "https://inner.test")]
    {
        let manifest =
            json!({"name": name, "version": "1.0.0", "dist": {"tarball": format!("{registry}/{file}.tgz")}});
        lab.write("../package/package.json", manifest.to_string());
        lab.write("../package/index.js", format!("console.log('{name}')"));
        lab.host(&format!("tar czf ../lab/www/{file}.tgz -C .. package")).ok();
        let listing =
            json!({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}});
        lab.write(&format!("../lab/www/{name}"), listing.to_string());
    }
    let settings = "registry=http://localhost:8000/ ; ours\n@team:registry=https://inner.test/\n//inner.test/:_authToken=s3cret";
    lab.write("$HOME/.npmrc", format!("{settings}\ncafile={}", lab.path("lab/ca.pem")));
    ["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"].into_iter().for_each(|name| lab.set_env(name, ""));
    let script = "cd /tmp; npm install --silent --no-audit tiny @team/tiny; node -r tiny -r @team/tiny -e 0";
    lab.inside("--allow @npm", script).prints("tiny\n@team/tiny");
    assert_eq!(lab.saw("s3cret"), 0);
}

#[apply(both_with_admin)]
fn cargo_uses_the_hosts_replacement_of_its_registry(w: &World) {
    w.isolate_network();
    w.lend_toolchains();
    let lab = Lab::new(w);
    lab.write("../tiny-1.0.0/Cargo.toml", "[package]\nname = 'tiny'\nversion = '1.0.0'");
    lab.write("../tiny-1.0.0/src/lib.rs", "");
    let pack = "mkdir -p ../lab/www/tiny/1.0.0; tar cz -C .. tiny-1.0.0 | tee ../lab/www/tiny/1.0.0/download | sha256sum";
    let sum = lab.host(pack).text()[..64].to_owned();
    let version = json!({"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum});
    lab.write("../lab/www/ti/ny/tiny", version.to_string());
    lab.write("../lab/www/config.json", r#"{"dl": "http://inner.test"}"#);
    let settings = "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+http://me:s3cret@inner.test/'";
    lab.write("$HOME/.cargo/config.toml", settings);
    lab.write("Cargo.toml", "[package]\nname = 'app'\nversion = '1.0.0'\n[dependencies]\ntiny = '1'");
    lab.write("src/lib.rs", "");
    let outcome = lab.inside("--allow @cargo", "cargo fetch; cat /.cargo/* ~/.cargo/config.toml");
    outcome.ok().says("Downloaded tiny").never_mentions("s3cret");
    assert!(denies(&lab, "@cargo", "index.crates.io"));
}

#[apply(both_with_admin)]
fn apt_uses_the_hosts_mirrors_in_an_image_too(w: &World) {
    if w.host("command -v apt-get").code != 0 {
        return skip("this machine has no apt");
    }
    let lab = Lab::new(w);
    let packages = "Package: tiny\nVersion: 1\nArchitecture: all\nFilename: tiny.deb\nSize: 1\n";
    lab.write("../lab/www/flat/Packages", packages);
    lab.admin("echo 'deb [trusted=yes] http://inner.test/flat ./' > /etc/apt/sources.list");
    let script =
        "mkdir -p /tmp/lists/partial; set -- -o Dir::State=/tmp -o Dir::Cache=/tmp -o APT::Sandbox::User=root
        apt-get -qq $@ update; apt-cache $@ pkgnames";
    lab.inside("--allow @apt", script).prints("tiny").never_mentions("denied");

    let release = "ID=debian\nVERSION_CODENAME=one\n";
    let sources = "deb http://me:s3cret@inner.test/d one main\ndeb http://other.test/s one-security main";
    lab.admin(&format!(
        "cd /etc; rm os-release; echo '{release}' > os-release; echo '{sources}' > apt/sources.list"
    ));
    lab.busybox_image();
    lab.write("$IMAGE/etc/os-release", release.replace("one", "two"));
    let own = "URIs: http://deb.debian.org/debian\n\nURIs: http://deb.debian.org/debian-security\n\nURIs: http://x.test/";
    lab.write("$IMAGE/etc/apt/sources.list.d/debian.sources", own);
    let expected = "URIs: http://inner.test/d\n\nURIs: http://other.test/s\n\nURIs: http://x.test/";
    let script = "cat /etc/apt/sources.list.d/*; wget -q -O /dev/null other.test && ! wget -q x.test";
    lab.inside("--allow @apt --image $IMAGE", script).prints(expected).says("denied x.test");
}

#[apply(both_with_admin)]
fn the_projects_own_client_settings_allow_nothing(w: &World) {
    let lab = Lab::new(w);
    lab.write("pip.conf", "[global]\nindex-url = http://other.test/\n");
    lab.write(".npmrc", "registry=http://other.test/\n");
    lab.write(".cargo/config.toml", "[registries.r]\nindex = 'sparse+http://other.test/'");
    lab.host("cp -r . ../outside/copy").ok();
    for (set, variable, file) in [
        ("pip", "PIP_CONFIG_FILE", "pip.conf"),
        ("npm", "NPM_CONFIG_USERCONFIG", ".npmrc"),
        ("cargo", "CARGO_HOME", ".cargo"),
    ] {
        let with = |folder| {
            lab.host(&format!("{variable}={folder}/{file} aio-run --allow @{set} -- curl -sS other.test"))
        };
        with("$PROJECT").fails().says("denied other.test");
        with("$OUTSIDE/copy").prints("far");
    }
}
