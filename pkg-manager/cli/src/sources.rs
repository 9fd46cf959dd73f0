//! Where packages can come from: the local repository, and team repositories once they are asked.

use std::path::PathBuf;

use aio_packages::{Index, Lease, Listed, Local, MOUNT};
use aio_sys::state::StateDir;
use aio_sys::{Error, Result};

use crate::in_sandbox;
use crate::team::client::Answer;
use crate::team::remotes::{self, Remote};

pub struct Sources {
    /// The local repository.
    pub folder: PathBuf,
    pub local: Index,
    /// `None` until they are asked.
    teams: Option<Vec<(Remote, Index)>>,
    pub unreachable: Vec<Error>,
    /// In a sandbox, aio-run holds it.
    _lease: Option<Lease>,
}

/// A package, and the team repository that has it unless the local one does.
#[derive(Clone, Copy)]
pub struct Available<'a> {
    pub listed: &'a Listed,
    pub team: Option<&'a Remote>,
}

impl Available<'_> {
    pub fn repository(&self) -> &str {
        self.team.map_or("local", |team| &team.name)
    }
}

impl Sources {
    pub fn open() -> Result<Self> {
        let (folder, _lease) = if in_sandbox() {
            (MOUNT.into(), None)
        } else {
            let local = Local::new(&StateDir::find()?);
            (local.shared_folder(), Some(local.lease()?))
        };
        Ok(Self { local: Index::load(&folder)?, folder, teams: None, unreachable: Vec::new(), _lease })
    }

    /// Reads the local repository again, after the host has added to it.
    pub fn reload(&mut self) -> Result<()> {
        Index::load(&self.folder).map(|index| self.local = index)
    }

    /// Fetches the teams' indexes, once. Returns whether that brought any.
    pub fn ask_teams(&mut self) -> Result<bool> {
        if self.teams.is_some() {
            return Ok(false);
        }
        let teams = self.teams.insert(Vec::new());
        for remote in remotes::all()? {
            match remote.fetch_index()? {
                Answer::Index(index) => teams.push((remote, index)),
                Answer::Unreachable(error) => self.unreachable.push(error),
            }
        }
        Ok(!teams.is_empty())
    }

    /// By name, with the newest version first, and for one version the local repository first.
    pub fn available(&self) -> Vec<Available<'_>> {
        let teams = self.teams.iter().flatten().map(|(remote, index)| (Some(remote), index));
        let mut all: Vec<_> = [(None, &self.local)]
            .into_iter()
            .chain(teams)
            .flat_map(|(team, index)| {
                index.native().into_iter().map(move |listed| Available { listed, team })
            })
            .collect();
        all.sort_by_key(|one| (&one.listed.package.name, std::cmp::Reverse(&one.listed.package.version)));
        all
    }
}
