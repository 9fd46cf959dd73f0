//! The `host` source, with programs that no package manager knows.

use aio_tests::{World, apply, both};

use super::BARE;

/// A program that prints the file that was compiled into it.
const READER: &str = r#"#include <stdio.h>
    int main(void) { FILE *file = fopen(DATA, "r"); for (int c; file && (c = getc(file)) != EOF;) putchar(c); }"#;

#[apply(both)]
fn a_program_brings_its_public_data_and_shims_are_passed_over(w: &World) {
    w.busybox_image();
    w.write("$SCRATCH/reader.c", READER);
    w.host(
        r#"top=$SCRATCH/versions/v1.2.3; mkdir -p $top/{bin,share/{reader,other}} $SCRATCH/shims; cd $top
        cc $SCRATCH/reader.c -DDATA="\"$top/share/reader/data\"" -o bin/reader
        echo found > share/reader/data; touch share/other/data share/reader/{.hidden,private}; chmod 600 share/reader/private
        ln -s $OUTSIDE/canary share/reader/link
        printf '#!/bin/sh\necho shim\n' | install /dev/stdin $SCRATCH/shims/reader"#,
    )
    .ok();
    w.host("PATH=$SCRATCH/shims:$PATH aio-pkg build --from host reader")
        .fails()
        .says("version manager's shim");
    w.host("PATH=$SCRATCH/shims:$SCRATCH/versions/v1.2.3/bin:$PATH aio-pkg build reader")
        .ok()
        .shows("1.2.3 from host");
    w.inside(
        &format!("{BARE} --with reader"),
        "reader; cd /usr/local/aio-pkgs/reader/share; find . ! -type d ! -name copyright",
    )
    .prints("found\n./reader/data");
}

#[apply(both)]
fn a_script_brings_its_interpreter_and_nothing_of_the_home(w: &World) {
    w.busybox_image();
    w.write("$HOME/.local/share/greet/token", "canary");
    w.write("$HOME/.local/bin/greet", "#!/usr/bin/env bash\nwords=(hello there); echo ${words[1]}\n");
    w.host("chmod +x ~/.local/bin/greet; aio-pkg build --from host greet").ok();
    w.inside(
        &format!("{BARE} --with greet"),
        "greet; ls /usr/local/bin | grep -v aio-pkg; find /usr/local/aio-pkgs/greet/ -name token",
    )
    .prints("there\ngreet");
}
