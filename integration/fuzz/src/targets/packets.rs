//! Part of `greetings`: the IP, TCP and UDP headers that a sandbox sends, and the answers that refuse them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use aio_net::fuzzed::Attempt;

const OWN_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const OWN_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1));

pub fn check(input: &[u8]) {
    if let Some(attempt) = Attempt::in_v4_packet(OWN_V4, true, input) {
        resets(attempt, &input[4 * usize::from(input[0] & 0xf)..], 12..20);
    }
    if let Some(attempt) = Attempt::in_v4_packet(OWN_V4, false, input) {
        let answer = attempt.unreachable();
        assert!(adds_up(&answer[20..]));
        let quoted = Attempt::in_v4_packet(OWN_V4, false, &answer[28..]).unwrap();
        assert_eq!((quoted.client, quoted.destination), (attempt.client, attempt.destination));
    }
    // The kernel reads an IPv6 header itself.
    if let Some((target, segment)) = input.split_first_chunk::<16>()
        && let Some(attempt) = Attempt::in_segment(OWN_V6, true, (OWN_V6, (*target).into()), segment)
    {
        resets(attempt, segment, 8..40);
    }
}

/// The client's kernel takes only a reset that has its ports, its next sequence number and a right checksum.
fn resets(attempt: Attempt, syn: &[u8], addresses: std::ops::Range<usize>) {
    let target = attempt.destination.ip().to_canonical();
    assert!(!target.is_loopback() && !target.is_unspecified() && target != attempt.client.ip());
    let packet = attempt.reset();
    let reset = &packet[addresses.end..];
    assert_eq!((&reset[..2], &reset[2..4]), (&syn[2..4], &syn[..2]));
    let number = |bytes: &[u8]| u32::from_be_bytes(*bytes.first_chunk().unwrap());
    assert_eq!(number(&reset[8..]), number(&syn[4..]).wrapping_add(1));
    assert!(adds_up(&[&packet[addresses], &[0, 6, 0, 20], reset].concat()));
}

fn adds_up(bytes: &[u8]) -> bool {
    let words = bytes.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word)));
    words.sum::<u32>().is_multiple_of(0xffff)
}
