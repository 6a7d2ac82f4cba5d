//! CPUID as the program sees it.

use raw_cpuid::cpuid;

use crate::CpuLevel::{self, V1, V2, V3, V4};
use crate::error::{Error, Result};

const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;
const EXTENDED: u32 = 0x8000_0001;

/// A feature's name, its leaf, register and bit, and the first level that has it.
type Feature = (&'static str, u32, usize, u32, Option<CpuLevel>);

/// The features of the psABI levels, and those others by which libraries choose routines.
const FEATURES: [Feature; 32] = [
    ("sse2", 1, EDX, 26, Some(V1)),
    ("sse3", 1, ECX, 0, Some(V2)),
    ("ssse3", 1, ECX, 9, Some(V2)),
    ("cx16", 1, ECX, 13, Some(V2)),
    ("sse4.1", 1, ECX, 19, Some(V2)),
    ("sse4.2", 1, ECX, 20, Some(V2)),
    ("popcnt", 1, ECX, 23, Some(V2)),
    ("lahf", EXTENDED, ECX, 0, Some(V2)),
    ("fma", 1, ECX, 12, Some(V3)),
    ("movbe", 1, ECX, 22, Some(V3)),
    ("xsave", 1, ECX, 26, Some(V3)),
    ("osxsave", 1, ECX, 27, Some(V3)),
    ("avx", 1, ECX, 28, Some(V3)),
    ("f16c", 1, ECX, 29, Some(V3)),
    ("bmi1", 7, EBX, 3, Some(V3)),
    ("avx2", 7, EBX, 5, Some(V3)),
    ("bmi2", 7, EBX, 8, Some(V3)),
    ("lzcnt", EXTENDED, ECX, 5, Some(V3)),
    ("avx512f", 7, EBX, 16, Some(V4)),
    ("avx512dq", 7, EBX, 17, Some(V4)),
    ("avx512cd", 7, EBX, 28, Some(V4)),
    ("avx512bw", 7, EBX, 30, Some(V4)),
    ("avx512vl", 7, EBX, 31, Some(V4)),
    ("pclmulqdq", 1, ECX, 1, None),
    ("aes", 1, ECX, 25, None),
    ("erms", 7, EBX, 9, None),
    ("rtm", 7, EBX, 11, None),
    ("adx", 7, EBX, 19, None),
    ("sha", 7, EBX, 29, None),
    ("avx512vbmi", 7, ECX, 1, None),
    ("vaes", 7, ECX, 9, None),
    ("fsrm", 7, EDX, 4, None),
];

/// `eax`, `ebx`, `ecx` and `edx` of this CPU, without any feature that `level` lacks.
pub fn masked_cpuid(leaf: u32, subleaf: u32, level: Option<CpuLevel>) -> [u32; 4] {
    let host = cpuid!(leaf, subleaf);
    let mut words = [host.eax, host.ebx, host.ecx, host.edx];
    let Some(level) = level else { return words };
    let feature_words = match (leaf, subleaf) {
        (1 | EXTENDED, _) => ECX..EDX,
        (7, 0) => EBX..4,
        (7, _) => return [0; 4],
        _ => return words,
    };
    for word in feature_words {
        let kept = FEATURES.iter().filter(|&&(_, its_leaf, its_word, _, first)| {
            (its_leaf, its_word) == (leaf, word) && first.is_some_and(|first| first <= level)
        });
        words[word] &= kept.fold(0, |mask, &(_, _, _, bit, _)| mask | 1 << bit);
    }
    words
}

/// The names of the features that the program sees.
pub fn cpu_features(level: Option<CpuLevel>) -> Vec<String> {
    let leaves = [1, 7, EXTENDED].map(|leaf| (leaf, masked_cpuid(leaf, 0, level)));
    let has = |leaf, word: usize, bit: u32| leaves.iter().any(|(at, words)| *at == leaf && words[word] >> bit & 1 == 1);
    FEATURES
        .iter()
        .filter(|&&(_, leaf, word, bit, _)| has(leaf, word, bit))
        .map(|(name, ..)| name.to_string())
        .collect()
}

/// Fails unless this CPU has all of `level`: features can be hidden, not added.
pub fn check_host(level: CpuLevel) -> Result<()> {
    let present = cpu_features(None);
    let mut wanted = FEATURES.iter().filter(|(.., first)| first.is_some_and(|first| first <= level));
    match wanted.find(|(name, ..)| !present.iter().any(|has| has == name)) {
        Some((name, ..)) => {
            Err(Error::Host(format!("this CPU lacks {name}, so it cannot be {level}; choose a lower level")))
        }
        None => Ok(()),
    }
}
