//! The default back end, as the measure for the others.

use aio_tests::{Account, World};

use crate::contract::{Rig, contract, world};

struct Namespace(World);

impl From<Account> for Namespace {
    fn from(account: Account) -> Self {
        Self(world(account, ""))
    }
}

impl Rig for Namespace {
    const BACKEND: &str = "namespace";

    fn world(&self) -> &World {
        &self.0
    }
}

contract!(Namespace, both);
