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
    let Some((id, question)) = read_query(bytes) else { return };
    let query = Query { socket: socket.clone(), client, id, question };
    let name = match name_in(&query.question) {
        Ok(name) => name,
        Err(text) => return query.deny(shared, Denial::new(text, "it is not a valid name", None)),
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
        if let Some(bytes) = write_reply(self.id, &self.question, code, address) {
            let _ = self.socket.send_to(&bytes, self.client);
        }
    }
}

/// The id and the question of a standard query that has only one.
pub fn read_query(bytes: &[u8]) -> Option<(u16, Question<'static>)> {
    let packet = Packet::parse(bytes).ok()?;
    let [question] = packet.questions.as_slice() else { return None };
    let is_query = !packet.has_flags(PacketFlag::RESPONSE) && packet.opcode() == OPCODE::StandardQuery;
    is_query.then(|| (packet.id(), question.clone().into_owned()))
}

/// The error is what stands in the name's place, safe to print.
pub fn name_in(question: &Question<'_>) -> Result<HostName, String> {
    let labels: Vec<&[u8]> = question.qname.as_bytes().collect();
    let text = labels.join(&b'.');
    let name = str::from_utf8(&text).ok().filter(|_| labels.iter().all(|label| !label.contains(&b'.')));
    name.and_then(|name| name.parse().ok()).ok_or_else(|| escaped(OsStr::from_bytes(&text)).to_string())
}

pub fn write_reply(
    id: u16,
    question: &Question<'_>,
    code: RCODE,
    address: Option<IpAddr>,
) -> Option<Vec<u8>> {
    let mut reply = Packet::new_reply(id);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    *reply.rcode_mut() = code;
    reply.questions.push(question.clone());
    let data = address.map(|address| match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    });
    let name = &question.qname;
    reply.answers.extend(data.map(|data| ResourceRecord::new(name.clone(), CLASS::IN, TTL_SECONDS, data)));
    reply.build_bytes_vec_compressed().ok()
}
