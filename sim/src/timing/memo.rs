//! How a bundle was delivered, in a form that the bundle can remember.

use super::clock::{CYCLE, Ticks};
use super::delivery::Phase;
use super::uop_cache::Residence;
use super::{Activity, Cause};

/// Where a bundle's µops came from.
#[derive(Clone, Copy, Debug)]
pub struct Supply {
    /// What to blame if the core waits for it, and which of its pieces.
    pub cause: Cause,
    pub culprit: u8,
    pub decoded_uops: u8,
    pub buffered_uops: u8,
    pub unsupported: u8,
    /// A bit for each piece that came from the decoders.
    pub decoded: u8,
    /// A bit for each that came from the loop buffer.
    pub buffered: u8,
    /// A bit for the one piece at most where the decoders took over.
    pub switches: u8,
}

impl Supply {
    /// The counter of the µops of the piece at `place`.
    pub fn source(&self, place: usize) -> Activity {
        match (self.decoded >> place & 1, self.buffered >> place & 1) {
            (1, _) => Activity::DecodedUops,
            (_, 1) => Activity::LoopBufferUops,
            _ => Activity::CacheUops,
        }
    }
}

impl Default for Supply {
    fn default() -> Self {
        Self {
            cause: Cause::Fetch,
            culprit: 0,
            decoded_uops: 0,
            buffered_uops: 0,
            unsupported: 0,
            decoded: 0,
            buffered: 0,
            switches: 0,
        }
    }
}

/// Where µops come from until something changes that. The decoders go on until a branch is taken, and are known by why
/// they took over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Cache,
    LoopBuffer,
    DecodersAtErratum,
    DecodersAtOverflow,
    DecodersAtMiss,
}

impl Source {
    /// The decoders, which take over at a piece that the cache does not have.
    pub fn decoders(obstacle: Residence) -> Self {
        match obstacle {
            Residence::Erratum => Self::DecodersAtErratum,
            Residence::Overflow => Self::DecodersAtOverflow,
            Residence::Absent | Residence::Present => Self::DecodersAtMiss,
        }
    }

    /// Why the decoders took over, if they did.
    pub fn obstacle(self) -> Option<Cause> {
        match self {
            Self::Cache | Self::LoopBuffer => None,
            Self::DecodersAtErratum => Some(Cause::JccErratum),
            Self::DecodersAtOverflow => Some(Cause::UopCacheOverflow),
            Self::DecodersAtMiss => Some(Cause::UopCacheMiss),
        }
    }
}

/// The time that each stage of the decoders has worked, less the whole cycles that they have in common.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecoderClocks {
    pub predecoding: u16,
    pub decoding: u16,
}

impl DecoderClocks {
    /// No more of one stage's lead is kept. No queue between them holds that much.
    const LONGEST_LEAD: Ticks = 256 * CYCLE;

    pub fn new(predecoding: Ticks, decoding: Ticks) -> Self {
        let earlier = predecoding.min(decoding).max(predecoding.max(decoding) - Self::LONGEST_LEAD);
        let common = earlier / CYCLE * CYCLE;
        let since = |ticks: Ticks| (ticks.max(earlier) - common) as u16;
        Self { predecoding: since(predecoding), decoding: since(decoding) }
    }
}

/// What one delivery leaves for the next. The default is the state at a branch's target.
#[derive(Clone, Copy, Debug, Default)]
pub struct Flow {
    pub source: Source,
    pub phase: Phase,
    pub clocks: DecoderClocks,
}

/// What the µop cache said of each piece of a bundle, in two bits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Obstacles(u8);

impl Obstacles {
    #[inline(always)]
    pub fn of(self, place: usize) -> Residence {
        use Residence::{Absent, Erratum, Overflow, Present};
        [Present, Erratum, Overflow, Absent][usize::from(self.0 >> (2 * place)) % 4]
    }

    pub fn add(&mut self, place: usize, obstacle: Residence) {
        self.0 |= (obstacle as u8) << (2 * place);
    }
}

/// A bundle's last way through the µop cache. The next goes the same way if the cache is still in that epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookup {
    pub epoch: u32,
    pub obstacles: Obstacles,
}

/// All that the delivery of a bundle depends on, side by side in one word. The default is that of no delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(u64);

impl Key {
    #[inline(always)]
    pub fn new(flow: Flow, taken: bool, obstacles: Obstacles) -> Self {
        let time = u32::from(flow.clocks.predecoding) | u32::from(flow.clocks.decoding) << u16::BITS;
        Self::pack(flow, taken, obstacles, time)
    }

    #[inline(always)]
    pub fn in_loop_buffer(flow: Flow, taken: bool, turnaround: Ticks) -> Self {
        Self::pack(flow, taken, Obstacles::default(), turnaround as u32)
    }

    #[inline(always)]
    fn pack(flow: Flow, taken: bool, obstacles: Obstacles, time: u32) -> Self {
        let bytes = [obstacles.0, flow.source as u8, flow.phase.number(), 1 + u8::from(taken)];
        Self(u64::from(u32::from_le_bytes(bytes)) | u64::from(time) << u32::BITS)
    }

    pub fn obstacles(self) -> Obstacles {
        Obstacles(self.0 as u8)
    }
}

/// A delivery, which will go the same way whenever its key is the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memo {
    pub key: Key,
    pub ticks: u32,
    pub windows: u8,
    pub flow: Flow,
    pub supply: Supply,
    pub ends_decoded: bool,
    pub bars_loop_buffer: bool,
}

/// A bundle's latest two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memos(pub [Memo; 2]);

impl Memos {
    /// The place of the one with this key.
    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<usize> {
        let place = usize::from(self.0[1].key == key);
        (self.0[place].key == key).then_some(place)
    }

    /// Keeps one instead of the older, and gives its place.
    pub fn keep(&mut self, memo: Memo) -> usize {
        if self.0[1].key != Key::default() {
            self.0[0] = self.0[1];
        }
        self.0[1] = memo;
        1
    }
}
