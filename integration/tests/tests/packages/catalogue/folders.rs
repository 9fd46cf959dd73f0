//! The `dir` source and its description.

use aio_tests::{World, apply, both, user_only};

use super::BARE;

#[apply(both)]
fn programs_find_their_libraries_and_plug_ins(w: &World) {
    w.busybox_image();
    w.host(
        r#"mkdir -p $SCRATCH/{built,app/{bin,lib64/plugins}}; cd $SCRATCH/app; ln -s lib64 lib
        shared() { cc -shared -fPIC -xc - -o "$@"; }
        echo 'int deep(void) { return 40; }' | shared ../built/libdeep.so
        echo 'int extra(void) { return 2; }' | shared lib64/plugins/extra.so
        echo '#include <dlfcn.h>
            int deep(void);
            int sum(void) { return deep() + ((int (*)(void))dlsym(dlopen("extra.so", RTLD_NOW), "extra"))(); }' |
            shared lib64/libsum.so -L../built -ldeep -Wl,-rpath,'$ORIGIN/plugins':$SCRATCH/built
        echo '#include <pthread.h>
            #include <stdio.h>
            int sum(void);
            void *leave(void *x) { pthread_exit(x); }
            int main(void) { pthread_t t; pthread_create(&t, 0, leave, 0); pthread_join(t, 0); printf("%d\n", sum()); }' |
            cc -xc - -no-pie -o bin/app -Llib64 -lsum -Wl,-rpath,'$ORIGIN/../lib'
        ln -s $PWD/bin/app bin/absolute
        printf '#!/bin/sh\necho script\n' | install /dev/stdin bin/script
        aio-pkg build ./; rm ../built/libdeep.so"#,
    )
    .ok()
    .shows("app 0 from dir");
    w.inside(&format!("{BARE} --with app"), "app; absolute; script; head -1 /usr/local/bin/script")
        .prints("42\n42\nscript\n#!/bin/sh");
    w.host("aio-pkg build ../app").fails().says("needs libdeep.so, which is missing from the folder");
}

#[apply(user_only)]
fn a_description_names_the_package_and_its_programs(w: &World) {
    w.busybox_image();
    w.host(r"printf '#!/bin/sh\necho hi\n' | install -D /dev/stdin ../app/tools/run.sh").ok();
    let description = "\u{feff}name = 'greeter' \r\nversion = '1.2'\r\nlicense = 'MIT'\r\n[programs]\r\nhi = './tools/run.sh'\r\n";
    w.write("../app/aio-pkg.toml", description);
    w.host("aio-pkg build ../app; aio-pkg info greeter").ok().shows("greeter 1.2").shows("MIT");
    w.inside(&format!("{BARE} --with greeter"), "hi").prints("hi");
}

#[apply(user_only)]
fn a_bad_folder_is_refused_by_its_cause(w: &World) {
    for (change, cause) in [
        (r#"printf '\nnmae = "x"' > aio-pkg.toml"#, "line 2: unknown field `nmae`"),
        (r#"echo 'name = "../x"' > aio-pkg.toml"#, "is not a valid name"),
        (r#"echo 'version = "1 2"' > aio-pkg.toml"#, "is not a valid version"),
        (r#"echo 'programs = ["../x"]' > aio-pkg.toml"#, "outside the folder"),
        (r#"echo 'programs = ["bin/gone"]' > aio-pkg.toml"#, "has no file bin/gone"),
        (r#"echo 'programs = ["bin/true"]' > aio-pkg.toml; chmod -x bin/true"#, "chmod +x"),
        ("install -m 600 /dev/null .env", ".env is private"),
        ("mkfifo aio-pkg.toml", "not a regular file"),
        ("mkfifo bin/pipe", "bin/pipe is not a file"),
        ("touch aio-pkg.json", "is reserved"),
        (r"touch $'\xff'", "is not UTF-8"),
        ("ln -s ../../outside bin/up", "leads out of the folder"),
        ("truncate -s 200 bin/true", "damaged"),
        (r"printf '\1' | dd of=bin/true bs=1 seek=4 conv=notrunc status=none", "not a 64-bit program"),
        ("rm bin/true", "it has no files"),
    ] {
        let script =
            format!("cd $(mktemp -dp $SCRATCH); install -D /bin/true app/bin/true; cd app; {change}");
        w.host(&format!("{script}; aio-pkg build .")).refused(1, cause);
    }
}

#[apply(user_only)]
fn a_program_cannot_name_a_private_file_as_its_library(w: &World) {
    w.host(
        "mkdir -p $SCRATCH/{private,app/bin}; cd $SCRATCH; echo 'int secret;' | cc -shared -fPIC -xc - -o private/libsecret.so
        echo 'int main(void) {}' | cc -xc - -o app/bin/app -Wl,--no-as-needed -Lprivate -lsecret -Wl,-rpath,$PWD/private",
    )
    .ok();
    w.host("aio-pkg build ../app").ok();
    w.host("chmod 700 ../private; aio-pkg build ../app").fails().says("libsecret.so");
}

#[apply(user_only)]
fn a_module_that_was_compiled_from_an_older_source_is_left_out(w: &World) {
    w.host(
        "mkdir ../app; cd ../app; echo 'V = 1' | tee edited.py > same.py; touch -d 2020-01-01 *.py
        python3 -m compileall -q .; echo 'V = 2' > edited.py; aio-pkg build .",
    )
    .ok();
    w.inside("--with app", "ls /usr/local/aio-pkgs/app/__pycache__ | cut -d. -f1").prints("same");
}
