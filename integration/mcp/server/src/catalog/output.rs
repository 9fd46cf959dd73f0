//! A run's two streams, of which only the start and the end are kept.

use std::collections::VecDeque;

/// Of both streams together.
pub const MAX_BYTES: usize = 64 << 10;
/// What is left of longer output, beside the lines that say so.
const KEPT_BYTES: usize = 63_000;
/// This much of each stream's start is shown whatever follows, so it need not wait for the end.
const HEAD_BYTES: usize = 15_000;
/// Kept beyond that, to finish a character and see the next one start.
const SPARE_BYTES: usize = 4;

#[derive(Default)]
pub struct Output([Stream; 2]);

#[derive(Default)]
struct Stream {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Stream {
    /// At most `share` bytes, and a line in place of the rest. It starts with [`Self::head`] unless `share` is small.
    fn cut(&self, share: usize) -> Vec<u8> {
        let mut all = Vec::from_iter(self.head.iter().chain(&self.tail).copied());
        if self.total <= share as u64 {
            return all;
        }
        // Neither cut falls within a character.
        let boundary =
            |from: usize| (from..all.len()).take(4).find(|at| all[*at] & 0xc0 != 0x80).unwrap_or(from);
        let head = HEAD_BYTES.min(share / 2);
        let (end, start) = (boundary(head), boundary(all.len() - (share - head)));
        let omitted = self.total - (end + all.len() - start) as u64;
        let notice = format!("\n[{omitted} bytes omitted: the output is cut to 64 KB]\n");
        all.splice(end..start.max(end), notice.bytes());
        all
    }
}

impl Output {
    /// Returns the part of `bytes` that belongs to the stream's start.
    pub fn add<'a>(&mut self, stream: usize, bytes: &'a [u8]) -> &'a [u8] {
        let Stream { head, tail, total } = &mut self.0[stream];
        let (start, rest) = bytes.split_at(bytes.len().min(HEAD_BYTES + SPARE_BYTES - head.len()));
        let shown = start.len().min(HEAD_BYTES.saturating_sub(head.len()));
        head.extend(start);
        tail.extend(rest);
        tail.drain(..tail.len().saturating_sub(MAX_BYTES));
        *total += bytes.len() as u64;
        &start[..shown]
    }

    fn total(&self) -> u64 {
        self.0[0].total + self.0[1].total
    }

    /// Each stream gets half, and what the other leaves over.
    fn within(&self, budget: usize) -> [Vec<u8>; 2] {
        [0, 1].map(|at| {
            let other = self.0[1 - at].total;
            let fits = self.total() <= budget as u64;
            self.0[at].cut(budget - if fits { 0 } else { other.min(budget as u64 / 2) as usize })
        })
    }

    fn budget(&self) -> usize {
        if self.total() <= MAX_BYTES as u64 { MAX_BYTES } else { KEPT_BYTES }
    }

    /// What follows all that [`add`](Self::add) has returned, and whether any was left out.
    pub fn ends(&self) -> ([Vec<u8>; 2], bool) {
        let mut streams = self.within(self.budget());
        streams.iter_mut().for_each(|bytes| drop(bytes.drain(..bytes.len().min(HEAD_BYTES))));
        (streams, self.total() > MAX_BYTES as u64)
    }

    /// The streams, and whether any was left out. A byte that is no UTF-8 takes three here, so fewer may fit.
    pub fn texts(&self) -> ([String; 2], bool) {
        let mut budget = self.budget();
        loop {
            let texts = self.within(budget).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            if texts[0].len() + texts[1].len() <= MAX_BYTES {
                return (texts, self.total() > budget as u64);
            }
            budget = budget * 3 / 4;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_output_fits_and_keeps_the_start_and_end_of_both_streams() {
        let sizes = [0, 1, HEAD_BYTES, KEPT_BYTES / 2 + 1, MAX_BYTES / 2, MAX_BYTES, MAX_BYTES + 1, 200_000];
        for (unit, sizes) in ["a".as_bytes(), "€".as_bytes(), b"\xff"]
            .into_iter()
            .flat_map(|unit| sizes.into_iter().flat_map(move |out| sizes.map(|err| (unit, [out, err]))))
        {
            let written = sizes.map(|size| unit.repeat(size / unit.len()));
            let (mut output, mut shown) = (Output::default(), [Vec::new(), Vec::new()]);
            for at in [0, 1] {
                written[at].chunks(7000).for_each(|chunk| shown[at].extend(output.add(at, chunk)));
            }
            let (ends, is_cut) = output.ends();
            shown.iter_mut().zip(ends).for_each(|(shown, end)| shown.extend(end));
            assert!(shown.concat().len() <= MAX_BYTES && is_cut == (written.concat().len() > MAX_BYTES));
            assert_eq!(shown != written, is_cut, "{sizes:?}");
            let text = output.texts().0.concat();
            assert!(text.len() <= MAX_BYTES && (unit == b"\xff" || !text.contains('\u{fffd}')), "{sizes:?}");
            for (shown, written) in shown.iter().zip(&written) {
                let edge = written.len().min(HEAD_BYTES);
                assert!(
                    shown.starts_with(&written[..edge]) && shown.ends_with(&written[written.len() - edge..])
                );
            }
        }
    }
}
