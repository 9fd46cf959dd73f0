//! VS Code in the sandbox: code-server, and the windows that show it to a person or to nobody.

pub mod commands;
mod headless;
mod kept;
mod launch;
mod session;
mod window;
mod windows;
mod work;

use std::sync::Arc;

use aio_sys::{Error, Result};
use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
pub use kept::keep_unsaved;
use launch::CodeServer;
use schemars::JsonSchema;
use serde::Serialize;
pub use session::{Access, Session};
use windows::Windows;
pub use work::{Cursor, MAX_PATH_BYTES, Work};

use crate::component::{InUse, Instance, Process};
use crate::hub::Hub;
use crate::{blocking, lock, proxy, sockets};

/// Of each list in a [`Summary`].
const SUMMARY_BYTES: usize = 1000;

pub struct Editor {
    hub: &'static Hub,
    pub server: Arc<CodeServer>,
    windows: Arc<Windows>,
    calls: Arc<tokio::sync::Mutex<()>>,
}

/// For `sandbox_context`.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    /// The tools act on a window that a person has open.
    person_attached: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    active: Option<Cursor>,
    open_files: Vec<String>,
    unsaved_files: Vec<String>,
}

impl Instance for Editor {
    const NAME: &str = "editor";
    const LOSS: &str = "Its open files and unsaved changes are kept, but not its undo history or terminals.";

    fn process(&self) -> &Process {
        &self.server.process
    }

    fn has_unsaved_work(&self) -> bool {
        lock(&self.hub.editor_work).unsaved().next().is_some()
    }
}

impl Editor {
    /// Starts it if it does not run.
    async fn of(hub: &'static Hub) -> Result<InUse<Self>> {
        hub.editor.get(hub, Self::start(hub)).await
    }

    async fn start(hub: &'static Hub) -> Result<Self> {
        let (server, listener) = CodeServer::start(hub).await?;
        // All of it is on the other thread, so that a cancelled call loses no text.
        blocking(|| {
            let mut old = lock(&hub.editor_work).carry_into(hub.sandbox.known().map(|up| up.since));
            old.extend(kept::take_unsaved(hub));
            if !old.is_empty() {
                hub.sandbox.note(format!(
                    "The editor shows unsaved changes from before the sandbox or the server restarted, in place of \
                    the files' text: {}. The files may have been restored since, so only vscode_save_file with \
                    overwrite saves these, and the command workbench.action.files.revert drops the active file's.",
                    first_of(old.iter()).join(", ")
                ));
            }
            Ok(())
        })
        .await?;
        let (server, windows) = (Arc::new(server), Arc::new(Windows::default()));
        tokio::spawn(windows.clone().accept(hub, server.clone(), listener));
        Ok(Self { hub, server, windows, calls: Default::default() })
    }

    pub fn summary(&self) -> Summary {
        let work = lock(&self.hub.editor_work);
        Summary {
            person_attached: self.windows.has_person(),
            active: work.view.active.clone(),
            open_files: first_of(work.view.open.iter()),
            unsaved_files: first_of(work.unsaved()),
        }
    }
}

fn first_of<'a>(paths: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut bytes = 0;
    let (mut shown, rest): (Vec<_>, Vec<_>) = paths.cloned().partition(|path| {
        bytes += path.len() + 3;
        bytes <= SUMMARY_BYTES
    });
    shown.extend((!rest.is_empty()).then(|| format!("and {} more", rest.len())));
    shown
}

/// Answers a request of a person's window, which the console has let in. VS Code has the whole origin.
pub async fn serve_person(hub: &'static Hub, request: Request) -> Response {
    forward(hub, request).await.unwrap_or_else(|error| {
        let plain = [(header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
        (StatusCode::SERVICE_UNAVAILABLE, plain, format!("The editor cannot be shown: {error}\n"))
            .into_response()
    })
}

async fn forward(hub: &'static Hub, mut request: Request) -> Result<Response> {
    hub.open().await?;
    let editor = Editor::of(hub).await?;
    let cookie = HeaderValue::try_from(format!("{}={}", CodeServer::COOKIE, editor.server.password));
    // The person's own cookies are none of the sandbox's business.
    request.headers_mut().insert(header::COOKIE, cookie.map_err(|error| Error::new(error.to_string()))?);
    request.headers_mut().remove(header::AUTHORIZATION);
    let attachment = request.headers().contains_key(header::UPGRADE).then(|| editor.windows.attach());
    if request.uri().path() == "/" {
        editor.windows.expect_person();
    }
    let server = sockets::dial(hub, None, editor.server.port).await?;
    proxy::forward(server, request, (attachment, editor)).await
}
