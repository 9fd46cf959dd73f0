//! All that is read from the process's surroundings, gathered once.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail, paths};

pub struct Host {
    pub program: PathBuf,
    pub home: PathBuf,
    pub cwd: PathBuf,
    pub state: StateDir,
    /// The variables that move a client's files or ours, as absolute paths.
    pub folders: BTreeMap<&'static str, PathBuf>,
}

impl Host {
    pub fn current() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let Some(home) = variable("HOME").filter(|home| home.is_absolute()) else {
            fail!("cannot find the client's settings: HOME is not an absolute path; set it");
        };
        let cwd = env::current_dir().context(|| "cannot find the current directory")?;
        let mut folders: BTreeMap<_, _> = ["AIO_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"]
            .into_iter()
            .filter_map(|name| Some((name, cwd.join(variable(name)?))))
            .collect();
        // The XDG specification has a relative value ignored.
        let data = variable("XDG_DATA_HOME").filter(|path| path.is_absolute());
        folders.extend(data.map(|path| ("XDG_DATA_HOME", path)));
        Ok(Self {
            program: env::current_exe().context(|| "cannot find this program's path")?,
            state: StateDir::locate(&home, &cwd),
            home,
            cwd,
            folders,
        })
    }

    /// The enclosing git work tree, else the current directory.
    pub fn project(&self) -> Result<PathBuf> {
        let home = paths::real_or_future(&self.home);
        let mut candidates = self.cwd.ancestors().take_while(|folder| !home.starts_with(folder)).peekable();
        if candidates.peek().is_none() {
            fail!("{} cannot be a project; run this in one, or leave out --project", escaped(&self.cwd));
        }
        Ok(candidates.find(|folder| folder.join(".git").exists()).unwrap_or(&self.cwd).into())
    }
}
