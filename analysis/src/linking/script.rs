//! An order of input sections, with an offset in a cache line for some, as a script that GNU ld and lld both take.

use std::cmp::Reverse;
use std::fmt::Write;

use alignsim_traces::{demangle, printable};
use itertools::Itertools;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::{InputSection, LinkMap};

/// The output section of a script.
pub(super) const OUTPUT: &str = ".text.layout";
pub(crate) const LINE: u64 = 64;
pub(crate) const PAGE: u64 = 4096;
/// A linker takes time in proportion to the patterns times the sections.
const MOST_SHUFFLED: usize = 2000;
/// The alignment of most functions, and so the step of random offsets.
const USUAL_ALIGNMENT: u64 = 16;

/// An input section that a script can name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub(crate) section: InputSection,
    pub(crate) patterns: [String; 2],
}

impl Piece {
    pub(crate) fn new(map: &LinkMap, index: usize) -> Option<Self> {
        let section = &map.sections()[index];
        // The C library's entry point stays, since lld cannot insert anything after a `.text` that is empty.
        if section.file.ends_with("crt1.o") {
            return None;
        }
        Some(Self { section: section.clone(), patterns: map.patterns(index)? })
    }

    /// The largest sections of a map, as many as a script should name.
    pub fn largest(map: &LinkMap) -> Vec<Self> {
        let size = |&index: &usize| Reverse(map.sections()[index].range.end - map.sections()[index].range.start);
        (0..map.sections().len())
            .sorted_by_key(size)
            .filter_map(|index| Self::new(map, index))
            .take(MOST_SHUFFLED)
            .collect()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.section.range.end - self.section.range.start
    }

    /// Its function, or else its object file.
    pub(crate) fn name(&self) -> String {
        let kinds = [".text.startup.", ".text.hot.", ".text.unlikely.", ".text."];
        let function = kinds.iter().find_map(|kind| self.section.name.strip_prefix(kind));
        let function = function.filter(|function| !["startup", "hot", "unlikely"].contains(function));
        let file = self.section.file.rsplit('/').next().unwrap_or_default();
        function.map_or_else(|| printable(file).into_owned(), |function| demangle(function).into_owned())
    }

    /// Where the map of a build under some script has it.
    pub(crate) fn placed_in<'a>(&self, map: &'a LinkMap) -> Option<&'a InputSection> {
        map.matching(&self.patterns).exactly_one().ok().filter(|section| section.output == OUTPUT)
    }
}

/// One piece's place in an arrangement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot {
    /// An index into the pieces.
    pub piece: usize,
    /// Where in a line it starts; without this, as early as it can.
    pub offset: Option<u64>,
}

/// Pieces in an order, in an output section that starts a page.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Arrangement {
    /// The bytes ahead of the first.
    pub(crate) lead: u64,
    pub(crate) slots: Vec<Slot>,
}

impl Arrangement {
    pub(crate) fn new(slots: Vec<Slot>) -> Self {
        Self { lead: 0, slots }
    }

    /// So many pieces in a random order, and at random offsets.
    pub fn random(pieces: usize, seed: u64) -> Self {
        let mut dice = Pcg64::seed_from_u64(seed);
        let mut offset = |below: u64| USUAL_ALIGNMENT * dice.random_range(0..below / USUAL_ALIGNMENT);
        let lead = offset(PAGE);
        let mut slots = (0..pieces).map(|piece| Slot { piece, offset: Some(offset(LINE)) }).collect_vec();
        slots.shuffle(&mut dice);
        Self { lead, slots }
    }

    /// For `-Wl,-T,FILE`. An offset holds however the pieces ahead of it grow.
    pub fn script(&self, pieces: &[Piece]) -> String {
        let mut rules = if self.lead > 0 { format!("    . += {};\n", self.lead) } else { String::new() };
        for Slot { piece, offset } in &self.slots {
            let [file, name] = &pieces[*piece].patterns;
            let padding = match offset.map(|offset| (LINE - offset) % LINE) {
                None => String::new(),
                Some(0) => format!(". = ALIGN({LINE}); "),
                Some(short) => format!(". = ALIGN(. + {short}, {LINE}) - {short}; "),
            };
            writeln!(rules, "    {padding}{file}({name})").expect("a string takes any text");
        }
        // An alignment would keep even an empty section, and move all that follows it.
        let (alignment, rules) = if rules.is_empty() {
            (String::new(), format!("    *({OUTPUT})\n"))
        } else {
            (format!(" ALIGN({PAGE})"), rules)
        };
        format!(
            "/* Link with -Wl,-T,THIS_FILE. */\nSECTIONS {{\n  {OUTPUT} :{alignment} {{\n{rules}  }}\n}} INSERT AFTER .text;\n"
        )
    }
}
