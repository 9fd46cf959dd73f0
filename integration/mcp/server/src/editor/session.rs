//! One call's use of the editor: its turn, its window, its look at the host, and the policy on files.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use aio_sys::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;

use super::Editor;
use super::window::Window;
use super::work::MAX_PATH_BYTES;
use crate::component::InUse;
use crate::hub::{Call, Hub};
use crate::lock;
use crate::look::Look;
use crate::tools::PAGE_BYTES;

/// For a step that waits for neither a person nor a language server.
const STEP_LIMIT: Duration = Duration::from_secs(60);
const MAX_RESULT_BYTES: usize = PAGE_BYTES + 3 * MAX_PATH_BYTES;

pub struct Session<'a> {
    pub hub: &'static Hub,
    call: &'a Call,
    editor: InUse<Editor>,
    window: Arc<Window>,
    look: Option<Look>,
    _held: (OwnedMutexGuard<()>, OwnedMutexGuard<()>),
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Read,
    /// With the text that is written, if there is any.
    Write(Option<&'a str>),
}

#[derive(Deserialize)]
struct Located {
    path: String,
    real: String,
}

impl<'a> Session<'a> {
    /// Calls take turns, in the order of their arrival.
    pub async fn begin(hub: &'static Hub, call: &'a Call) -> Result<Self> {
        let editor = Editor::of(hub).await?;
        let turn = editor.calls.clone().lock_owned().await;
        // A program's call takes no notes away, so they would pile up.
        if call.inside.is_none() {
            editor.windows.notes.store(0, Ordering::Relaxed);
        }
        let (window, stage) = loop {
            let window = tokio::select! {
                found = editor.windows.find(hub, &editor.server) => found?,
                why = editor.server.process.ended() => {
                    let ended = Error::new(format!("the editor has ended, as {why}"));
                    return Err(ended.with_remedy("the next call starts it again"));
                }
            };
            let stage = editor.windows.stage.clone().lock_owned().await;
            if editor.windows.is_current(&window) {
                break (window, stage);
            }
        };
        let look = Look::take(hub, call).await?;
        let session = Self { hub, call, editor, window, look: Some(look), _held: (stage, turn) };
        let prepare = async {
            if let Some(headless) = session.editor.windows.headless().filter(|_| !session.has_person()) {
                headless.dismiss().await;
            }
            session.editor.windows.catch_up(hub, &session.window).await;
        };
        session.within(STEP_LIMIT, prepare).await?.ok_or_else(too_slow)?;
        lock(&hub.editor_work).view = lock(&session.window.view).clone();
        Ok(session)
    }

    async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<Option<T>> {
        tokio::select! {
            biased;
            done = timeout(limit, work) => Ok(done.ok()),
            () = self.editor.windows.lost(&self.window) => Err(Window::gone()),
        }
    }

    /// Nothing if the time runs out.
    pub async fn ask_within<T: DeserializeOwned>(
        &self,
        limit: Duration,
        method: &str,
        params: impl Serialize,
        most_bytes: usize,
    ) -> Result<Option<T>> {
        self.within(limit, self.window.ask(method, params, most_bytes)).await?.transpose()
    }

    pub async fn ask<T: DeserializeOwned>(&self, method: &str, params: impl Serialize) -> Result<T> {
        self.ask_within(STEP_LIMIT, method, params, MAX_RESULT_BYTES).await?.ok_or_else(too_slow)
    }

    /// Notes what the sandbox has denied during the call.
    pub async fn note_denials(&mut self) {
        if let Some(look) = self.look.take() {
            look.end().await.into_iter().for_each(|denial| self.call.note(denial));
        }
    }

    pub fn has_person(&self) -> bool {
        self.window.is_persons()
    }

    pub fn active_file(&self) -> Option<String> {
        lock(&self.window.view).active.as_ref().map(|active| active.path.clone())
    }

    /// A person may have turned to another file since the agent last looked.
    pub fn check_is_meant(&self, active: &str) -> Result<()> {
        match &lock(&self.hub.editor_work).last_named {
            Some(last) if last != active => {
                Err(Error::new(format!("the active file is {active}, but the last call was about {last}"))
                    .with_remedy("open the one that you mean, or give its path"))
            }
            _ => Ok(()),
        }
    }

    /// Nothing if the time runs out.
    pub async fn command<T: DeserializeOwned>(
        &self,
        limit: Duration,
        params: impl Serialize,
    ) -> Result<Option<T>> {
        let headless = self.editor.windows.headless();
        let mark = |is_in| headless.iter().for_each(|own| own.is_in_command.store(is_in, Ordering::Relaxed));
        mark(true);
        let ran = self.ask_within(limit, "run", params, MAX_RESULT_BYTES).await;
        mark(matches!(ran, Ok(None)));
        ran
    }

    /// From now on, saves in this window are this call's: those of `path`, or else all.
    pub fn claim_saves(&self, path: Option<&str>) {
        *lock(&self.window.saver) = Some((self.call.ids.clone(), path.map(Into::into)));
    }

    /// The editor's name for a file, or for the active one, if the policy allows `access` to it.
    pub async fn file(&self, path: Option<&str>, access: Access<'_>) -> Result<String> {
        let given = path.map(|path| self.absolute(path)).transpose()?;
        let Located { path, real } = self.ask("locate", json!({"path": given})).await?;
        let mut names = Vec::from_iter(given.iter().chain([&path, &real]));
        names.dedup();
        names.into_iter().try_for_each(|name| self.permit(name, access))?;
        Ok(path)
    }

    pub fn permit(&self, path: &str, access: Access<'_>) -> Result<()> {
        let (tool, arguments) = match access {
            Access::Read => ("file_read", json!({"path": path})),
            Access::Write(None) => ("file_write", json!({"path": path})),
            Access::Write(Some(content)) => ("file_write", json!({"path": path, "content": content})),
        };
        self.hub.permit(&self.call.ids, tool, arguments)
    }

    fn absolute(&self, path: &str) -> Result<String> {
        if path.starts_with("untitled:") {
            return Ok(path.into());
        }
        let whole = self.hub.shell.absolute(&*self.hub.sandbox.started()?, path);
        whole.into_os_string().into_string().map_err(|_| Error::new("the editor takes only paths in UTF-8"))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        *lock(&self.window.saver) = None;
    }
}

fn too_slow() -> Error {
    Error::new(format!("the editor did not answer within {} s", STEP_LIMIT.as_secs()))
}
