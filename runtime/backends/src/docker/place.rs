//! A run's folder, `$AIO_HOME/docker/NAME`. Its lock shows the run to be alive, and its name is the container's.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aio_sandbox::caller::Caller;
use aio_sys::state::{Claimed, claim_new_folder};
use aio_sys::text::escaped;
use aio_sys::tree::remove_tree;
use aio_sys::{Context, Result};
use rustix::fs::CWD;

use super::client::{Call, Client};
use super::{container, inside, mounts};

const FOLDER: &str = "docker";

pub struct Place(Claimed);

impl Place {
    /// Also returns the places of runs that were killed.
    pub fn claim(caller: &Caller) -> Result<(Self, Vec<Self>)> {
        mounts::text_of(caller.state.path(), &[',', ':', '\\']).context(|| "AIO_HOME is unfit")?;
        let parent = caller.state.create(FOLDER)?;
        // The sockets in it are open to any user, since the container may have any.
        fs::set_permissions(&parent, Permissions::from_mode(0o700))
            .context(|| format!("cannot protect {}", escaped(&parent)))?;
        let (own, left) = claim_new_folder(&parent)?;
        Ok((Self(own), left.into_iter().map(Self).collect()))
    }

    pub fn path(&self) -> &Path {
        &self.0.0
    }

    pub fn container(&self) -> String {
        format!("aio-run-{}", self.path().file_name().unwrap_or_default().display())
    }

    /// The engine removes a container that has ended, but not one that never started.
    pub fn remove_container(&self, client: &Client) -> Result<()> {
        let name = self.container();
        let is_gone = || {
            let list = ["ps", "--all", "--format", "{{.State}}", "--filter", &format!("name=^{name}$")];
            let state = client.ask(list)?;
            Result::<bool>::Ok(matches!(state.trim(), "" | "removing"))
        };
        if is_gone()? {
            return Ok(());
        }
        match client.finish(&mut Call::start(client.command(["rm", "--force", "--volumes", &name]))?) {
            // Clients differ in whether a container that is gone, or going, is an error.
            Err(error) if !is_gone()? => Err(error),
            _ => Ok(()),
        }
    }

    /// Call it once the container is gone. `image` is any that the engine has.
    pub fn remove(self, client: &Client, image: &str) -> Result<()> {
        let remove =
            || remove_tree(CWD, self.path()).context(|| format!("cannot remove {}", escaped(self.path())));
        // Each is root's, and empty unless the command has deleted a file.
        for overlay in fs::read_dir(self.path()).into_iter().flatten().flatten() {
            if overlay.file_type().is_ok_and(|kind| kind.is_dir()) {
                let _ = fs::remove_dir(overlay.path().join("work/work"));
            }
        }
        remove().or_else(|_| {
            let mut command = client.command(container::common_flags(&self)?);
            command.args(["--user=0:0", "--cap-add=CHOWN", "--cap-add=DAC_READ_SEARCH"]);
            command
                .arg(mounts::bind(self.path(), inside::PLACE.as_ref(), false)?)
                .args([image, inside::GIVE_BACK]);
            client
                .finish(&mut Call::start(command)?)
                .context(|| "cannot take back the Docker engine's files")?;
            remove()
        })
    }
}
