//! How the values that a block logs become the addresses of its accesses.

use alignsim_traces::{Access, Block, BlockId, Extent, ModuleId};

use super::paths::{MOST_ACCESSES, Paths};
use crate::Run;

/// A run's addresses grow by this many at a time.
const GROWTH: usize = 1 << 14;

#[derive(Clone, Copy, Debug)]
struct Recipe {
    /// Where the block's accesses start in the full list.
    first_access: u32,
    accesses: u16,
    values: u16,
}

#[derive(Debug, Default)]
pub(super) struct Recipes {
    /// By block.
    recipes: Vec<Recipe>,
    accesses: Vec<Access>,
}

impl Recipes {
    /// The recipes for the accesses of those instructions that `keeps`, given a module and an address.
    pub fn new(blocks: &[Block], keeps: impl Fn(Option<ModuleId>, u64) -> bool) -> Self {
        let mut table = Self::default();
        let mut kept = Vec::new();
        for block in blocks {
            kept.clear();
            kept.extend(block.instructions().map(|(address, ..)| keeps(block.module, address)));
            let first = table.accesses.len();
            let is_kept = |access: &&Access| kept.get(usize::from(access.instruction)) != Some(&false);
            table.accesses.extend(block.accesses.iter().filter(is_kept));
            table.recipes.push(Recipe {
                first_access: first as u32,
                accesses: (table.accesses.len() - first) as u16,
                values: block.values.len() as u16,
            });
        }
        table
    }

    /// How many accesses a block has.
    pub fn accesses(&self, block: BlockId) -> usize {
        usize::from(self.recipes[block.index()].accesses)
    }

    /// A block's accesses, and how many values it logs.
    #[inline]
    pub fn of(&self, block: BlockId) -> (&[Access], usize) {
        let recipe = &self.recipes[block.index()];
        (&self.accesses[recipe.first_access as usize..][..recipe.accesses.into()], recipe.values.into())
    }

    /// Fills the run's addresses and amounts from the blocks' values. Gives up beyond `limit` accesses.
    pub fn expand(
        &self,
        paths: &mut Paths,
        mut blocks: &[BlockId],
        mut values: &[u64],
        limit: usize,
        run: &mut Run,
    ) -> Option<()> {
        run.amounts.clear();
        let mut filled = 0;
        while let [block, later @ ..] = blocks {
            if let Some(window) = values.first_chunk()
                && let Some(free) = run.addresses[filled..].first_chunk_mut()
                && let Some((path, length)) = paths.find(self, blocks)
            {
                filled += path.expand(length, window, free);
                values = &values[path.values_in(length)..];
                blocks = &blocks[length..];
                continue;
            }
            let (accesses, value_count) = self.of(*block);
            let end = filled + accesses.len();
            if end + MOST_ACCESSES > run.addresses.len() {
                (filled <= limit).then(|| run.addresses.resize(end + GROWTH, 0))?;
            }
            for (address, access) in run.addresses[filled..end].iter_mut().zip(accesses) {
                *address = access.address(values);
                if access.extent != Extent::Whole {
                    run.amounts.push(checked_amount(access.extent, values)?);
                }
            }
            filled = end;
            values = &values[value_count..];
            blocks = later;
        }
        run.addresses.truncate(filled);
        Some(())
    }
}

fn checked_amount(extent: Extent, values: &[u64]) -> Option<u64> {
    let amount = extent.amount(values);
    let is_too_long = matches!(extent, Extent::Repeated { .. }) && (amount as i64).unsigned_abs() > Run::MAX_PASSES;
    (!is_too_long).then_some(amount)
}

#[cfg(test)]
mod tests {
    use alignsim_traces::{AccessKind, Value};
    use rand::{Rng, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;

    fn random_block(dice: &mut Pcg64) -> Block {
        let most = if dice.random_bool(0.2) { 90 } else { 5 };
        let values = dice.random_range(1..most);
        let access = |dice: &mut Pcg64| Access {
            instruction: 0,
            kind: AccessKind::Read,
            size: 8,
            base: dice.random_bool(0.8).then(|| dice.random_range(0..values)),
            offset: dice.random(),
            extent: if dice.random_bool(0.02) { Extent::Repeated { count: 0 } } else { Extent::Whole },
        };
        let accesses = (0..dice.random_range(0..most)).map(|_| access(dice)).collect();
        Block { accesses, values: vec![Value::Strided; values.into()], ..Block::default() }
    }

    #[test]
    fn paths_give_the_addresses_that_blocks_do() {
        for mut dice in (0..40).map(Pcg64::seed_from_u64) {
            let blocks: Vec<Block> = (0..12).map(|_| random_block(&mut dice)).collect();
            let mut ids = Vec::new();
            let mut values = Vec::new();
            let mut expected = Vec::new();
            let mut at = 0;
            for _ in 0..1500 {
                at = (at + 1 + usize::from(dice.random_bool(0.1))) % blocks.len();
                let own: Vec<u64> = blocks[at].values.iter().map(|_| dice.random_range(0..1 << 30)).collect();
                expected.extend(blocks[at].accesses.iter().map(|access| access.address(&own)));
                values.extend(own);
                ids.push(BlockId(at as u32));
            }
            let mut run = Run::default();
            let paths = &mut Paths::new(blocks.len());
            Recipes::new(&blocks, |_, _| true).expand(paths, &ids, &values, usize::MAX, &mut run).unwrap();
            assert_eq!(run.addresses, expected);
        }
    }
}
