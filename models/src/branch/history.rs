//! The path of taken branches, and hashes of its latest stretches.
//!
//! Intel's register is updated as `history = history << 2 ^ footprint`, with a footprint of 16 address bits. Its low 14
//! bits can still change; the two above them are final, and go into a rolling polynomial hash. The hash of any length
//! of history is then one subtraction from an earlier value of that hash, however long the register is.

use crate::hash::{GOLDEN, mix};
use crate::{BranchSpec, Guess, PredictorKind};

const KEPT: usize = (BranchSpec::MAX_HISTORY as usize + 1).next_power_of_two();
const OPEN_BITS: u32 = 14;
const OTHER_ODD: u64 = 0xd6e8_feb8_6659_fd93;

/// For each footprint bit, from bit 0 up: the bit of the branch's last byte, and the bit of its target that is XORed
/// in. From jiegec/cpu, which reproduces Yavarzadeh and others, "Half&Half".
struct Footprint {
    branch: [u8; 16],
    /// For each of the target's bits 0 to 5, its footprint bit.
    target: [u8; 6],
}

const HASWELL: Footprint =
    Footprint { branch: [6, 7, 10, 11, 14, 15, 4, 5, 8, 9, 12, 13, 16, 17, 18, 19], target: [0, 1, 2, 3, 4, 5] };
const SKYLAKE: Footprint =
    Footprint { branch: [3, 4, 7, 8, 11, 12, 5, 6, 9, 10, 13, 14, 15, 16, 17, 18], target: [0, 1, 2, 3, 4, 5] };
const ICELAKE: Footprint =
    Footprint { branch: [3, 4, 5, 6, 7, 8, 9, 10, 0, 1, 2, 11, 12, 13, 14, 15], target: [0, 1, 8, 9, 10, 11] };

fn intel_footprint(predictor: PredictorKind) -> Option<&'static Footprint> {
    match predictor {
        PredictorKind::PathHaswell => Some(&HASWELL),
        PredictorKind::PathSkylake => Some(&SKYLAKE),
        PredictorKind::PathIcelake => Some(&ICELAKE),
        _ => None,
    }
}

/// What a branch ending at `last_byte` adds to the history, and what a jump to `target` adds. Where the hardware's hash
/// is unknown, all address bits are mixed, so that no two paths are confused by an invented rule.
pub(super) fn footprints(predictor: PredictorKind, last_byte: u64, target: u64) -> (u16, u16) {
    let Some(footprint) = intel_footprint(predictor) else { return (mix(last_byte) as u16, mix(!target) as u16) };
    let as_branch = footprint.branch.iter().zip(0..).map(|(&from, to)| (last_byte >> from & 1) << to);
    let as_target = footprint.target.iter().zip(0..).map(|(&to, from)| (target >> from & 1) << to);
    (as_branch.sum::<u64>() as u16, as_target.sum::<u64>() as u16)
}

#[derive(Clone, Debug)]
pub(super) struct History {
    /// How many of a footprint's bits later ones overlap: none where it is not Intel's.
    open_bits: u32,
    open_mask: u32,
    open: u32,
    hash: u64,
    /// What scatters the hashes, which is where one guess differs from another.
    scatter: u64,
    /// The hash after each of the latest taken branches, as a ring.
    earlier: Box<[u64; KEPT]>,
    taken: usize,
}

/// A length of history.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    steps: usize,
    /// What the hash is multiplied by in that many steps, times what scatters it.
    power: u64,
}

impl History {
    pub fn new(predictor: PredictorKind, guess: Guess) -> Self {
        let open_bits = if intel_footprint(predictor).is_some() { OPEN_BITS } else { 0 };
        let scatter = guess.multiplier(1);
        Self {
            open_bits,
            open_mask: (1 << open_bits) - 1,
            open: 0,
            hash: 0,
            scatter,
            earlier: Box::new([0; KEPT]),
            taken: 0,
        }
    }

    /// The window of a model's `history` length: bits of Intel's register, at least 14, and otherwise taken branches.
    pub fn window(&self, length: u32) -> Window {
        let steps = if self.open_bits == 0 { length } else { length.saturating_sub(OPEN_BITS).div_ceil(2) };
        Window { steps: steps as usize, power: GOLDEN.wrapping_pow(steps).wrapping_mul(self.scatter) }
    }

    /// The window over the latest `count` taken branches.
    pub fn window_of_branches(&self, count: u32) -> Window {
        self.window(if self.open_bits == 0 { count } else { 2 * count })
    }

    #[inline(always)]
    pub fn push(&mut self, footprint: u16) {
        let low = self.open << 2 ^ u32::from(footprint);
        self.open = low & self.open_mask;
        self.hash = self.hash.wrapping_add((low >> self.open_bits).into()).wrapping_mul(GOLDEN);
        self.taken = self.taken.wrapping_add(1);
        self.earlier[self.taken % KEPT] = self.hash;
    }

    /// A hash of an address and the history in a window. Its high bits are the good ones.
    #[inline(always)]
    pub fn hash(&self, window: Window, address: u64) -> u64 {
        let before = self.earlier[self.taken.wrapping_sub(window.steps) % KEPT].wrapping_mul(window.power);
        let recent = (address << OPEN_BITS | u64::from(self.open)).wrapping_mul(OTHER_ODD);
        self.hash.wrapping_add(recent).wrapping_mul(self.scatter).wrapping_sub(before)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skylake_footprints_take_the_published_bits() {
        let footprint = |branch, target| {
            let (as_branch, as_target) = footprints(PredictorKind::PathSkylake, branch, target);
            as_branch ^ as_target
        };
        assert_eq!([footprint(1 << 3, 0), footprint(1 << 5, 0), footprint(1 << 18, 0)], [1, 1 << 6, 1 << 15]);
        assert_eq!([footprint(1 << 3, 1), footprint(1 << 12, 1 << 5), footprint(7 | 1 << 19, 1 << 6)], [0; 3]);
    }

    #[test]
    fn hashes_are_equal_exactly_when_the_registers_are() {
        for bits in [14, 22, 58, 126] {
            let mut history = History::new(PredictorKind::PathSkylake, Guess::default());
            let mut register = 0u128;
            let (mut by_register, mut by_hash) = (std::collections::HashMap::new(), std::collections::HashMap::new());
            for step in 0..20_000 {
                // Mostly one footprint, so that long histories recur, and two that can cancel.
                let footprint = [0x8001, 0x0004, 0x0010].get(mix(step) as usize % 64).copied().unwrap_or(0);
                history.push(footprint);
                register = (register << 2 ^ u128::from(footprint)) & ((1 << bits) - 1);
                let hash = history.hash(history.window(bits), 0x401000);
                assert_eq!(*by_register.entry(register).or_insert(hash), hash);
                assert_eq!(*by_hash.entry(hash).or_insert(register), register);
            }
            assert!(by_hash.len() > 4 && by_hash.len() < 19_000);
        }
    }
}
