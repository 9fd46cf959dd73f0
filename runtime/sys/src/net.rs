//! The loopback interface, descriptors sent over sockets, and what a gateway needs of sockets and namespaces.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::net::Ipv6Addr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Result;
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sendmsg,
    socket_with,
};

use crate::check;

/// Brings up `lo` in the calling thread's network namespace, and returns that namespace.
pub fn loopback_up() -> Result<OwnedFd> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    let ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    let request = libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags } };
    // SAFETY: SIOCSIFFLAGS copies in one `ifreq`, uses the two fields set above, and writes nothing back.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })?;
    // SAFETY: SIOCGSKNS takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS as _))
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Sends `bytes` and, with them, `fd`. Returns how many were sent.
pub fn send_with(socket: BorrowedFd<'_>, bytes: &[u8], fd: Option<BorrowedFd<'_>>) -> Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if fd.is_some() {
        control.push(SendAncillaryMessage::ScmRights(fd.as_slice()));
    }
    rustix::io::retry_on_intr(|| sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))
}

/// The user namespace that `namespace` belongs to.
pub fn owner_of(namespace: BorrowedFd<'_>) -> Result<OwnedFd> {
    // SAFETY: NS_GET_USERNS takes no argument, and returns a new descriptor that nothing else owns.
    unsafe {
        check(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS as _))
            .map(|fd| OwnedFd::from_raw_fd(fd as RawFd))
    }
}

/// Socket options that are one integer, and that `rustix` lacks.
#[derive(Clone, Copy)]
pub enum Setting {
    Mark,
    /// Use an address that is not local, of either family.
    Transparent,
    Repair,
    HeaderIncludedV4,
    HeaderIncludedV6,
    /// For [`receive_v6`].
    TellDestinationV6,
}

pub fn set(socket: BorrowedFd<'_>, setting: Setting, value: i32) -> Result<()> {
    let (level, name) = match setting {
        Setting::Mark => (libc::SOL_SOCKET, libc::SO_MARK),
        Setting::Transparent => (libc::SOL_IP, libc::IP_TRANSPARENT),
        Setting::Repair => (libc::SOL_TCP, libc::TCP_REPAIR),
        Setting::HeaderIncludedV4 => (libc::SOL_IP, libc::IP_HDRINCL),
        Setting::HeaderIncludedV6 => (libc::SOL_IPV6, libc::IPV6_HDRINCL),
        Setting::TellDestinationV6 => (libc::SOL_IPV6, libc::IPV6_RECVPKTINFO),
    };
    let (value, size) = ((&raw const value).cast(), size_of::<i32>() as libc::socklen_t);
    // SAFETY: each of these options copies in one `int`, and keeps no pointer.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, value, size) }).map(drop)
}

/// Makes the socket receive only what the classic BPF `program` accepts.
pub fn attach_filter(socket: BorrowedFd<'_>, program: &[libc::sock_filter]) -> Result<()> {
    let len = program.len().try_into().map_err(|_| rustix::io::Errno::INVAL)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let (value, size) = ((&raw const program).cast(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel copies the `len` instructions that the slice has, and writes to neither.
    check(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, size)
    })
    .map(drop)
}

/// Receives from a raw IPv6 socket, which leaves out the IP header. Returns the length, the source and the
/// destination.
pub fn receive_v6(socket: BorrowedFd<'_>, buffer: &mut [u8]) -> Result<(usize, Ipv6Addr, Ipv6Addr)> {
    #[repr(C)]
    struct Control {
        header: libc::cmsghdr,
        info: libc::in6_pktinfo,
    }
    // SAFETY: these C structures are integers and pointers, for which zero is a value.
    let (mut message, mut source, mut control): (libc::msghdr, libc::sockaddr_in6, Control) =
        unsafe { std::mem::zeroed() };
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_name, message.msg_namelen) = ((&raw mut source).cast(), size_of_val(&source) as _);
    (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of_val(&control) as _);
    // SAFETY: the kernel writes within the three areas, each of which is given with its size and is borrowed
    // by nothing else.
    let length = check(unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0) } as i64)?;
    Ok((length as usize, source.sin6_addr.s6_addr.into(), control.info.ipi6_addr.s6_addr.into()))
}
