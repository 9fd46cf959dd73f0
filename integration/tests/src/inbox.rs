//! A Unix socket on which a runtime hands over a descriptor: a console, a pidfd or a seccomp listener.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::chown;
use std::os::unix::net::UnixListener;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

use crate::World;
use crate::job::{PATIENCE, ready};

pub struct Inbox {
    pub path: String,
    listener: UnixListener,
}

impl World {
    /// Listens on `$SCRATCH/NAME`.
    pub fn inbox(&self, name: &str) -> Inbox {
        let path = self.path(name);
        let listener = UnixListener::bind(&path).unwrap();
        chown(&path, Some(self.uid), Some(self.gid)).unwrap();
        Inbox { path, listener }
    }
}

impl Inbox {
    /// The descriptor of the next connection, and the text that came with it.
    #[track_caller]
    pub fn receive(&self) -> (OwnedFd, String) {
        self.awaits(&self.listener);
        let (stream, _) = self.listener.accept().unwrap();
        self.awaits(&stream);
        let mut text = vec![0; 64 << 10];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received =
            recvmsg(&stream, &mut [IoSliceMut::new(&mut text)], &mut control, RecvFlags::CMSG_CLOEXEC);
        text.truncate(received.unwrap().bytes);
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        (descriptor.expect("a descriptor comes with the message"), String::from_utf8(text).unwrap())
    }

    #[track_caller]
    fn awaits(&self, socket: &impl AsFd) {
        let arrived = ready(&mut [PollFd::new(socket, PollFlags::IN)], Instant::now() + PATIENCE);
        assert!(arrived, "expected a message on {} within {PATIENCE:?}", self.path);
    }
}
