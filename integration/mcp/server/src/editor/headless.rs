//! The window that the tools use while no person has one: VS Code's page in a Chromium of the editor's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aio_sys::{Result, fail};
use serde_json::json;

use super::launch::CodeServer;
use crate::browser::cdp::{BROWSER, Cdp};
use crate::browser::chromium;
use crate::component::Process;
use crate::hub::Hub;
use crate::ids;

/// Of its host name, by which its extension is known.
pub const PREFIX: &str = "aio-headless-";

/// The page reaches nothing but code-server, and not another user's listener on the same port of `::1`.
const FLAGS: &[&str] =
    &["--host-resolver-rules=MAP aio-headless-*.localhost 127.0.0.1, MAP * ~NOTFOUND", "--no-proxy-server"];

pub struct Headless {
    pub process: Arc<Process>,
    /// The host and port of its page.
    pub authority: String,
    pub is_in_command: AtomicBool,
    cdp: Arc<Cdp>,
    session: String,
}

impl Headless {
    /// Returns while the page loads.
    pub async fn start(hub: &'static Hub, server: &CodeServer) -> Result<Self> {
        let (process, cdp) = chromium::start(hub, &hub.editor, FLAGS).await?;
        let authority = format!("{PREFIX}{}.localhost:{}", ids::short(), server.port);
        let mut headless =
            Self { process, authority, is_in_command: false.into(), cdp, session: String::new() };
        headless.session = headless.load(&server.password).await?;
        Ok(headless)
    }

    async fn load(&self, password: &str) -> Result<String> {
        let (cdp, url) = (&self.cdp, format!("http://{}/", self.authority));
        // Such a context keeps the cookie off the disk.
        let context = cdp.send(BROWSER, "Target.createBrowserContext", json!({})).await?;
        let tab = json!({"url": "about:blank", "browserContextId": context["browserContextId"], "width": 1280, "height": 800});
        let tab = cdp.send(BROWSER, "Target.createTarget", tab).await?;
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        let attached = cdp.send(BROWSER, "Target.attachToTarget", attach).await?;
        let Some(session) = attached["sessionId"].as_str() else { fail!("Chromium has opened no tab") };
        let process = self.process.clone();
        cdp.listen(session, move |method, _| {
            if matches!(method, "Inspector.targetCrashed" | "Inspector.detached") {
                process.kill("its page crashed");
            }
        });
        // The page crashes if it navigates while this is under way.
        cdp.send(session, "Emulation.setFocusEmulationEnabled", json!({"enabled": true})).await?;
        let cookie = json!({"name": CodeServer::COOKIE, "value": password, "url": url, "httpOnly": true});
        cdp.send(session, "Network.setCookie", cookie).await?;
        cdp.tell(session, "Page.navigate", json!({"url": url}));
        Ok(session.into())
    }

    /// Cancels the dialog or the list of choices of a command that has not ended, since nobody can answer it.
    pub async fn dismiss(&self) {
        if !self.is_in_command.swap(false, Ordering::Relaxed) {
            return;
        }
        for kind in ["rawKeyDown", "keyUp"] {
            let key = json!({"type": kind, "key": "Escape", "code": "Escape", "windowsVirtualKeyCode": 27});
            let _ = self.cdp.send(&self.session, "Input.dispatchKeyEvent", key).await;
        }
    }
}

impl Drop for Headless {
    fn drop(&mut self) {
        self.process.kill("it was closed");
    }
}
