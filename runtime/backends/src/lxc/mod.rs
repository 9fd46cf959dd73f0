//! The back end `lxc`.

use aio_launch::Plan;
use aio_sandbox::caller::Caller;
use aio_sandbox::engine::{Ended, Engine, Runner};
use aio_sandbox::run::Run;
use aio_sys::{Result, fail};

use crate::Backend;
use crate::setting::Setting;

pub enum Lxc {}

impl Lxc {
    pub fn find() -> Result<Self> {
        fail!("this build has no back end lxc")
    }
}

impl Backend for Lxc {
    fn enforces(&self, _: Setting) -> bool {
        match *self {}
    }

    fn examine(&self, _: &Caller) -> Result<String> {
        match *self {}
    }
}

impl Runner for Lxc {
    fn run(&self, _: &Run<'_>, _: &Plan, _: Engine<'_>) -> Result<Ended> {
        match *self {}
    }
}
