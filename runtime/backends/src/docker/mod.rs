//! The back end `docker`: the user's local engine makes the container, through its client.

mod client;
mod config;
mod container;
mod graft;
mod handover;
mod image;
pub mod inside;
mod mounts;
mod place;
mod user;

use std::env;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use aio_launch::{Plan, RunningJob};
use aio_sandbox::caller::Caller;
use aio_sandbox::engine::{Ended, Engine, Runner};
use aio_sandbox::run::Run;
use aio_sys::{Context, Error, Kind, Result};
use client::{Call, Client};
use graft::Mapping;
use handover::Handover;
use image::Image;
use mounts::Mounts;
use place::Place;

use crate::Backend;
use crate::setting::Setting;

const CANNOT_START: &str = "the Docker engine cannot start the container";

pub struct Docker {
    program: PathBuf,
}

impl Docker {
    pub fn find() -> Result<Self> {
        // Links stay, since a snap's client is told apart by its name.
        let folders = env::var_os("PATH").unwrap_or_default();
        let mut programs = env::split_paths(&folders).map(|folder| folder.join("docker"));
        programs.find(|path| path.is_absolute() && path.is_file()).map(|program| Self { program }).ok_or_else(
            || {
                Error::new("the back end docker needs the docker client, which is not on PATH")
                    .with_remedy("install Docker 20.10 or later, such as the package docker.io")
            },
        )
    }
}

impl Backend for Docker {
    fn enforces(&self, setting: Setting) -> bool {
        use Setting::*;
        matches!(
            setting,
            ReadWorkspace
                | ScratchWorkspace
                | ReviewWorkspace
                | Mount
                | Tmpfs
                | ReadOnly
                | User
                | Memory
                | Cpus
                | Pids
        )
    }

    fn alternative(&self, setting: Setting) -> Option<&'static str> {
        match setting {
            Setting::HostImage | Setting::FolderImage => Some(image::REMEDY),
            Setting::WriteWorkspace => Some("use --workspace review, scratch, read or none"),
            Setting::WritableMount => Some("share it read-only"),
            _ => None,
        }
    }

    fn examine(&self, _: &Caller) -> Result<String> {
        let (client, info) = Client::connect(&self.program)?;
        let mut plan = Plan::default();
        plan.process.max_tasks = Some(1);
        container::limit_flags(&plan, &info)?;
        let lacks = [(info.memory_limit && info.swap_limit, "--memory"), (info.cpu_cfs_quota, "--cpus")];
        let lacks =
            lacks.iter().filter(|(has, _)| !has).map(|(_, flag)| format!("; it cannot enforce {flag}"));
        Ok(format!("Docker {} answers at {}{}", info.server_version, client.host, String::from_iter(lacks)))
    }
}

impl Runner for Docker {
    fn run(&self, run: &Run<'_>, plan: &Plan, engine: Engine<'_>) -> Result<Ended> {
        let image = Image::of(run, plan)?;
        let (client, info) = Client::connect(&self.program)?;
        let (planned, plan) = (plan, user::settle(run, plan, &info)?);
        let mapping = Mapping::between(planned, &plan).filter(|_| user::can_map(run, &info));
        let limits = container::limit_flags(&plan, &info)?;
        let (place, left) = Place::claim(run.caller)?;
        // First, as one of them may still have the project's layers mounted.
        let left: Vec<_> = left.into_iter().filter(|place| place.remove_container(&client).is_ok()).collect();

        let mut attempt = Attempt { client: &client, image, place: &place, may_have_container: false };
        let ended = Mounts::of(&plan, mapping, &attempt.image, &place, run.caller.is_root)
            .and_then(|mounts| attempt.run(&plan, mounts, limits, engine));
        let Attempt { image, may_have_container, .. } = attempt;
        // The folder stays with a container that stays, so that the next run finds it.
        let gone = if may_have_container { place.remove_container(&client) } else { Ok(()) };
        if let (Err(error), Ok(_)) = (gone.and_then(|()| place.remove(&client, &image.id)), &ended) {
            (run.warn)(&format!("the next run will remove what this one has left: {error}"));
        }
        left.into_iter().for_each(|place| drop(place.remove(&client, &image.id)));
        ended
    }
}

struct Attempt<'a> {
    client: &'a Client,
    image: Image,
    place: &'a Place,
    may_have_container: bool,
}

impl Attempt<'_> {
    fn run(
        &mut self,
        plan: &Plan,
        mut mounts: Mounts<'_>,
        limits: Vec<String>,
        engine: Engine<'_>,
    ) -> Result<Ended> {
        let (mut call, socket) =
            self.start(&[container::flags(plan, self.place, &mounts)?, limits].concat())?;
        let ended = Handover::begin(socket).and_then(|(handover, cgroups, namespace)| {
            mounts.graft(namespace)?;
            engine.adopt(
                |streams, terminal, held| {
                    RunningJob::adopt(handover.send((plan, &mounts.entries), streams, terminal, held)?)
                },
                // Pid 1 stays, and its cgroups with it, until the job is dropped.
                |_job| container::usage(&cgroups),
            )
        });
        self.may_have_container = self.client.finish(&mut call).is_err();
        let mut ended = ended.map_err(|error| match call.complaint() {
            Some(words) if error.kind == Kind::Failed => Error::new(format!("{error}: {words}")),
            _ => error,
        })?;
        if ended.usage.oom_kills.is_none() && self.may_have_container {
            ended.usage.oom_kills = container::recorded_oom_kills(self.client, self.place);
        }
        Ok(ended)
    }

    /// Trying first saves a call on every run but an image's first.
    fn start(&mut self, flags: &[String]) -> Result<(Call, OwnedFd)> {
        let listener = container::listen_in(self.place)?;
        self.may_have_container = true;
        let start = |image: &Image| {
            container::start(self.client, flags, &image.id, &listener).context(|| CANNOT_START)
        };
        match start(&self.image) {
            Err(_) if self.image.is_missing(self.client) => {
                self.image.load(self.client)?;
                start(&self.image)
            }
            started => started,
        }
    }
}
