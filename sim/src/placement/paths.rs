//! Paths: the blocks that usually follow a hot block, whose addresses are worked out together.
//!
//! A run may leave a path after any block. Which paths are learnt changes no result, since whatever they do not cover
//! goes block by block.

use alignsim_traces::{Access, BlockId, Extent};

use super::recipes::Recipes;

/// The most blocks and accesses in a path, and how many accesses are worked out at once.
const MOST_BLOCKS: usize = 16;
pub(super) const MOST_ACCESSES: usize = 64;
const GROUP: usize = 4;
/// The most values: all that a byte can index, so that they need no bounds checks.
const MOST_VALUES: usize = 256;
/// A block starts a path once it has been met so often outside one.
const HOT: u16 = 16;
/// With this many paths all are forgotten, which bounds their memory and follows a program into its next phase.
const MOST_PATHS: usize = 4096;
/// A path is learnt anew once runs have left out so many of its blocks. The more usual it is, the longer it lasts.
const MOST_WEAR: u32 = 4096;
/// Fills a path up. No program has that many blocks.
const NO_BLOCK: BlockId = BlockId(u32::MAX);

/// Blocks whose accesses are all whole.
#[derive(Clone, Debug)]
pub(super) struct Path {
    blocks: [BlockId; MOST_BLOCKS],
    length: usize,
    wear: u32,
    /// How many accesses, and values, come before each block.
    accesses_before: [u8; MOST_BLOCKS + 1],
    values_before: [u8; MOST_BLOCKS + 1],
    groups: [Group; MOST_ACCESSES / GROUP],
}

/// Each address is a value of the path, under a mask, plus an offset.
#[derive(Clone, Copy, Debug, Default)]
struct Group {
    offsets: [i64; GROUP],
    values: [u8; GROUP],
    /// All ones, or zero for a constant address.
    masks: [i8; GROUP],
}

impl Path {
    fn empty() -> Self {
        Self {
            blocks: [NO_BLOCK; MOST_BLOCKS],
            length: 0,
            wear: 0,
            accesses_before: [0; MOST_BLOCKS + 1],
            values_before: [0; MOST_BLOCKS + 1],
            groups: Default::default(),
        }
    }

    /// Adds a block that logs so many `values`, if it fits.
    fn extend(&mut self, block: BlockId, accesses: &[Access], values: usize) -> bool {
        let first_access = usize::from(self.accesses_before[self.length]);
        let first_value = self.values_before[self.length];
        let Ok(end_value) = u8::try_from(usize::from(first_value) + values) else { return false };
        let end_access = first_access + accesses.len();
        if end_access > MOST_ACCESSES || accesses.iter().any(|access| access.extent != Extent::Whole) {
            return false;
        }
        for (index, access) in (first_access..).zip(accesses) {
            let group = &mut self.groups[index / GROUP];
            group.offsets[index % GROUP] = access.offset;
            group.values[index % GROUP] = first_value + access.base.unwrap_or(0) as u8;
            group.masks[index % GROUP] = -i8::from(access.base.is_some());
        }
        self.blocks[self.length] = block;
        self.length += 1;
        self.accesses_before[self.length] = end_access as u8;
        self.values_before[self.length] = end_value;
        true
    }

    /// How many values its first `blocks` log.
    #[inline(always)]
    pub fn values_in(&self, blocks: usize) -> usize {
        self.values_before[blocks].into()
    }

    /// Works out the addresses of its first `blocks`, and says how many they are. It may write a few more.
    #[inline(always)]
    pub fn expand(&self, blocks: usize, values: &[u64; MOST_VALUES], addresses: &mut [u64; MOST_ACCESSES]) -> usize {
        let count = usize::from(self.accesses_before[blocks]);
        let groups = self.groups.iter().zip(addresses.as_chunks_mut::<GROUP>().0);
        for (group, addresses) in groups.take(count.div_ceil(GROUP)) {
            *addresses = std::array::from_fn(|index| {
                let base = values[usize::from(group.values[index])] & group.masks[index] as u64;
                base.wrapping_add_signed(group.offsets[index])
            });
        }
        count
    }
}

/// The paths that have been learnt.
#[derive(Clone, Debug)]
pub(super) struct Paths {
    /// By block: how often it was met, or from `HOT` on the number of its path.
    starts: Vec<u16>,
    paths: Vec<Path>,
}

impl Paths {
    /// None yet, in a program of so many blocks.
    pub fn new(blocks: usize) -> Self {
        Self { starts: vec![0; blocks], paths: Vec::new() }
    }

    /// The path that `upcoming` starts with, and how many of those blocks keep to it: one at least.
    #[inline(always)]
    pub fn find(&mut self, recipes: &Recipes, upcoming: &[BlockId]) -> Option<(&Path, usize)> {
        let upcoming = upcoming.first_chunk::<MOST_BLOCKS>()?;
        let start = &mut self.starts[upcoming[0].index()];
        if *start < HOT - 1 {
            *start += 1;
            return None;
        }
        let number = usize::from(start.wrapping_sub(HOT));
        if self.paths.get(number).is_none_or(|path| path.wear > MOST_WEAR) {
            self.learn(recipes, upcoming, number);
            return None;
        }
        let path = &mut self.paths[number];
        let kept = path.blocks.iter().zip(upcoming).take_while(|(own, next)| own == next).count();
        path.wear += (path.length - kept) as u32;
        (kept > 0).then_some((path, kept))
    }

    /// Makes a path of `upcoming`, in the place of the one with this number if there is one.
    #[cold]
    fn learn(&mut self, recipes: &Recipes, upcoming: &[BlockId; MOST_BLOCKS], number: usize) {
        let mut path = Path::empty();
        for &block in upcoming {
            // Ending where another begins keeps a long loop from starting a path at each of its blocks.
            let meets_another = path.length > MOST_BLOCKS / 2 && self.starts[block.index()] >= HOT;
            let (accesses, values) = recipes.of(block);
            if meets_another || !path.extend(block, accesses, values) {
                break;
            }
        }
        if let Some(worn) = self.paths.get_mut(number) {
            *worn = path;
            return;
        }
        if self.paths.len() == MOST_PATHS {
            self.paths.clear();
            self.starts.fill(0);
        }
        self.starts[upcoming[0].index()] = HOT + self.paths.len() as u16;
        self.paths.push(path);
    }
}

#[cfg(test)]
mod tests {
    use alignsim_traces::Block;

    use super::*;

    fn empty_blocks(count: usize) -> (Recipes, Paths) {
        (Recipes::new(&vec![Block::default(); count], |_, _| true), Paths::new(count))
    }

    /// How far a path covers three blocks that start with `first`, and then those from `rest` on.
    fn kept((recipes, paths): &mut (Recipes, Paths), first: u32, rest: u32) -> Option<usize> {
        let upcoming: Vec<_> = [first, 1, 2].into_iter().chain(rest..).take(MOST_BLOCKS).map(BlockId).collect();
        paths.find(recipes, &upcoming).map(|(_, kept)| kept)
    }

    #[test]
    fn a_hot_path_is_followed_as_far_as_a_run_keeps_to_it_and_gives_way_to_a_more_usual_one() {
        let program = &mut empty_blocks(100);
        (0..HOT).for_each(|_| assert_eq!(kept(program, 0, 10), None));
        assert_eq!([kept(program, 0, 10), kept(program, 0, 50)], [Some(MOST_BLOCKS), Some(3)]);
        (0..MOST_WEAR).for_each(|_| _ = kept(program, 0, 50));
        assert_eq!([kept(program, 0, 10), kept(program, 0, 50)], [Some(3), Some(MOST_BLOCKS)]);
    }

    #[test]
    fn their_number_is_bounded() {
        let program = &mut empty_blocks(2 * MOST_PATHS);
        for first in 100..2 * MOST_PATHS as u32 {
            assert_eq!((0..=HOT).filter_map(|_| kept(program, first, 10)).last(), Some(MOST_BLOCKS));
            assert!(program.1.paths.len() <= MOST_PATHS);
        }
    }
}
