//! The eBPF program that enforces a device policy on cgroup v2.

use std::fs::File;
use std::os::fd::AsFd;

use aio_sys::bpf::{DeviceFilter, Instruction};
use aio_sys::{Context, Result};

use super::devices::{ANY_ACCESS, Policy, Rule};
use crate::cgroup::group::Group;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const XOR: u8 = 0xa7;
const SHIFT_RIGHT: u8 = 0x77;
const SET: u8 = 0xb7;
const SKIP_IF_EQUAL: u8 = 0x15;
const SKIP_IF_DIFFERENT: u8 = 0x55;
const EXIT: u8 = 0x95;

const VERDICT: u8 = 0;
const CONTEXT: u8 = 1;
const SCRATCH: u8 = 2;

/// Offsets in `struct bpf_cgroup_dev_ctx`. The first word is `access << 16 | kind`.
const ACCESS_AND_KIND: i16 = 0;
const MAJOR: i16 = 4;
const MINOR: i16 = 8;
const BLOCK: i32 = 1;
const CHARACTER: i32 = 2;

/// With `replace`, the filters that the group had are taken off once the new one is on.
pub fn attach(policy: &Policy, group: &Group, replace: bool) -> Result<()> {
    let folder = File::open(group.path()).context(|| format!("cannot open {group}"))?;
    let old = if replace { DeviceFilter::attached_to(folder.as_fd()) } else { Ok(Vec::new()) };
    let old = old.context(|| format!("cannot list the device filters of {group}"))?;
    if !policy.allows_by_default || !policy.exceptions.is_empty() {
        let filter = DeviceFilter::load(&assemble(policy)).context(|| "cannot load the device filter")?;
        filter.attach(folder.as_fd()).context(|| format!("cannot attach the device filter to {group}"))?;
    }
    let detached = old.iter().try_for_each(|filter| filter.detach(folder.as_fd()));
    detached.context(|| format!("cannot detach an earlier device filter from {group}"))
}

fn assemble(policy: &Policy) -> Vec<Instruction> {
    let exceptions = policy.exceptions.iter().flat_map(|rule| exception(*rule, !policy.allows_by_default));
    exceptions.chain(verdict(policy.allows_by_default)).collect()
}

/// Returns `allows` if the request matches `rule`, and otherwise runs on.
///
/// Each test loads its word afresh. The verifier then carries nothing from one rule to the next, and its
/// work stays in proportion to their number.
fn exception(rule: Rule, allows: bool) -> Vec<Instruction> {
    let load = |offset| Instruction::new(LOAD_WORD, SCRATCH, CONTEXT, offset, 0);
    let apply = |code, operand| Instruction::new(code, SCRATCH, 0, 0, operand);
    let kind = if rule.is_block { BLOCK } else { CHARACTER };
    // Each test leaves a word that tells a mismatch by the comparison with zero beside it.
    let mut tests =
        vec![(vec![load(ACCESS_AND_KIND), apply(AND, 0xffff), apply(XOR, kind)], SKIP_IF_DIFFERENT)];
    for (offset, number) in [(MAJOR, rule.major), (MINOR, rule.minor)] {
        tests.extend(number.map(|number| (vec![load(offset), apply(XOR, number as i32)], SKIP_IF_DIFFERENT)));
    }
    if rule.access != ANY_ACCESS {
        // A permission must cover all that is asked for. A denial need only touch it.
        let (mask, skip) = if allows {
            (ANY_ACCESS & !rule.access, SKIP_IF_DIFFERENT)
        } else {
            (rule.access, SKIP_IF_EQUAL)
        };
        tests.push((vec![load(ACCESS_AND_KIND), apply(SHIFT_RIGHT, 16), apply(AND, mask.into())], skip));
    }
    tests.into_iter().rev().fold(verdict(allows).to_vec(), |rest, (mut test, skip)| {
        test.push(Instruction::new(skip, SCRATCH, 0, rest.len() as i16, 0));
        test.extend(rest);
        test
    })
}

fn verdict(allows: bool) -> [Instruction; 2] {
    [Instruction::new(SET, VERDICT, 0, 0, allows.into()), Instruction::new(EXIT, 0, 0, 0, 0)]
}
