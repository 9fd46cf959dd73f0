//! The listeners that join two loopbacks: published ports on the host, and the host's ports in the sandbox.

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use aio_profiles::Publish;
use aio_sys::{Cause, Errno, Result};
use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{Shutdown, SocketFlags, acceptfrom_with, bind, listen, shutdown};
use serde::{Deserialize, Serialize};

use crate::address::{OWN_V4, family_of, loopbacks};
use crate::connection::{Basis, Open};
use crate::dial;
use crate::gateway::Shared;
use crate::journal::{Kind, Record};
use crate::namespace::Namespace;
use crate::rules::Mirror;

const BACKLOG: i32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub host: SocketAddr,
    /// In the sandbox.
    pub port: u16,
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}->{}", self.host, self.port)
    }
}

#[derive(Clone)]
pub(crate) enum Way {
    In(Published),
    Out(Mirror),
}

#[derive(Clone)]
pub struct Listener {
    socket: Arc<OwnedFd>,
    pub(crate) address: SocketAddr,
    pub(crate) way: Way,
}

fn listen_on(socket: OwnedFd, address: SocketAddr) -> std::io::Result<(Arc<OwnedFd>, SocketAddr)> {
    set_socket_reuseaddr(&socket, true)?;
    dial::tune(&socket, address)?;
    bind(&socket, &address).and_then(|()| listen(&socket, BACKLOG))?;
    let listener = TcpListener::from(socket);
    listener.local_addr().map(|address| (Arc::new(listener.into()), address))
}

impl Listener {
    /// Takes the host's port. Connections wait until a gateway serves it.
    pub fn publish(Publish { host, port }: Publish) -> Result<Self> {
        let bound =
            dial::host_socket(family_of(host)).map_err(Into::into).and_then(|socket| listen_on(socket, host));
        let (socket, address) = bound.map_err(|cause| {
            let error = cause.explain(format!("cannot publish port {port} on {host}"));
            let remedy = match error.errno() {
                Some(Errno::ADDRINUSE) => {
                    format!("choose another port of the host; -p 0:{port} takes a free one")
                }
                Some(Errno::ACCESS) => {
                    format!("a port below 1024 takes root, so choose another, as in -p 8080:{port}")
                }
                Some(Errno::ADDRNOTAVAIL) => "name one of this machine's addresses".into(),
                _ => return error,
            };
            error.with_remedy(remedy)
        })?;
        Ok(Self { socket, address, way: Way::In(Published { host: address, port }) })
    }

    /// `None` where the sandbox has no IPv6, and the mirror has another address.
    pub(crate) fn mirror(
        namespace: &Namespace,
        address: SocketAddr,
        mirror: &Mirror,
    ) -> Result<Option<Self>> {
        let socket = namespace.tcp_socket(family_of(address)).map_err(Into::into);
        match socket.and_then(|socket| listen_on(socket, address)) {
            Ok((socket, address)) => Ok(Some(Self { socket, address, way: Way::Out(mirror.clone()) })),
            Err(cause) => {
                let error =
                    cause.explain(format!("cannot show the host's port {} in the sandbox", address.port()));
                match error.errno() {
                    Some(Errno::AFNOSUPPORT | Errno::ADDRNOTAVAIL) if mirror.addresses[0] != address => {
                        Ok(None)
                    }
                    Some(Errno::ADDRINUSE) => {
                        Err(error.with_remedy("stop the sandbox's own server on that port"))
                    }
                    _ => Err(error),
                }
            }
        }
    }

    pub fn published(&self) -> Option<Published> {
        if let Way::In(published) = self.way { Some(published) } else { None }
    }

    /// Takes effect at once, whoever still holds the socket.
    pub(crate) fn close(&self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }

    /// Takes one connection, and never waits. It is an error if there is none.
    pub(crate) fn accept(&self, shared: &Arc<Shared>) -> Result<(), Errno> {
        let (socket, peer) = acceptfrom_with(&self.socket, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        let (listener, peer) = (self.clone(), peer.and_then(|peer| SocketAddr::try_from(peer).ok()));
        let (own, ticket) = (shared.clone(), shared.carrying.add());
        let job = move || {
            listener.serve(&own, socket, peer);
            drop(ticket);
        };
        if !shared.connections.spawn(job) {
            let kind = if self.published().is_some() { Kind::Published } else { Kind::HostPort };
            shared.journal.deny(kind, shared.too_many(self.address.to_string()));
        }
        Ok(())
    }

    fn serve(&self, shared: &Shared, accepted: OwnedFd, peer: Option<SocketAddr>) {
        let (mut record, dialled) = match &self.way {
            Way::In(Published { host, port }) => {
                let rule = format!("--publish {host}:{port}");
                let mut addresses = loopbacks(*port).to_vec();
                addresses.extend(shared.is_restricted.then_some(SocketAddr::from((OWN_V4, *port))));
                let dialled = dial::first_of(&addresses, |family| shared.namespace.tcp_socket(family));
                (Record::allowed(Kind::Published, format!("sandbox:{port}"), &rule), dialled)
            }
            Way::Out(Mirror { addresses, rule }) => {
                let record = Record::allowed(Kind::HostPort, self.address.to_string(), rule);
                (record, dial::first_of(addresses, dial::host_socket))
            }
        };
        let (dialled, address) = match dialled {
            Ok(dialled) => dialled,
            Err(errno) => {
                shared.journal.write(record.failed(errno));
                return crate::relay::reset(accepted.as_fd());
            }
        };
        let open = if let Some(Published { port, .. }) = self.published() {
            record.address = peer;
            Open { inside: dialled, outside: accepted, basis: Basis::Published(port) }
        } else {
            record.address = Some(address);
            Open { inside: accepted, outside: dialled, basis: Basis::Mirror(self.address) }
        };
        shared.journal.write(record);
        Arc::new(open).relay(shared, None, None);
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
