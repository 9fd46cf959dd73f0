//! The five operations, each in two forms, and what must hold after an attempt at one.

use aio_tests::{Outcome, World, json, seeded};
use fastrand::Rng;

use super::Operation;
use super::fault::Kind;
use super::model::{Edit, Files, LOOK};
use crate::images::Layout;
use crate::packages::tools;

const STATE: &[&str] = &["AIO_HOME"];

fn on_host(w: &World, folder: &str) -> Files {
    Files::seen(w.host(&format!("cd {folder}; {LOOK}")).text())
}

fn inside(w: &World, flags: &str, folder: &str) -> Files {
    Files::seen(w.inside(flags, &format!("cd {folder}; {LOOK}")).text())
}

/// Where the project is edited: in plain runs, or in the named sandbox `box`. The host has files too.
struct Workspace {
    is_named: bool,
    host: Files,
    pending: Files,
}

impl Workspace {
    fn begin(w: &World, is_named: bool) -> Self {
        let edits = Edit::several(&mut seeded());
        w.host(&Edit::script(&edits)).ok();
        // The project's files must be older than the tick of the clock in which a sandbox starts.
        w.host("touch ../tick; until touch ../now; test ../now -nt ../tick; do :; done; rm ../tick ../now")
            .ok();
        if is_named {
            w.host("aio-run start box").ok();
        }
        let host = Files::default().after(&edits);
        Self { is_named, pending: host.clone(), host }
    }

    fn flags(&self) -> &'static str {
        if self.is_named { "exec box" } else { "" }
    }

    fn kills_behind(&self) -> &'static [Kind] {
        if self.is_named { &[Kind::KillSupervisor] } else { &[] }
    }

    fn edit(&mut self, w: &World, rng: &mut Rng) {
        let edits = Edit::several(rng);
        w.inside(self.flags(), &Edit::script(&edits)).ok();
        self.pending = self.pending.after(&edits);
    }

    fn end(&self, w: &World) {
        let remove = if self.is_named { "remove --force box" } else { "discard" };
        w.host(&format!("aio-run {remove}; rm -rf data")).ok();
    }
}

pub struct Run {
    workspace: Workspace,
    limit: &'static str,
    edits: Vec<Edit>,
}

impl Run {
    pub fn begin(w: &World, is_named: bool) -> Self {
        let limit = if is_named || w.cgroup_obstacle().is_some() { "" } else { "--memory 64M" };
        Self { workspace: Workspace::begin(w, is_named), limit, edits: Vec::new() }
    }
}

impl Operation for Run {
    fn disks(&self) -> &'static [&'static str] {
        &["AIO_HOME", "AIO_HOME", "AIO_HOME", "PROJECT"]
    }

    fn kills_behind(&self) -> &'static [Kind] {
        self.workspace.kills_behind()
    }

    fn prepare(&mut self, _: &World, rng: &mut Rng) {
        self.edits = Edit::several(rng);
    }

    fn command(&mut self) -> String {
        format!("aio-run {} {} -- sh -ec '{}'", self.workspace.flags(), self.limit, Edit::script(&self.edits))
    }

    fn check(&mut self, w: &World, attempt: &Outcome) {
        let saved = attempt.stdout.matches("saved").count();
        attempt.check(attempt.code != 0 || saved == self.edits.len(), "every edit");
        let expected = self.workspace.pending.after(&self.edits[..saved]);
        let seen = inside(w, self.workspace.flags(), ".");
        // The workload itself was cut short in these.
        let is_unsaved = |path: &&String| self.edits[saved..].iter().any(|edit| edit.path == **path);
        let is_right = seen.differences(&expected).iter().all(is_unsaved);
        attempt.check(is_right, format_args!("{expected:#?}, and saw {seen:#?}"));
        assert_eq!(on_host(w, "."), self.workspace.host);
        self.workspace.pending = expected;
    }

    fn end(&self, w: &World) {
        w.host("aio-run apply").ok();
        assert_eq!(on_host(w, "."), self.workspace.pending);
        self.workspace.end(w);
    }
}

pub struct Apply(Workspace);

impl Apply {
    pub fn begin(w: &World, is_named: bool) -> Self {
        Self(Workspace::begin(w, is_named))
    }
}

impl Operation for Apply {
    fn disks(&self) -> &'static [&'static str] {
        &["AIO_HOME", "PROJECT"]
    }

    fn kills_behind(&self) -> &'static [Kind] {
        self.0.kills_behind()
    }

    fn prepare(&mut self, w: &World, rng: &mut Rng) {
        self.0.edit(w, rng);
    }

    fn command(&mut self) -> String {
        // Without the name, a retry would pass over a sandbox that has no changes left.
        format!("aio-run apply {}", if self.0.is_named { "box" } else { "" })
    }

    fn check(&mut self, w: &World, attempt: &Outcome) {
        let Workspace { host, pending, .. } = &self.0;
        let read = |output: Outcome| {
            let lines =
                output.text().lines().filter(|line| attempt.code == 0 || !line.contains(".aio-apply-"));
            Files::seen(&Vec::from_iter(lines).join("\n"))
        };
        let seen = read(w.host(LOOK));
        let is_whole = seen.differences(host).is_disjoint(&seen.differences(pending));
        attempt.check(is_whole, format_args!("each file from {host:#?} or {pending:#?}, and saw {seen:#?}"));
        assert_eq!(read(w.inside(self.0.flags(), LOOK)), *pending, "in the sandbox, after {attempt}");
        if attempt.code == 0 {
            assert_eq!(seen, *pending);
            w.host("aio-run diff --all").prints("");
            self.0.host = seen;
        }
    }

    fn end(&self, w: &World) {
        self.0.end(w);
    }
}

/// Of a sandbox whose home and project get the same edits.
pub struct Snapshot {
    workspace: Workspace,
    home: Files,
    is_stopped: bool,
    attempts: usize,
    /// The last that was acknowledged, with its project and home.
    kept: Option<(usize, [Files; 2])>,
}

impl Snapshot {
    pub fn begin(w: &World, is_stopped: bool) -> Self {
        Self {
            workspace: Workspace::begin(w, true),
            home: Files::default(),
            is_stopped,
            attempts: 0,
            kept: None,
        }
    }

    fn read(w: &World, name: &str) -> [Files; 2] {
        [".", "~"].map(|folder| inside(w, &format!("exec {name}"), folder))
    }

    fn read_tag(w: &World, tag: usize) -> [Files; 2] {
        w.host(&format!("aio-run fork box@{tag} probe")).ok();
        let files = Self::read(w, "probe");
        w.host("aio-run remove --force probe").ok();
        files
    }
}

impl Operation for Snapshot {
    fn disks(&self) -> &'static [&'static str] {
        STATE
    }

    fn kills_behind(&self) -> &'static [Kind] {
        if self.is_stopped { &[] } else { self.workspace.kills_behind() }
    }

    fn prepare(&mut self, w: &World, rng: &mut Rng) {
        self.workspace.edit(w, rng);
        let edits = Edit::several(rng);
        w.exec("box", &format!("cd; {}", Edit::script(&edits))).ok();
        self.home = self.home.after(&edits);
        if self.is_stopped {
            w.host("aio-run stop box").ok();
        }
    }

    fn command(&mut self) -> String {
        self.attempts += 1;
        format!("aio-run snapshot box {}", self.attempts)
    }

    fn check(&mut self, w: &World, attempt: &Outcome) {
        let present = [self.workspace.pending.clone(), self.home.clone()];
        let listing = w.host("aio-run snapshot box --json").ok().json();
        let has =
            |tag: usize| listing.as_array().unwrap().iter().any(|one| one["tag"] == json!(tag.to_string()));
        if let Some((tag, files)) = &self.kept {
            assert_eq!(Self::read_tag(w, *tag), *files, "the earlier snapshot, after {attempt}");
        }
        if attempt.code == 0 || has(self.attempts) {
            assert_eq!(Self::read_tag(w, self.attempts), present, "the new snapshot, after {attempt}");
            self.kept = Some((self.attempts, present.clone()));
        }
        if self.is_stopped {
            w.host("aio-run stop box; aio-run start box").ok();
        }
        assert_eq!(Self::read(w, "box"), present, "the sandbox, after {attempt}");
    }

    fn end(&self, w: &World) {
        self.workspace.end(w);
    }
}

/// Of the second of two images that share a layer. Its name is new, or else belongs to the first so far.
pub struct Pull<'a> {
    images: &'a [Files; 2],
    replaces: bool,
}

impl<'a> Pull<'a> {
    /// Puts `app:0` and `app:1` into `$REGISTRY`, and returns their files.
    pub fn publish(w: &World) -> [Files; 2] {
        w.busybox_image();
        let (mut rng, layout) = (seeded(), Layout::new(w, "layout"));
        let layers = [("0", "cat"), ("1", "gzip"), ("2", "zstd")].map(|(name, compress)| {
            let mut edits = Edit::several(&mut rng);
            edits.retain(Edit::writes);
            let script = Edit::script(&edits);
            w.host(&format!("mkdir ../{name}; cd ../{name}\n{script}tar -c . | {compress} > ../{name}.tar"))
                .ok();
            edits
        });
        layout.image("0", json!({}), &["$SCRATCH/0.tar"]);
        layout.image("1", json!({}), &["$SCRATCH/0.tar", "$SCRATCH/1.tar", "$SCRATCH/2.tar"]);
        let push = "aio-image import ../layout --ref $tag app; aio-image push app $REGISTRY/app:$tag";
        w.host(&format!("AIO_HOME=$SCRATCH/publisher; for tag in 0 1; do {push}; done")).ok();
        let first = Files::default().after(&layers[0]);
        [first.clone(), first.after(&layers[1]).after(&layers[2])]
    }

    pub fn begin(images: &'a [Files; 2], replaces: bool) -> Self {
        Self { images, replaces }
    }

    /// A run would pull an image that is not stored.
    fn read(w: &World, tag: usize) -> Option<Files> {
        let name = format!("$REGISTRY/app:{tag}");
        let is_stored = w.host(&format!("aio-image list | grep -c {name} || test $? = 1")).text() == "1";
        is_stored.then(|| inside(w, &format!("--image {name} --workspace none -v $IMAGE/bin:/bin"), "/"))
    }
}

impl Operation for Pull<'_> {
    fn disks(&self) -> &'static [&'static str] {
        STATE
    }

    fn prepare(&mut self, w: &World, _: &mut Rng) {
        let forget = if self.replaces { "" } else { "aio-image remove $REGISTRY/app:1;" };
        w.host(&format!(
            "aio-image pull $REGISTRY/app:0; aio-image tag $REGISTRY/app:0 $REGISTRY/app:1; {forget} aio-image prune"
        ))
        .ok();
    }

    fn command(&mut self) -> String {
        "aio-image pull $REGISTRY/app:1".into()
    }

    fn check(&mut self, w: &World, attempt: &Outcome) {
        let [first, second] = self.images.each_ref().map(Some);
        assert_eq!(Self::read(w, 0).as_ref(), first, "the earlier image, after {attempt}");
        let seen = Self::read(w, 1);
        let is_as_before = attempt.code != 0 && seen.as_ref() == first.filter(|_| self.replaces);
        attempt
            .check(is_as_before || seen.as_ref() == second, format_args!("a whole image, and saw {seen:#?}"));
        w.host("cd $AIO_HOME/images/blobs; sha256sum * | awk '$1 != $2'").prints("");
    }

    fn end(&self, w: &World) {
        w.host("aio-image remove $REGISTRY/app:0 $REGISTRY/app:1; aio-image prune").ok();
    }
}

/// From one version of a pair of packages to the other, in a named sandbox or under `--root`.
pub struct Install<'a> {
    versions: &'a [[Files; 2]; 2],
    is_inside: bool,
    installed: Option<usize>,
    wanted: usize,
}

impl<'a> Install<'a> {
    /// Writes the sources, and returns the files of `app` and `lib` for each version.
    pub fn describe(w: &World) -> [[Files; 2]; 2] {
        tools(w);
        let mut rng = seeded();
        [0, 1].map(|version| {
            ["app", "lib"].map(|name| {
                let (edits, folder) = (Edit::several(&mut rng), format!("../src/{name}-{version}"));
                w.host(&format!("mkdir -p {folder}; cd {folder}\n{}", Edit::script(&edits))).ok();
                Files::default().after(&edits)
            })
        })
    }

    pub fn begin(w: &World, versions: &'a [[Files; 2]; 2], is_inside: bool) -> Self {
        let build = "for v in 0 1; do make-package lib $v; make-package app $v lib=$v; done";
        let start = if is_inside { "aio-run start box" } else { "mkdir root" };
        w.host(&format!("test -e $AIO_HOME/packages || {build}; {start}")).ok();
        Self { versions, is_inside, installed: None, wanted: 0 }
    }

    fn aio_pkg(&self, arguments: &str) -> String {
        match self.is_inside {
            true => format!("aio-run exec box -- aio-pkg {arguments}"),
            false => format!("aio-pkg {arguments} --root root"),
        }
    }
}

impl Operation for Install<'_> {
    fn disks(&self) -> &'static [&'static str] {
        if self.is_inside { STATE } else { &["PROJECT"] }
    }

    fn kills_behind(&self) -> &'static [Kind] {
        if self.is_inside { &[Kind::KillSupervisor, Kind::KillInside] } else { &[] }
    }

    fn prepare(&mut self, w: &World, rng: &mut Rng) {
        self.wanted = 1 - self.wanted;
        if self.installed.take_if(|_| rng.u8(..4) == 0).is_some() {
            w.host(&self.aio_pkg("remove app")).ok();
        }
    }

    fn command(&mut self) -> String {
        self.aio_pkg(&format!("install --copy app={}", self.wanted))
    }

    fn check(&mut self, w: &World, attempt: &Outcome) {
        let verdict = w.host(&self.aio_pkg("verify"));
        let intact = |version| format!("app {version}: intact\nlib {version}: intact");
        let found = (0..2).find(|version| verdict.text() == intact(*version));
        let is_as_before =
            attempt.code != 0 && found == self.installed && (found.is_some() || verdict.stdout.is_empty());
        verdict.check(
            is_as_before || found == Some(self.wanted),
            format_args!("one whole version after {attempt}\n"),
        );
        self.installed = found;
        if let Some(version) = found {
            let read = |name| match self.is_inside {
                true => inside(w, "exec box", &format!("/usr/local/aio-pkgs/{name}")),
                false => on_host(w, &format!("root/usr/local/aio-pkgs/{name}")),
            };
            assert_eq!(["app", "lib"].map(read), self.versions[version]);
        }
    }

    fn end(&self, w: &World) {
        let left = "find usr/local/aio-pkgs/ usr/local/bin/ usr/bin/ -mindepth 1; cd ..; rm -r root";
        let remove = if self.is_inside { "aio-run remove box".into() } else { format!("cd root; {left}") };
        w.host(&format!("{} >&2; {remove}", self.aio_pkg("remove app"))).prints("");
    }
}
