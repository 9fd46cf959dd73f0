//! The back end `oci`.

use aio_launch::Plan;
use aio_sandbox::caller::Caller;
use aio_sandbox::engine::{Ended, Engine, Runner};
use aio_sandbox::run::Run;
use aio_sys::{Result, fail};

use crate::Backend;
use crate::setting::Setting;

pub enum Oci {}

impl Oci {
    pub fn find(_runtime: &str) -> Result<Self> {
        fail!("this build has no back end oci:{_runtime}")
    }
}

impl Backend for Oci {
    fn enforces(&self, _: Setting) -> bool {
        match *self {}
    }

    fn examine(&self, _: &Caller) -> Result<String> {
        match *self {}
    }
}

impl Runner for Oci {
    fn run(&self, _: &Run<'_>, _: &Plan, _: Engine<'_>) -> Result<Ended> {
        match *self {}
    }
}

/// The runtimes that `doctor` tries.
pub fn runtimes() -> Vec<String> {
    vec!["runsc".into()]
}
