//! A look at the host, for work that a component does with the project's files or the network.

use aio_launch::Status;
use aio_sys::{Error, Result};
use tokio::sync::oneshot;

use crate::hub::{Call, Hub};
use crate::shell::{denial_notes, outcome_of};

/// It lives on a thread of its own, and ends when this is dropped.
pub struct Look {
    end: oneshot::Sender<()>,
    denials: oneshot::Receiver<Vec<String>>,
}

impl Look {
    /// Makes the sandbox see the host's edits, as it does before each command. That takes about a millisecond.
    pub async fn take(hub: &'static Hub, call: &Call) -> Result<Self> {
        let ((taken, is_taken), (end, has_ended), (tell, denials)) =
            (oneshot::channel(), oneshot::channel(), oneshot::channel());
        let since = call.inside;
        tokio::task::spawn_blocking(move || {
            let line = hub.sandbox.up_for(since).and_then(|_| hub.sandbox.named.line());
            let ((mut glance, notes), line) =
                match line.and_then(|line| Ok((hub.sandbox.glance(&line)?, line))) {
                    Ok(looked) => looked,
                    Err(error) => return drop(taken.send(Err(error))),
                };
            let _ = (taken.send(Ok(notes)), has_ended.blocking_recv());
            glance.settle();
            hub.sandbox.glance_back(&line, &glance);
            let aftermath = line.aftermath(&outcome_of(Status::Exited(0)), &[]).unwrap_or_default();
            let _ = tell.send(denial_notes(&aftermath, hub.sandbox.name(), hub.shell.running() == 0));
        });
        let notes = is_taken.await.unwrap_or_else(|_| Err(Error::new("the server is shutting down")))?;
        notes.into_iter().for_each(|note| call.note(note));
        Ok(Self { end, denials })
    }

    /// Notes what has been written since. Returns what the sandbox has denied meanwhile, each with its remedy.
    pub async fn end(self) -> Vec<String> {
        drop(self.end);
        self.denials.await.unwrap_or_default()
    }
}
