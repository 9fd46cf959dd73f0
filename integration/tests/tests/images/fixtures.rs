//! Images to test with, and a real registry on loopback.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use aio_tests::{World, beside_programs, eventually, json};
use serde_json::Value;
use tempfile::TempDir;

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const REF_NAME: &str = "org.opencontainers.image.ref.name";

/// This machine's, as images spell it.
pub fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    }
}

/// A folder that `integration/setup.sh WHAT` fills.
pub fn unpacked(what: &str) -> PathBuf {
    let folder = beside_programs(what);
    assert!(folder.is_dir(), "run \"integration/setup.sh {what} {}\"", folder.display());
    folder
}

/// An OCI layout in `$SCRATCH`. Its methods return descriptors.
pub struct Layout<'a> {
    w: &'a World,
    pub path: String,
}

impl<'a> Layout<'a> {
    pub fn new(w: &'a World, name: &str) -> Self {
        let path = w.path(name);
        w.host(&format!(
            r#"mkdir -p {path}/blobs/sha256; cd {path}
            echo '{{"imageLayoutVersion": "1.0.0"}}' > oci-layout
            echo '{{"schemaVersion": 2, "manifests": []}}' > index.json"#
        ))
        .ok();
        Self { w, path }
    }

    /// One that exists already.
    pub fn at(w: &'a World, name: &str) -> Self {
        Self { w, path: w.path(name) }
    }

    /// Adds an image with this `config` section, such as `{"Cmd": ["sh"]}`. Each layer is a plain, gzip or zstd tar
    /// file, by a path that the host's shell expands.
    pub fn image(&self, tag: &str, settings: Value, layers: &[&str]) -> Value {
        self.tag(tag, self.manifest(architecture(), settings, layers))
    }

    /// Like [`image`](Self::image), and leaves the index alone.
    pub fn manifest(&self, architecture: &str, settings: Value, layers: &[&str]) -> Value {
        let (layers, diff_ids): (Vec<_>, Vec<_>) = layers.iter().map(|path| self.layer(path)).unzip();
        let rootfs = json!({"type": "layers", "diff_ids": diff_ids});
        let config =
            json!({"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs});
        let config = self.document("application/vnd.oci.image.config.v1+json", &config);
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
        let mut entry = self.document(MANIFEST, &manifest);
        entry["platform"] = json!({"os": "linux", "architecture": architecture});
        entry
    }

    pub fn index(&self, entries: &[Value]) -> Value {
        self.document(INDEX, &json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}))
    }

    pub fn tag(&self, tag: &str, mut entry: Value) -> Value {
        entry["annotations"] = json!({REF_NAME: tag});
        let path = format!("{}/index.json", self.path);
        let mut index: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        index["manifests"].as_array_mut().unwrap().push(entry.clone());
        fs::write(path, index.to_string()).unwrap();
        entry
    }

    pub fn document(&self, media_type: &str, content: &Value) -> Value {
        let script = format!("cd {}; cat > new; {STORE_NEW}", self.path);
        let (text, mut job) = (content.to_string(), self.w.start_host(&script));
        json!({"mediaType": media_type, "digest": job.send(&text).finish().text(), "size": text.len()})
    }

    /// The file of a blob.
    pub fn file(&self, blob: &Value) -> String {
        format!("{}/blobs/{}", self.path, digest(blob).replace(':', "/"))
    }

    pub fn read(&self, blob: &Value) -> Value {
        serde_json::from_slice(&fs::read(self.file(blob)).unwrap()).unwrap()
    }

    fn layer(&self, path: &str) -> (Value, String) {
        let facts = self.w.host(&format!(
            r#"cp "{path}" {0}/new; cd {0}
            case $(head -c 2 new | od -An -tx1) in
                ' 1f 8b') echo tar+gzip; plain='gzip -dc' ;;
                ' 28 b5') echo tar+zstd; plain='zstd -dc' ;;
                *) echo tar; plain=cat ;;
            esac
            stat -c %s new; $plain new | sha256sum | cut -c-64; {STORE_NEW}"#,
            self.path
        ));
        let [kind, size, diff_id, digest] = facts.text().lines().collect::<Vec<_>>()[..] else {
            panic!("{facts}")
        };
        let (media_type, size) =
            (format!("application/vnd.oci.image.layer.v1.{kind}"), size.parse::<u64>().unwrap());
        (json!({"mediaType": media_type, "digest": digest, "size": size}), format!("sha256:{diff_id}"))
    }
}

const STORE_NEW: &str = "hex=$(sha256sum new | cut -c-64); mv new blobs/sha256/$hex; echo sha256:$hex";

pub fn digest(blob: &Value) -> &str {
    blob["digest"].as_str().unwrap()
}

/// Makes `$SCRATCH/sample`, whose image `v1` has a gzip layer with `/etc/first` and 1 MiB of `/noise`, and a zstd
/// layer with `/etc/second`. Returns the manifest's descriptor too.
pub fn sample(w: &World) -> (Layout<'_>, Value) {
    w.host(
        "cd $SCRATCH; mkdir -p first/etc second/etc
        echo one > first/etc/first; head -c 1M /dev/urandom > first/noise; echo two > second/etc/second
        tar -C first -c . | gzip -1 > first.tar.gz; tar -C second -c . | zstd -q > second.tar.zst",
    )
    .ok();
    let layout = Layout::new(w, "sample");
    let image =
        layout.image("v1", json!({"Cmd": ["hello"]}), &["$SCRATCH/first.tar.gz", "$SCRATCH/second.tar.zst"]);
    (layout, image)
}

/// Gives [`sample`] the image `old` too, with the same files, for tools that know no zstd.
pub fn sample_without_zstd(w: &World) {
    let (layout, _) = sample(w);
    w.host("zstd -qd $SCRATCH/second.tar.zst").ok();
    layout.image("old", json!({"Cmd": ["hello"]}), &["$SCRATCH/first.tar.gz", "$SCRATCH/second.tar"]);
}

/// Asserts that the store has unpacked the files of [`sample`].
#[track_caller]
pub fn has_sample(w: &World) {
    w.host("cd $AIO_HOME/images/layers; cmp */noise $SCRATCH/first/noise; cat */etc/first */etc/second")
        .prints("one\ntwo");
}

/// Every file in the store but its lock.
#[track_caller]
pub fn stored_files(w: &World) -> String {
    let script =
        "mkdir -p $AIO_HOME/images; cd $AIO_HOME/images; find . -mindepth 2 -printf '%p %y\\n' | sort";
    w.host(script).text().into()
}

/// Debian's docker-registry, on a free port of 127.0.0.1. Scripts find `HOST:PORT` in `$REGISTRY`.
pub struct Registry {
    pub address: String,
    server: Child,
    folder: TempDir,
}

impl Registry {
    pub fn start(w: &World) -> Self {
        Self::configured(w, json!({}))
    }

    /// `config` has further parts of its configuration, such as `auth` and `http.tls`.
    pub fn configured(w: &World, mut config: Value) -> Self {
        let folder = tempfile::tempdir_in(w.path("")).unwrap();
        let (file, log) = (folder.path().join("config.yml"), folder.path().join("log"));
        config["version"] = json!("0.1");
        config["http"]["addr"] = json!("127.0.0.1:0");
        config["storage"]["filesystem"]["rootdirectory"] = json!(folder.path().join("data"));
        fs::write(&file, config.to_string()).unwrap();
        let output = File::create(&log).unwrap();
        let server = Command::new("setpriv")
            .args(["--pdeathsig", "KILL", "docker-registry", "serve"])
            .arg(file)
            .env_clear()
            .env("PATH", format!("{}/usr/bin:/usr/bin:/bin", unpacked("registry").display()))
            // Newer releases send traces unless they are told not to.
            .env("OTEL_TRACES_EXPORTER", "none")
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        let mut registry = Self { address: String::new(), server: server.unwrap(), folder };
        eventually("the registry listens", || {
            assert!(registry.server.try_wait().unwrap().is_none(), "the registry ended");
            let log = registry.log();
            let after = log.split_once("listening on ").and_then(|(_, after)| after.split_once(['"', ',']));
            after.map(|(address, _)| registry.address = address.into()).is_some()
        });
        w.set_env("REGISTRY", &registry.address);
        registry
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
        if thread::panicking() {
            eprintln!("the registry's log:\n{:.6000}", self.log());
        }
    }
}

/// `skopeo copy`, with no regard for the machine's policy or for TLS.
pub const COPY: &str =
    "skopeo --insecure-policy --tmpdir $SCRATCH copy -q --src-tls-verify=false --dest-tls-verify=false";
