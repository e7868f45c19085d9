//! Notices an agent that goes round in circles.

use std::hash::{DefaultHasher, Hash, Hasher};

/// The longest cycle that is looked for, in steps.
const LONGEST_CYCLE: usize = 3;
const WARN_AT: usize = 4;
const STOP_AT: usize = 6;

pub const WARNING: &str = "You have taken the same steps several times, with the same results. Do \
    something else, or tell the user what stands in the way.";

#[derive(Debug, PartialEq)]
pub enum Progress {
    Fine,
    Repeating,
    Stuck,
}

#[derive(Default)]
pub struct Circles(Vec<u64>);

impl Circles {
    /// `step` is what was done and what came of it.
    pub fn add(&mut self, step: &impl Hash) -> Progress {
        let mut hasher = DefaultHasher::new();
        step.hash(&mut hasher);
        self.0.push(hasher.finish());
        self.0.drain(..self.0.len().saturating_sub(LONGEST_CYCLE * STOP_AT));
        let mut progress = Progress::Fine;
        for cycle in 1..=LONGEST_CYCLE {
            let pairs = self.0.iter().rev().zip(self.0.iter().rev().skip(cycle));
            let length = cycle + pairs.take_while(|(later, earlier)| later == earlier).count();
            if length >= cycle * STOP_AT {
                return Progress::Stuck;
            } else if length == cycle * WARN_AT {
                progress = Progress::Repeating;
            }
        }
        progress
    }
}

#[test]
fn cycles_are_warned_of_once_and_then_stopped() {
    let run = |steps: &str| {
        let mut circles = Circles::default();
        let sign = |step| ['.', 'w', 's'][circles.add(&step) as usize];
        steps.chars().map(sign).collect::<String>()
    };
    assert_eq!(run("xaaaaaa"), "....w.s");
    assert_eq!(run("abababababab"), ".......w...s");
    assert_eq!(run("aaabaaacaaadaaae"), ".".repeat(16));
}
