//! Runs a compiled filter on one call, as the kernel would.

pub fn run(program: &[u8], arch: u32, number: u32, arguments: [u64; 6]) -> u32 {
    let mut data = [number.to_ne_bytes(), arch.to_ne_bytes(), [0; 4], [0; 4]].concat();
    data.extend(arguments.iter().flat_map(|argument| argument.to_ne_bytes()));
    let (mut at, mut value) = (0, 0);
    loop {
        let [a, b, if_true, if_false, operand @ ..] = program.as_chunks::<8>().0[at];
        let operand = u32::from_ne_bytes(operand);
        let branch = |holds| usize::from(if holds { if_true } else { if_false });
        match u16::from_ne_bytes([a, b]) {
            0x20 => value = u32::from_ne_bytes(data.as_chunks().0[operand as usize / 4]),
            0x54 => value &= operand,
            0x05 => at += operand as usize,
            0x15 => at += branch(value == operand),
            0x25 => at += branch(value > operand),
            0x35 => at += branch(value >= operand),
            0x06 => return operand,
            code => panic!("unexpected instruction {code:#x}"),
        }
        at += 1;
    }
}
