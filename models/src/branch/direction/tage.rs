//! Tagged tables over ever longer histories (Seznec and Michaud, 2006), which is also the shape of Intel's predictor.
//!
//! The longest history that has an entry decides, and a table of counters by address is the fallback. A wrong guess
//! makes an entry in a longer table, in place of one that has not been useful. A new branch is taken for not
//! taken, and then expected to repeat its first outcome, so one that never changes takes no tagged entry.

use super::counters::step;
use super::{BranchSite, History, Predictor};
use crate::BranchSpec;
use crate::branch::history::Window;
use crate::parking::{Shelf, Shelve};

const WAYS: usize = 4;
/// One in this many new entries takes the flag of usefulness from a neighbour.
const AGEING: usize = 8;
/// Tags are odd, so that none matches an empty way.
const EMPTY: u16 = 0;

/// An entry's state is a three-bit counter, and a flag for having been right where the fallback was wrong.
const STATES: usize = 16;
const COUNTER: u8 = 7;
const WEAKLY_TAKEN: u8 = 4;
const USEFUL: u8 = 8;

/// The next state, by the state, the fallback's prediction and the outcome.
const NEXT_STATE: [[[u8; 2]; 2]; STATES] = {
    const fn next(state: u8, fallback: bool, taken: bool) -> u8 {
        let (counter, prediction) = (state & COUNTER, state & WEAKLY_TAKEN != 0);
        let counter = if taken { counter + (counter < COUNTER) as u8 } else { counter.saturating_sub(1) };
        counter | if prediction == fallback { state & USEFUL } else { USEFUL * (prediction == taken) as u8 }
    }
    let (mut table, mut index) = ([[[0; 2]; 2]; STATES], 0);
    while index < 4 * STATES {
        table[index / 4][index / 2 % 2][index % 2] = next(index as u8 / 4, index / 2 % 2 == 1, index % 2 == 1);
        index += 1;
    }
    table
};

#[derive(Clone, Debug)]
pub(in crate::branch) struct Tage {
    base: Vec<BaseEntry>,
    tables: Vec<Table>,
    /// The sets of each table, back to back.
    sets: Vec<Set>,
    /// Shifts a hash down to the bits of the index that it supplies.
    index_shift: u32,
    /// On Intel's cores one address bit goes into the index unhashed, and so halves the tables. This is its mask.
    plain_bit: u64,
    allocations: usize,
}

/// The counter of an entry that no branch has used.
const UNSEEN: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct BaseEntry {
    counter: u8,
    /// Branches with this entry have never been given one in a later table, so none need be searched.
    tables_used: u8,
}

impl BaseEntry {
    #[inline(always)]
    fn one_way(taken: bool) -> Self {
        Self { counter: 3 * u8::from(taken), tables_used: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
struct Table {
    window: Window,
    /// Where its sets start, for each value of the plain bit.
    starts: [u32; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(16))]
struct Set {
    tags: [u16; WAYS],
    states: [u8; WAYS],
}

impl Set {
    /// The way that holds `tag`.
    #[inline(always)]
    fn find(&self, tag: u16) -> Option<usize> {
        self.tags.iter().position(|&own| own == tag)
    }

    /// Predicts by one entry, then trains it.
    #[inline(always)]
    fn resolve(&mut self, way: usize, fallback: bool, taken: bool) -> bool {
        let state = self.states[way];
        self.states[way] = NEXT_STATE[usize::from(state) % STATES][usize::from(fallback)][usize::from(taken)];
        state & WEAKLY_TAKEN != 0
    }
}

impl Tage {
    pub fn new(spec: &BranchSpec, path: &History, plain_bit: Option<u32>) -> Self {
        let sets = spec.tagged_entries / WAYS as u32;
        let hashed_sets = if plain_bit.is_some() { sets / 2 } else { sets };
        let table = |(index, &length): (u32, _)| Table {
            window: path.window(length),
            starts: [index * sets, (index + 1) * sets - hashed_sets],
        };
        Self {
            base: vec![BaseEntry { counter: UNSEEN, tables_used: 0 }; spec.entries as usize],
            tables: (0..).zip(&spec.history).map(table).collect(),
            sets: vec![Set::default(); sets as usize * spec.history.len()],
            index_shift: 64 - hashed_sets.ilog2(),
            plain_bit: plain_bit.map_or(0, |bit| 1 << bit),
            allocations: 0,
        }
    }

    /// The set and tag of a branch in one table.
    #[inline(always)]
    fn place(&self, table: &Table, address: u64, path: &History) -> (usize, u16) {
        let hash = path.hash(table.window, address);
        let start = table.starts[usize::from(address & self.plain_bit != 0)];
        (start as usize + (hash >> self.index_shift) as usize, (hash >> 30) as u16 | 1)
    }

    #[inline(always)]
    fn search(&mut self, base: usize, address: u64, path: &History, taken: bool) -> bool {
        let BaseEntry { counter, tables_used } = self.base[base];
        if counter == UNSEEN {
            self.base[base] = BaseEntry::one_way(taken);
            return false;
        }
        let mut tables = &self.tables[..tables_used.into()];
        let prediction = loop {
            let [shorter @ .., table] = tables else { break step(&mut self.base[base].counter, taken) };
            let (index, tag) = self.place(table, address, path);
            let set = &mut self.sets[index];
            if let Some(way) = set.find(tag) {
                break set.resolve(way, counter >= 2, taken);
            }
            tables = shorter;
        };
        if prediction != taken {
            self.allocate(tables.len(), address, path, taken);
        }
        prediction
    }

    #[inline(never)]
    fn allocate(&mut self, shortest: usize, address: u64, path: &History, taken: bool) {
        self.allocations += 1;
        for table in shortest..self.tables.len() {
            let (index, tag) = self.place(&self.tables[table], address, path);
            let set = &mut self.sets[index];
            let mut ways = (0..WAYS).map(|way| (way + self.allocations) % WAYS);
            let empty = ways.clone().find(|&way| set.tags[way] == EMPTY);
            let spare = empty.or_else(|| ways.find(|&way| set.states[way] & USEFUL == 0));
            // An entry stays useful only by proving it again, or code that has long ended would keep its room for ever.
            if empty.is_none() && (spare.is_none() || (self.allocations / WAYS).is_multiple_of(AGEING)) {
                set.states[self.allocations % WAYS] &= !USEFUL;
            }
            let Some(way) = spare else { continue };
            set.tags[way] = tag;
            set.states[way] = WEAKLY_TAKEN - u8::from(!taken);
            let base = self.base_index(address);
            self.base[base].tables_used = self.base[base].tables_used.max(table as u8 + 1);
            return;
        }
    }

    #[inline(always)]
    fn base_index(&self, address: u64) -> usize {
        address as usize & (self.base.len() - 1)
    }
}

impl Predictor for Tage {
    #[inline(always)]
    fn resolve(&mut self, site: &BranchSite, path: &History, taken: bool) -> bool {
        let address = site.last_byte();
        let base = self.base_index(address);
        // Most branches only ever go one way, and then nothing changes.
        if self.base[base] == BaseEntry::one_way(taken) { taken } else { self.search(base, address, path, taken) }
    }
}

impl Shelve for Tage {
    fn shelve(&mut self, shelf: &mut Shelf) {
        shelf.table(&mut self.base);
        shelf.table(&mut self.sets);
    }
}
