//! The agent's browser.

pub mod cdp;
pub mod chromium;

use std::sync::Arc;

use aio_sys::{Result, fail};
use cdp::{BROWSER, Cdp};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use crate::component::{InUse, Instance, Process};
use crate::hub::Hub;

pub struct Browser {
    process: Arc<Process>,
    pub cdp: Arc<Cdp>,
    /// The target id of the tab that the tools act on.
    pub current: watch::Sender<String>,
}

/// For `sandbox_context`.
#[derive(Serialize, JsonSchema)]
pub struct Summary {}

impl Instance for Browser {
    const NAME: &str = "browser";
    const LOSS: &str = "Its tabs are gone.";

    fn process(&self) -> &Process {
        &self.process
    }
}

impl Browser {
    /// Starts it if it does not run.
    pub async fn of(hub: &'static Hub) -> Result<InUse<Self>> {
        hub.browser.get(hub, Self::start(hub)).await
    }

    async fn start(hub: &'static Hub) -> Result<Self> {
        let (process, cdp) = chromium::start(hub, &hub.browser, &[]).await?;
        let tab = cdp.send(BROWSER, "Target.createTarget", json!({"url": "about:blank"})).await?;
        let Some(tab) = tab["targetId"].as_str() else { fail!("the browser has opened no tab") };
        Ok(Self { process, cdp, current: watch::Sender::new(tab.into()) })
    }

    pub fn summary(&self) -> Summary {
        Summary {}
    }
}
