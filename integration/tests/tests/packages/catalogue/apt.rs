//! The `apt` source, against a repository of the test's own.

use aio_tests::{World, apply, both, user_only};

use super::BARE;

/// `deb NAME VERSION [FIELD]...` packs `$SCRATCH/debs/NAME` into the repository.
const SET_UP: &str = r#"
    cd $SCRATCH; mkdir -p apt/{none,lists} repository debs
    echo "deb [trusted=yes] copy:$SCRATCH/repository ./" > apt/sources.list
    cat > apt/apt.conf << END
Dir::Etc "$SCRATCH/apt";
Dir::State::lists "$SCRATCH/apt/lists";
APT::Update::Post-Invoke { "touch $OUTSIDE/hook"; };
END
    install /dev/stdin bin/deb << 'END'
#!/bin/bash -e
name=$1 version=$2 file=$1_${2#*:}.deb; shift 2
cd $SCRATCH/repository; mkdir -p ../debs/$name/DEBIAN
printf '%s\n' "Package: $name" "Version: $version" "Architecture: all" "Maintainer: Tess" "$@" \
    "Description: a test's $name" > ../debs/$name/DEBIAN/control
dpkg-deb -Znone --root-owner-group -b ../debs/$name $file > /dev/null
[ -z "$TAMPER" ] || eval "$TAMPER"
{ cat ../debs/$name/DEBIAN/control
  printf '%s\n' "Filename: ./$file" "Size: $(stat -c %s $file)" "SHA256: $(sha256sum < $file | cut -c-64)" ""
} >> Packages
END"#;

fn repository(w: &World) {
    w.set_env("APT_CONFIG", &w.path("apt/apt.conf"));
    w.host(SET_UP).ok();
    w.busybox_image();
}

/// Makes the program of a package, which runs `script`.
fn program(w: &World, name: &str, script: &str) {
    w.write(&format!("$SCRATCH/debs/{name}/usr/bin/{name}"), format!("#!/bin/sh\n{script}\n"));
    w.host(&format!("chmod +x $SCRATCH/debs/{name}/usr/bin/{name}")).ok();
}

#[apply(both)]
fn a_version_is_chosen_with_its_split_packages_and_nothing_runs(w: &World) {
    repository(w);
    program(w, "tool", "cat /usr/share/tool/data");
    w.host(
        r#"cd $SCRATCH/debs; mkdir -p tool/DEBIAN tool-data/usr/share/tool
        printf '#!/bin/sh\ntouch %s/script\n' $OUTSIDE | install /dev/stdin tool/DEBIAN/postinst
        for version in 1:1.9-1 1:1.10-1; do
            echo data of $version > tool-data/usr/share/tool/data
            deb tool-data $version "Source: tool"; deb tool $version "Depends: tool-data (= $version)"
        done
        echo "deb [trusted=yes] copy:$SCRATCH/gone ./" >> ../apt/sources.list"#,
    )
    .ok();
    w.keeps("$OUTSIDE", || {
        w.host("aio-pkg build --from apt tool tool=1.9").ok();
    });
    w.inside(&format!("{BARE} --with tool"), "tool").prints("data of 1:1.10-1");
    w.inside(&format!("{BARE} --with tool=1.9"), "tool").prints("data of 1:1.9-1");
    w.host("aio-pkg build --from apt tool=1.1").fails().says("it has only 1.10-1, 1.9-1");
    w.host("aio-pkg build --from apt too.").fails().says("apt: no such package");
}

#[apply(both)]
fn a_package_cannot_reach_the_hosts_files(w: &World) {
    repository(w);
    w.host(
        r#"cd $SCRATCH/debs; mkdir -p links/usr/{bin,share} under/usr/share/folder thief/usr/bin
        ln -s $OUTSIDE/canary links/usr/share/absolute; ln -s $OUTSIDE links/usr/share/folder
        echo x > under/usr/share/folder/planted
        deb under 1; deb links 1 "Depends: under"
        cc -shared -xc /dev/null -o $OUTSIDE/libsecret.so
        echo 'int main() {}' | cc -xc - -o thief/usr/bin/thief -L$OUTSIDE -Wl,--no-as-needed,-rpath,$OUTSIDE -lsecret
        deb thief 1
        mkdir climber; TAMPER='tar -P --transform "s,.*,../../canary," -cf data.tar Packages; ar r $file data.tar' deb climber 1"#,
    )
    .ok();
    w.keeps("$OUTSIDE", || {
        w.host("aio-pkg build --from apt links").ok();
        w.host("aio-pkg build --from apt thief").fails().says("is missing from its dependencies");
        w.host("aio-pkg build --from apt climber").fails().says("cannot unpack climber");
    });
    w.inside(&format!("{BARE} --with links"), "cd /usr/local/aio-pkgs/links/share; find . ! -type d")
        .prints("./folder/planted");
}

#[apply(user_only)]
fn unsigned_lists_and_altered_archives_are_refused(w: &World) {
    repository(w);
    program(w, "tool", "echo genuine");
    w.host("deb tool 1; AIO_HOME=$SCRATCH/control aio-pkg build --from apt tool").ok();
    w.host("sed -i s/genuine/altered/ $SCRATCH/repository/*.deb; aio-pkg build --from apt tool")
        .fails()
        .says("Hash Sum mismatch");
    w.host(r"sed -i 's/\[trusted=yes\]//' $SCRATCH/apt/sources.list; AIO_HOME=$SCRATCH/new aio-pkg build --from apt tool")
        .fails()
        .says("does not have a Release file");
}

#[apply(user_only)]
fn an_unknown_name_gets_each_sources_answer(w: &World) {
    repository(w);
    program(w, "tool", "");
    let tools =
        "for tool in apt-get apt-cache apt-config dpkg dpkg-deb; do ln -s $(command -v $tool) ../bin; done";
    w.host(&format!("deb tool 1; {tools}; PATH=$SCRATCH/bin aio-pkg build absent"))
        .fails()
        .says("host: no such program on PATH; apt: no such package; conda: micromamba is not installed");
    w.host("PATH=$SCRATCH/bin aio-pkg build tool").ok().shows("from apt");
    w.host("rm ../bin/apt-get; PATH=$SCRATCH/bin aio-pkg build --from apt tool")
        .fails()
        .says("apt-get is not installed");
}
