//! The few pieces of classic BPF that are put around libseccomp's output.

use aio_sys::{Result, fail};
use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

const INSTRUCTION_BYTES: usize = 8;
const RETURN: u32 = BPF_RET | BPF_K;
const JUMP: u32 = BPF_JMP | BPF_JA;
const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;
/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;

/// A conditional jump spans at most 255 instructions, and a search has up to two for each range.
const MAX_RANGES: usize = 128;

/// The kernel's limit on one program.
const MAX_INSTRUCTIONS: usize = 4096;

type Instruction = [u8; INSTRUCTION_BYTES];

fn instruction(code: u32, if_true: u8, if_false: u8, operand: u32) -> Instruction {
    let ([a, b], [c, d, e, f]) = ((code as u16).to_ne_bytes(), operand.to_ne_bytes());
    [a, b, if_true, if_false, c, d, e, f]
}

fn returned(found: &Instruction) -> Option<u32> {
    let [a, b, _, _, operand @ ..] = *found;
    (u32::from(u16::from_ne_bytes([a, b])) == RETURN).then_some(u32::from_ne_bytes(operand))
}

pub fn check_length(program: &[u8]) -> Result<()> {
    if program.len() > MAX_INSTRUCTIONS * INSTRUCTION_BYTES {
        fail!("the seccomp filter is longer than the kernel's limit of {MAX_INSTRUCTIONS} instructions");
    }
    Ok(())
}

/// Replaces each value that `program` returns.
pub fn map_results(program: &mut [u8], map: impl Fn(u32) -> u32) {
    for found in program.as_chunks_mut().0 {
        if let Some(value) = returned(found) {
            *found = instruction(RETURN, 0, 0, map(value));
        }
    }
}

/// Appends `next`, which then decides every call that `program` allowed.
pub fn chain(program: &mut Vec<u8>, next: &[u8]) {
    for (to_end, found) in (0..).zip(program.as_chunks_mut().0.iter_mut().rev()) {
        if returned(found) == Some(libc::SECCOMP_RET_ALLOW) {
            *found = instruction(JUMP, 0, 0, to_end);
        }
    }
    program.extend_from_slice(next);
}

/// The first call number of a range, and its result. `None` leaves it to the code that follows.
pub type Range = (u32, Option<u32>);

/// Code that decides calls by binary search, in the ranges of their `AUDIT_ARCH` value. A call with
/// another value gets `otherwise`.
///
/// The kernel runs a new filter once for every call number, so installing it costs in proportion to the
/// path's length. Neighbouring numbers mostly share a result, which keeps a search over ranges short.
pub fn dispatch(tables: &[(u32, Vec<Range>)], otherwise: u32) -> Vec<u8> {
    let mut code = vec![instruction(RETURN, 0, 0, otherwise)];
    for (arch, ranges) in tables.iter().rev() {
        let search = search(ranges, code.len());
        let head = [
            instruction(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, *arch),
            instruction(JUMP, 0, 0, search.len() as u32 + 1),
            instruction(LOAD, 0, 0, NUMBER),
        ];
        code.splice(..0, head.into_iter().chain(search));
    }
    code.insert(0, instruction(LOAD, 0, 0, ARCH));
    code.into_flattened()
}

/// `after` counts the instructions between this search and the code that takes undecided calls.
fn search(ranges: &[Range], after: usize) -> Vec<Instruction> {
    if ranges.len() > MAX_RANGES {
        let (low, high) = ranges.split_at(ranges.len() / 2);
        let high_code = search(high, after);
        let low_code = search(low, after + high_code.len());
        return [
            vec![at_least(high[0].0, 0, 1), instruction(JUMP, 0, 0, low_code.len() as u32)],
            low_code,
            high_code,
        ]
        .concat();
    }
    // The comparisons, one fewer than the ranges, are followed by each distinct result once.
    let mut results: Vec<_> = ranges.iter().map(|(_, result)| *result).collect();
    results.sort_unstable();
    results.dedup();
    let mut code = Vec::new();
    compare(ranges, &|result| ranges.len() - 1 + results.partition_point(|known| *known < result), &mut code);
    for (to_end, result) in (after..after + results.len()).rev().zip(&results) {
        code.push(
            result.map_or(instruction(JUMP, 0, 0, to_end as u32), |result| instruction(RETURN, 0, 0, result)),
        );
    }
    code
}

/// Appends the comparisons for `ranges`, and returns the position that decides among them.
fn compare(
    ranges: &[Range],
    position_of: &dyn Fn(Option<u32>) -> usize,
    code: &mut Vec<Instruction>,
) -> usize {
    let (low, high) = ranges.split_at(ranges.len() / 2);
    if low.is_empty() {
        return position_of(high[0].1);
    }
    let here = code.len();
    code.push(Instruction::default());
    let [if_false, if_true] = [low, high].map(|half| (compare(half, position_of, code) - here - 1) as u8);
    code[here] = at_least(high[0].0, if_true, if_false);
    here
}

fn at_least(number: u32, if_true: u8, if_false: u8) -> Instruction {
    instruction(BPF_JMP | BPF_JGE | BPF_K, if_true, if_false, number)
}
