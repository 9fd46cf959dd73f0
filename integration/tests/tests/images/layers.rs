//! What a sandbox sees of stacked layers is what umoci unpacks.

use std::collections::HashMap;

use aio_tests::*;

use crate::fixtures::Layout;

/// Sorted, and with each inode as the first path that has it.
fn describe(w: &World, image: &str) -> Vec<String> {
    let flags =
        format!("--profile build --workspace none --image {image} -v ~/.local/bin/describe:/describe");
    let mut lines: Vec<_> = w
        .host(&format!("aio-run {flags} -- /describe /t"))
        .text()
        .lines()
        .map(with_sorted_attributes)
        .collect();
    lines.sort();
    let mut first = HashMap::new();
    let rename = |line: &String| match line.rsplit_once(" #") {
        Some((rest, inode)) => {
            format!("{rest} #{}", first.entry(inode.to_owned()).or_insert_with(|| rest.to_owned()))
        }
        None => line.clone(),
    };
    lines.iter().map(rename).collect()
}

fn with_sorted_attributes(line: &str) -> String {
    let (mut attributes, others): (Vec<_>, Vec<_>) =
        line.split(' ').partition(|word| word.starts_with("user."));
    attributes.sort_unstable();
    [&others[..3], &attributes, &others[3..]].concat().join(" ")
}

/// Returns what both show, or `None` if umoci refuses the layers.
#[track_caller]
fn compare(w: &World, name: &str, layers: &str) -> Option<Vec<String>> {
    w.write("$SCRATCH/layers.py", include_str!("layers.py"));
    w.start_host("cd $SCRATCH; python3 layers.py").send(layers).finish().ok();
    let files: Vec<_> = (0..layers.split("\n-\n").count()).map(|at| format!("$SCRATCH/{at}.tar")).collect();
    Layout::new(w, name).image("v1", json!({}), &files.iter().map(String::as_str).collect::<Vec<_>>());
    let rootless = if w.is_root() { "" } else { "--rootless" };
    if w.host(&format!("cd $SCRATCH; umoci raw unpack {rootless} --image {name}:v1 {name}-flat")).code != 0 {
        return None;
    }
    let imported = w.host(&format!("aio-image import $SCRATCH/{name} {name}"));
    imported.check(imported.code == 0, format_args!("umoci's success with\n{layers}"));
    let (stacked, flat) = (describe(w, name), describe(w, &format!("$SCRATCH/{name}-flat")));
    let only = |one: &[String], other: &[String]| {
        one.iter().filter(|line| !other.contains(line)).cloned().collect::<Vec<_>>()
    };
    assert!(
        stacked == flat,
        "{layers}\nstacked: {:#?}\nflat: {:#?}",
        only(&stacked, &flat),
        only(&flat, &stacked)
    );
    Some(stacked)
}

#[apply(both)]
fn whiteouts_opaque_folders_links_and_metadata_come_out_as_umoci_unpacks_them(w: &World) {
    w.probe("describe");
    let long = ["t", &"d".repeat(255), &"f".repeat(255)].join("/");
    let layers = format!(
        "dir t
        dir t/sticky 1777 5
        dir t/closed 555
        file t/closed/secret 0
        file t/setuid 4755 1000
        dir t/usr/lib
        link t/lib 777 0 usr/lib
        link t/absolute 777 0 /t/usr
        file t/gone/a/b
        file t/opaque/old
        file t/opaque/sub/old
        file t/reborn/old
        file t/becomes-file/old
        file t/becomes-folder
        file t/shared 640 7
        fifo t/fifo 600
        file {long}\n-
        file t/sticky/implied-parent
        file t/closed/more
        file t/lib/through-a-link
        file t/absolute/lib/through-another
        file t/.wh.gone
        file t/.wh.never-there
        file t/new/.wh.never-there
        file t/opaque/sub/new
        file t/opaque/.wh..wh..opq
        file t/.wh.reborn
        file t/reborn/new
        file t/becomes-file
        dir t/becomes-folder 700
        hard t/across-layers 640 7 t/shared
        file t/twice 600
        file t/twice 644
        hard t/same-layer 644 0 t/twice\n-
        file t/lib/.wh.through-a-link
        dir t/gone
        file /t/absolute-name"
    );
    let seen = compare(w, "tricky", &layers).expect("umoci unpacks it").join("\n");
    assert!(
        seen.contains("/t/sticky 41777")
            && seen.contains("/t/usr/lib/through-another")
            && !seen.contains("/old")
    );
}

#[apply(both)]
fn an_opaque_top_hides_every_lower_layer(w: &World) {
    w.probe("describe");
    let seen = compare(w, "top", "file t/old\nfile other\n-\nfile .wh..wh..opq\nfile t/new")
        .expect("umoci unpacks it");
    assert_eq!(seen.len(), 2);
    w.host("aio-run --image top -v ~/.local/bin/describe:/describe -- /describe /other").exits(1);
}

#[apply(both)]
fn random_stacks_come_out_as_umoci_unpacks_them(w: &World) {
    w.probe("describe");
    let (mut random, mut compared) = (seeded(), 0);
    for round in 0..rounds(10) {
        let mut layers = vec![String::from("dir t\nfile t/f\nlink t/l 777 0 a\ndir t/a")];
        for _ in 0..3 {
            // As in real layers, whiteouts come first, and the outer ones before the inner.
            let mut lines: Vec<_> = (0..6).map(|_| random_entry(&mut random)).collect();
            lines.sort_by_key(
                |line| if line.contains(".wh.") { line.matches('/').count() } else { usize::MAX },
            );
            layers.push(lines.join("\n"));
        }
        compared += usize::from(compare(w, &format!("random{round}"), &layers.join("\n-\n")).is_some());
    }
    assert!(compared * 2 >= rounds(10), "umoci refused most stacks");
}

fn random_entry(random: &mut fastrand::Rng) -> String {
    let folder = random.choice(["t", "t", "t/a", "t/b", "t/a/b", "t/b/a", "t/l", "t/l/b"]).unwrap();
    let (name, leaf) = (random.choice(["a", "b"]).unwrap(), random.choice(["x", "y", "z"]).unwrap());
    let (mode, owner) = (random.choice(["755", "700", "750", "1777"]).unwrap(), random.u8(..3));
    match random.u8(..10) {
        0 => format!("file {folder}/.wh.{}", random.choice([name, leaf, "b"]).unwrap()),
        1 if folder != "t" => format!("file {folder}/.wh..wh..opq"),
        2..=4 => format!("dir {folder}/{} {mode} {owner}", random.choice([name, name, leaf]).unwrap()),
        5 => format!("link {folder}/{leaf} 777 {owner} ../{name}"),
        6 => format!("hard {folder}/{leaf} 755 0 t/f"),
        _ => format!("file {folder}/{leaf} {mode} {owner}"),
    }
}

#[apply(both)]
fn a_layer_is_unpacked_once_whatever_lies_beneath_and_however_it_is_compressed(w: &World) {
    w.host("cd $SCRATCH; for name in one two top; do mkdir $name; echo $name > $name/$name; tar -C $name -cf $name.tar .; done; gzip -k top.tar").ok();
    let layout = Layout::new(w, "layout");
    layout.image("a", json!({}), &["$SCRATCH/one.tar", "$SCRATCH/top.tar"]);
    layout.image("b", json!({}), &["$SCRATCH/two.tar", "$SCRATCH/top.tar.gz"]);
    w.host("for name in a b; do aio-image import $SCRATCH/layout $name >&2; done; cat $AIO_HOME/images/layers/*/* | sort")
        .prints("one\ntop\ntwo");
}

#[apply(both)]
fn an_image_cannot_get_anothers_layer_by_naming_its_digest(w: &World) {
    w.host("cd $SCRATCH; for name in secret thief; do echo $name > $name; tar -cf $name.tar $name; done")
        .ok();
    let layout = Layout::new(w, "layout");
    let [secret, thief] =
        ["secret", "thief"].map(|name| layout.image(name, json!({}), &[&format!("$SCRATCH/{name}.tar")]));
    let mut forged = layout.read(&thief);
    forged["config"] = layout.read(&secret)["config"].clone();
    layout.tag("forged", layout.document(crate::fixtures::MANIFEST, &forged));
    for known in ["secret", "thief"] {
        w.host(&format!("aio-image import $SCRATCH/layout {known}")).ok();
        w.host("aio-image import $SCRATCH/layout forged").fails().says("wrong digest");
    }
}

#[apply(user_only)]
fn the_layers_of_an_image_share_one_limit(w: &World) {
    w.host("cd $SCRATCH; mkdir d; truncate -s 800M d/zeros; tar -c d/zeros | zstd -q > zeros.tar.zst").ok();
    let layout = Layout::new(w, "layout");
    let mut manifest = layout.read(&layout.image("one", json!({}), &["$SCRATCH/zeros.tar.zst"]));
    let mut config = layout.read(&manifest["config"]);
    for list in [&mut manifest["layers"], &mut config["rootfs"]["diff_ids"]] {
        *list = json!([list[0], list[0], list[0]]);
    }
    manifest["config"] = layout.document("application/vnd.oci.image.config.v1+json", &config);
    layout.tag("three", layout.document(crate::fixtures::MANIFEST, &manifest));
    w.host("aio-image import $SCRATCH/layout three").fails().says("more than its limit");
    w.host("aio-image import $SCRATCH/layout one").ok();
}

#[apply(user_only)]
fn a_stopped_command_does_not_keep_another_from_its_layers(w: &World) {
    w.host("cd $SCRATCH; echo x > file; tar -cf layer.tar file").ok();
    Layout::new(w, "layout").image("v1", json!({}), &["$SCRATCH/layer.tar"]);
    let claim =
        r#"printf ' sha256:%s' $(sha256sum < $SCRATCH/layer.tar | cut -c-64) | sha256sum | cut -c-64"#;
    w.host(&format!(
        "install -d -m 700 $AIO_HOME/images/claims; claim=$AIO_HOME/images/claims/$({claim})
        flock -o $claim strace -qfo $SCRATCH/trace -e flock aio-image import $SCRATCH/layout v1
        grep -q EAGAIN $SCRATCH/trace"
    ))
    .ok();
}
