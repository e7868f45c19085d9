//! Feeds a parser inputs that are mutated from good ones. Every run makes the same inputs, unless
//! `FUZZ_SEED` names another seed. `FUZZ_SECONDS` goes on for that long, in place of a fixed count.

use std::{
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::{Duration, Instant},
};

const CASES: usize = 2000;
const MAX_LENGTH: usize = 64 << 10;
/// The edges of numbers, lengths, text and nesting.
const PIECES: &[&[u8]] = &[
    b"\0",
    b"\xff",
    b"\x7f",
    b"\x80",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"0",
    b"-1",
    b"65535",
    b"4294967295",
    b"18446744073709551615",
    b"1e999",
    b"\n",
    b"\r\n",
    b"\t",
    b" ",
    b"\"",
    b"'",
    b"\\",
    b"/",
    b"..",
    b"=",
    b"[",
    b"]",
    b"{",
    b"}",
    b"\x1b",
    b"\xc3\xa9",
    b"\xe6\x97\xa5",
    b"\xf0\x9f\x99\x82",
    b"\xef\xbb\xbf",
    b"\xcc\x81",
    b"\xc2\xa0",
];

/// SplitMix64.
pub struct Random(u64);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        usize::try_from(mixed >> 32).expect("it has 32 bits") % limit
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    /// One of `seeds`, with a few changes.
    pub fn mutant(&mut self, seeds: &[impl AsRef<[u8]>]) -> Vec<u8> {
        let mut input = self.pick(seeds).as_ref().to_vec();
        for _ in 0..1 << self.below(4) {
            let start = self.below(input.len() + 1);
            let end = input.len().min(start + self.below(12));
            let piece = self.pick(PIECES).to_vec();
            let (end, new) = match self.below(8) {
                0 => (end, Vec::new()),
                1 => (start, piece),
                2 => (input.len().min(start + piece.len()), piece),
                3 => (start, input[start..end].repeat(1 << self.below(10))),
                4 => (input.len(), Vec::new()),
                5 => {
                    let other = self.pick(seeds).as_ref();
                    let rest = &other[self.below(other.len() + 1)..];
                    (end, rest[..self.below(rest.len() + 1)].to_vec())
                }
                _ => {
                    let flipped = input.get(start).map(|byte| byte ^ 1 << self.below(8));
                    (input.len().min(start + 1), Vec::from_iter(flipped))
                }
            };
            input.splice(start..end, new);
        }
        input.truncate(MAX_LENGTH);
        input
    }
}

/// Runs `case` many times. By default `cost` divides how many, for a case that is slow.
pub fn cases(cost: usize, mut case: impl FnMut(&mut Random)) {
    let number = |name| env::var(name).ok().map(|text| text.parse().expect("a whole number"));
    let mut random = Random(number("FUZZ_SEED").unwrap_or(1));
    match number("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds)) {
        Some(end) => {
            while Instant::now() < end {
                case(&mut random);
            }
        }
        None => (0..CASES / cost).for_each(|_| case(&mut random)),
    }
}

/// Runs `check` on each seed and on their mutants, and shows the input on which it panics.
pub fn bytes(seeds: &[impl AsRef<[u8]>], mut check: impl FnMut(&[u8])) {
    let mut check = |input: &[u8]| {
        let passed = catch_unwind(AssertUnwindSafe(|| check(input))).is_ok();
        assert!(passed, "on the input b\"{}\"", input.escape_ascii());
    };
    seeds.iter().for_each(|seed| check(seed.as_ref()));
    cases(1, |random| check(&random.mutant(seeds)));
}

pub fn text(seeds: &[&str], mut check: impl FnMut(&str)) {
    bytes(seeds, |input| check(&String::from_utf8_lossy(input)));
}
