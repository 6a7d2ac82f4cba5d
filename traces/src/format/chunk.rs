//! Chunks: one batch as five compressed streams, decodable without any other chunk.

use std::io;

use bytemuck::{Pod, cast_slice};
use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::CParameter;

use super::values::{Coded, Sites, ValueCoder};
use super::{Fault, Kind, events, frame, require};
use crate::{Batch, BlockId, ThreadId};

/// Against level 1 these take a third off the CPU time of recording `sort`, and add a sixth to its trace.
const COMPRESSION_LEVEL: i32 = -1;
const TUNING: [CParameter; 2] = [CParameter::HashLog(13), CParameter::MinMatch(7)];
const MAX_EVENT_BYTES: u32 = 1 << 26;

/// What a chunk says about itself ahead of its compressed body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    /// The thread that ran.
    pub thread: ThreadId,
    /// When the chunk ended, on a clock that all threads share.
    pub stamp: u64,
    /// The instructions executed.
    pub instructions: u64,
    /// The blocks executed.
    pub blocks: u32,
    /// Whether block ids take two bytes, not four.
    has_short_ids: bool,
    values: u32,
    step_bytes: u32,
    event_bytes: u32,
    next: Option<u32>,
}

impl Chunk {
    /// Whether anything happened between its blocks.
    pub fn has_events(&self) -> bool {
        self.event_bytes > 0
    }

    /// The bytes that it spends on addresses which did not keep to a stride, before compression.
    pub fn irregular_bytes(&self) -> u32 {
        self.step_bytes
    }

    /// Whether it was cut only for its length, while its thread ran on.
    pub fn runs_on(&self) -> bool {
        self.next.is_some()
    }

    pub(crate) fn parse(summary: &[u8], threads: usize, blocks: usize) -> Result<Self, Fault> {
        let chunk: Self = postcard::from_bytes(summary).map_err(|_| "the chunk's summary is malformed")?;
        require((chunk.thread.0 as usize) < threads, "the chunk's thread is unknown")?;
        require(chunk.next.is_none_or(|next| (next as usize) < blocks), "the chunk's next block is unknown")?;
        chunk.check_limits()?;
        Ok(chunk)
    }

    fn check_limits(&self) -> Result<(), Fault> {
        let fits = self.blocks as usize <= Batch::MAX_BLOCKS
            && self.values as usize <= Batch::MAX_VALUES
            && self.instructions <= u64::from(self.blocks) * crate::Block::MAX_PARTS as u64
            && self.step_bytes <= 8 * self.values + 3
            && self.event_bytes <= MAX_EVENT_BYTES;
        require(fits, "a chunk is over the limit of 1 Mi blocks, 4 Mi values or 64 MiB of events")
    }
}

pub(crate) struct ChunkEncoder {
    compressor: Compressor<'static>,
    coder: ValueCoder,
    coded: Coded,
    short_ids: Vec<u16>,
    compressed: Vec<u8>,
}

impl ChunkEncoder {
    pub fn new() -> io::Result<Self> {
        let (coder, coded, short_ids, compressed) = Default::default();
        let mut compressor = Compressor::new(COMPRESSION_LEVEL)?;
        TUNING.into_iter().try_for_each(|parameter| compressor.set_parameter(parameter))?;
        Ok(Self { compressor, coder, coded, short_ids, compressed })
    }

    /// The whole section for `batch`, and its instructions.
    pub fn encode(&mut self, sites: &Sites, batch: &Batch) -> io::Result<(Vec<u8>, u64)> {
        let instructions =
            self.coder.encode(sites, &batch.blocks, &batch.values, &mut self.coded).map_err(io::Error::other)?;
        let events = events::encode(&batch.events).map_err(io::Error::other)?;
        self.short_ids.resize(batch.blocks.len(), 0);
        let mut all_bits = 0;
        for (short, id) in self.short_ids.iter_mut().zip(&batch.blocks) {
            *short = id.0 as u16;
            all_bits |= id.0;
        }
        let chunk = Chunk {
            thread: batch.thread,
            stamp: batch.stamp,
            instructions,
            blocks: batch.blocks.len() as u32,
            has_short_ids: all_bits <= u16::MAX.into(),
            values: batch.values.len() as u32,
            step_bytes: self.coded.steps.len() as u32,
            event_bytes: events.len() as u32,
            next: batch.next.map(|next| next.0),
        };
        chunk.check_limits().map_err(io::Error::other)?;
        let ids = if chunk.has_short_ids { cast_slice(&self.short_ids) } else { cast_slice(&batch.blocks) };
        let mut body = Vec::new();
        for stream in [ids, &self.coded.surprises[..], &self.coded.widths, &self.coded.steps, &events] {
            self.compressed.clear();
            self.compressed.reserve(zstd::zstd_safe::compress_bound(stream.len()));
            self.compressor.compress_to_buffer(stream, &mut self.compressed)?;
            body.extend((self.compressed.len() as u32).to_le_bytes());
            body.extend_from_slice(&self.compressed);
        }
        Ok((frame(Kind::Chunk, &postcard::to_stdvec(&chunk).map_err(io::Error::other)?, &body), instructions))
    }
}

#[derive(Default)]
pub(crate) struct ChunkDecoder {
    decompressor: Decompressor<'static>,
    coder: ValueCoder,
    coded: Coded,
    short_ids: Vec<u16>,
    events: Vec<u8>,
}

impl ChunkDecoder {
    pub fn decode(&mut self, sites: &Sites, chunk: &Chunk, mut body: &[u8], batch: &mut Batch) -> Result<(), Fault> {
        let mut inflate_next = |plain: &mut [u8]| {
            let (length, rest) = body.split_first_chunk().ok_or("a stream is missing")?;
            let (stream, rest) =
                rest.split_at_checked(u32::from_le_bytes(*length) as usize).ok_or("a stream is short")?;
            body = rest;
            let inflated = self.decompressor.decompress_to_buffer(stream, plain).map_err(|error| error.to_string())?;
            require(inflated == plain.len(), "a stream is short")
        };
        (batch.thread, batch.stamp, batch.next) = (chunk.thread, chunk.stamp, chunk.next.map(BlockId));

        if chunk.has_short_ids {
            inflate_next(sized(&mut self.short_ids, chunk.blocks as usize))?;
            batch.blocks.clear();
            batch.blocks.extend(self.short_ids.iter().map(|&id| BlockId(id.into())));
        } else {
            inflate_next(sized(&mut batch.blocks, chunk.blocks as usize))?;
        }
        inflate_next(sized(&mut self.coded.surprises, chunk.values.div_ceil(8) as usize))?;
        let width_bytes = self.coded.width_bytes();
        inflate_next(sized(&mut self.coded.widths, width_bytes))?;
        inflate_next(sized(&mut self.coded.steps, chunk.step_bytes as usize))?;
        batch.values.resize(chunk.values as usize, 0);
        let instructions = self.coder.decode(sites, &batch.blocks, &mut self.coded, &mut batch.values)?;
        require(instructions == chunk.instructions, "the blocks do not match the instruction count")?;

        inflate_next(sized(&mut self.events, chunk.event_bytes as usize))?;
        events::decode(&self.events, batch)
    }
}

/// The bytes of a buffer, once it has this length.
fn sized<T: Pod + Default>(buffer: &mut Vec<T>, length: usize) -> &mut [u8] {
    buffer.resize(length, T::default());
    bytemuck::cast_slice_mut(buffer)
}

const _: () = assert!(cfg!(target_endian = "little"), "block ids go to disk as they lie in memory");
