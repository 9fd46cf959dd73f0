//! Set-up and checks that many tests share.

use std::env;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::account::started_by_root;
use crate::{Outcome, World, probes};

impl World {
    /// Writes a file and its folders. The host's shell expands `path`.
    #[track_caller]
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let script =
            format!(r#"file="{path}"; [[ $file != */* ]] || mkdir -p "${{file%/*}}"; cat > "$file""#);
        self.start_host(&script).send(content).finish().ok();
    }

    /// Asserts that a sandbox starts, and that each of these commands fails in it.
    #[track_caller]
    pub fn blocks(&self, flags: &str, attempts: &[impl Display]) {
        let attempt = |(at, command)| format!("if ({command}) >&2; then echo 'attempt {at} worked'; fi\n");
        let script: String = attempts.iter().enumerate().map(attempt).collect();
        self.inside(flags, &(script + "echo blocked")).prints("blocked");
    }

    /// Asserts that `action` leaves the listing, metadata and content of a host folder as they are.
    #[track_caller]
    pub fn keeps(&self, folder: &str, action: impl FnOnce()) {
        let script = format!(
            r#"cd "{folder}"
            find . -printf '%p %y %m %U:%G %s %T@ %C@ %l\n' -type f -exec cksum {{}} + | sort"#
        );
        let before = self.host(&script);
        action();
        let after = self.host(&script);
        let only_in = |one: &Outcome, other: &Outcome| -> Vec<String> {
            one.text()
                .lines()
                .filter(|line| !other.text().lines().any(|known| known == *line))
                .map(Into::into)
                .collect()
        };
        let (old, new) = (only_in(&before, &after), only_in(&after, &before));
        assert!(old.is_empty() && new.is_empty(), "{folder} changed from {old:#?} to {new:#?}");
    }

    /// Like [`inside`](Self::inside), and returns what `--report` wrote too.
    #[track_caller]
    pub fn report(&self, flags: &str, script: &str) -> (Outcome, Value) {
        let outcome = self.inside(&format!("--report $SCRATCH/report.json {flags}"), script);
        (outcome, self.host("cat $SCRATCH/report.json").json())
    }

    /// Why this account cannot limit memory or CPU, if it cannot.
    pub fn cgroup_obstacle(&self) -> Option<&'static str> {
        let needs =
            ["/sys/fs/cgroup/cgroup.controllers".into(), format!("/run/user/{}/systemd/private", self.uid)];
        let lacks = !self.is_root() && !needs.iter().all(|path| PathBuf::from(path).exists());
        lacks.then_some("a user's limits need a systemd session on cgroup v2")
    }

    /// Fills `$IMAGE` with BusyBox.
    #[track_caller]
    pub fn busybox_image(&self) {
        self.host(
            r#"mkdir -p $IMAGE/{bin,etc,dev,proc,sys,tmp}
            cd $IMAGE
            cp "$(command -v busybox)" bin/
            bin/busybox --install bin
            echo root:x:0:0:root:/root:/bin/sh > etc/passwd
            echo root:x:0: > etc/group
            echo busybox > etc/image-name"#,
        )
        .ok();
    }

    /// Puts the program of `probes/NAME.c` into `~/.local/bin`, where the `host` image finds it.
    #[track_caller]
    pub fn probe(&self, name: &str) {
        let script = format!("install -D /dev/stdin ~/.local/bin/{name}");
        self.start_host(&script).send(probes::program(name)).finish().ok();
    }

    /// Makes `/etc` a private overlay, and runs a set-up script in it as root.
    #[track_caller]
    pub fn change_etc(&self, script: &str) {
        self.admin(&format!(
            "mkdir -p $SCRATCH/etc/{{upper,work}}
            mount -t overlay -o lowerdir=/etc,upperdir=$SCRATCH/etc/upper,workdir=$SCRATCH/etc/work etc /etc
            cd /etc; {script}"
        ));
    }

    /// Gives the account a name, and these lines of `/etc/subuid` and `/etc/subgid`.
    #[track_caller]
    pub fn give_ranges(&self, ranges: &str) {
        let Self { uid, gid, .. } = self;
        self.change_etc(&format!(
            "echo tester:x:{uid}:{gid}::$HOME:/bin/sh >> passwd; echo {ranges} | tee subuid > subgid"
        ));
    }

    /// Shows a folder of whoever started the tests at `name` in the scratch folder, and returns that path. It calls
    /// [`admin`](Self::admin) where that is root, since the way to the folder may be closed to the account.
    #[track_caller]
    pub fn lend(&self, folder: &Path, name: &str) -> String {
        let (folder, place) = (folder.display(), self.path(name));
        if started_by_root() {
            self.host(&format!("mkdir -p {place}")).ok();
            self.admin(&format!("mount --bind -o ro '{folder}' {place}"));
        } else {
            self.host(&format!("mkdir -p $(dirname {place}); ln -s '{folder}' {place}")).ok();
        }
        place
    }

    /// Gives the account the toolchains of whoever started the tests.
    #[track_caller]
    pub fn lend_toolchains(&self) {
        let home = PathBuf::from(env::var_os("HOME").expect("HOME is set"));
        let folder = |variable, default| env::var_os(variable).map_or(home.join(default), PathBuf::from);
        let (pyenv, cargo) = (folder("PYENV_ROOT", ".pyenv"), folder("CARGO_HOME", ".cargo").join("bin"));
        let mut path = env::var("PATH").unwrap();
        for (real, name) in [
            (cargo, ".cargo/bin"),
            (folder("RUSTUP_HOME", ".rustup"), ".rustup"),
            (folder("NVM_DIR", ".nvm"), ".nvm"),
            (pyenv.clone(), ".pyenv"),
        ] {
            if real.is_dir() {
                path = path.replace(real.to_str().unwrap(), &self.lend(&real, &format!("home/{name}")));
            }
        }
        self.set_env("PATH", &format!("{}:{path}", self.path("bin")));
        if let Ok(toolchain) = env::var("RUSTUP_TOOLCHAIN") {
            self.set_env("RUSTUP_TOOLCHAIN", &toolchain);
        }
        // Its shims and interpreters name their first place, which may be in a home that is closed to others.
        if let Some(place) = pyenv.to_str().filter(|_| pyenv.is_dir()) {
            self.set_env("PYENV_ROOT", place);
            if started_by_root() && pyenv.starts_with(&home) {
                let home = home.display();
                self.admin(&format!(
                    "mount -t tmpfs -o mode=755 home '{home}'; mkdir -p '{place}'
                    mount --bind ~/.pyenv '{place}'"
                ));
            }
        }
    }
}
