//! The sandbox's name server. It sends nothing of a query on, but a name that is allowed.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use aio_profiles::HostName;
use aio_sys::text::escaped;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};

use crate::gateway::Shared;
use crate::journal::{Denial, Kind, Record};
use crate::lock;
use crate::resolver::{Failure, Lookup};

/// Long enough for the queries of both families to share a lookup.
const MAX_AGE: Duration = Duration::from_secs(1);
const TTL_SECONDS: u32 = 30;
/// A program that finds no IPv6 address for these in the sandbox's `/etc/hosts` asks here next.
const OWN_NAMES: [&str; 2] = ["sandbox", "localhost"];

struct Query {
    socket: Arc<UdpSocket>,
    client: SocketAddr,
    id: u16,
    question: Question<'static>,
}

pub fn serve(shared: &Arc<Shared>, socket: &Arc<UdpSocket>, bytes: &[u8], client: SocketAddr) {
    let Ok(packet) = Packet::parse(bytes) else { return };
    let [question] = packet.questions.as_slice() else { return };
    if packet.has_flags(PacketFlag::RESPONSE) || packet.opcode() != OPCODE::StandardQuery {
        return;
    }
    let query =
        Query { socket: socket.clone(), client, id: packet.id(), question: question.clone().into_owned() };
    let labels: Vec<&[u8]> = question.qname.as_bytes().collect();
    let text = labels.join(&b'.');
    let name = str::from_utf8(&text).ok().filter(|_| labels.iter().all(|label| !label.contains(&b'.')));
    let Some(name) = name.and_then(|name| name.parse::<HostName>().ok()) else {
        let text = escaped(OsStr::from_bytes(&text)).to_string();
        return query.deny(shared, Denial::new(text, "it is not a valid name", None));
    };
    let rules = shared.rules();
    let Some(entry) = rules.for_lookup(&name) else {
        return query.deny(shared, Denial::unlisted(name.to_string()));
    };
    let record = Record::allowed(Kind::Lookup, name.to_string(), &entry.rule);
    let wanted = query.question.qtype;
    let (known, v4, v6) = lock(&shared.names).give(&name);
    let address: Option<IpAddr> = match wanted {
        QTYPE::TYPE(TYPE::A) => Some(v4.into()),
        QTYPE::TYPE(TYPE::AAAA) if shared.has_ipv6 => Some(v6.into()),
        _ => None,
    };
    // Behind a proxy the host may be unable to resolve it.
    if address.is_none() || shared.proxies.may_serve(&name) {
        return query.allow(shared, record, Ok(Vec::new()), address);
    }
    if let Some(found) = known.recent(MAX_AGE) {
        return query.allow(shared, record, found, address);
    }
    let query = Arc::new(query);
    let (own, waiting, pending) = (shared.clone(), query.clone(), record.clone());
    let job = move || waiting.allow(&own, pending, known.resolve(MAX_AGE), address);
    if !shared.lookups.spawn(job) {
        shared.journal.write(record.failed("too many lookups are under way"));
        query.reply(RCODE::ServerFailure, None);
    }
}

impl Query {
    fn allow(&self, shared: &Shared, record: Record, found: Lookup, address: Option<IpAddr>) {
        let Err(failure) = found else {
            shared.journal.write(record);
            return self.reply(RCODE::NoError, address);
        };
        shared.journal.write(record.failed(failure.text()));
        self.reply(
            if failure == Failure::NoSuchName { RCODE::NameError } else { RCODE::ServerFailure },
            None,
        );
    }

    /// Programs ask for other records in passing, as apt does for SRV, and do as well without.
    fn deny(&self, shared: &Shared, denial: Denial) {
        let wants_address = matches!(self.question.qtype, QTYPE::TYPE(TYPE::A | TYPE::AAAA));
        if wants_address && !OWN_NAMES.contains(&denial.destination.as_str()) {
            shared.journal.deny(Kind::Lookup, denial);
        } else {
            shared.journal.write(Record::denied(Kind::Lookup, &denial));
        }
        self.reply(RCODE::NameError, None);
    }

    fn reply(&self, code: RCODE, address: Option<IpAddr>) {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        *reply.rcode_mut() = code;
        reply.questions.push(self.question.clone());
        let data = address.map(|address| match address {
            IpAddr::V4(address) => RData::A(address.into()),
            IpAddr::V6(address) => RData::AAAA(address.into()),
        });
        let name = &self.question.qname;
        reply
            .answers
            .extend(data.map(|data| ResourceRecord::new(name.clone(), CLASS::IN, TTL_SECONDS, data)));
        if let Ok(bytes) = reply.build_bytes_vec_compressed() {
            let _ = self.socket.send_to(&bytes, self.client);
        }
    }
}
