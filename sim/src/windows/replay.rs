//! Replays windows, and says which instructions their cycles went to.

use alignsim_traces::{Event, Mark};

use super::window::{Cut, Phase};
use super::{Survey, Window};
use crate::placement::{Feed, Recorded, RunBuilder};
use crate::replay::{Machine, Role, Work};
use crate::timing::Cause;
use crate::{Cpu, Error, Origin, Placement, Site, Tally};

/// Cycles that counted.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Charge {
    /// Their window's index.
    pub window: usize,
    /// The group of the instruction that they were charged to.
    pub group: u32,
    /// Their mechanism.
    pub cause: Cause,
    /// How many.
    pub cycles: u64,
}

impl Survey<'_> {
    /// Replays `windows` in turn on one CPU under `placement`, and tells `charge` of all cycles that count.
    pub fn replay(
        &self,
        windows: &[Window],
        cpu: &Cpu,
        placement: &Placement,
        group_of: impl Fn(Origin) -> u32,
        mut charge: impl FnMut(Charge),
    ) -> Result<(), Error> {
        let program = placement.program();
        let mut groups = vec![0; program.instructions.len()];
        for block in &program.blocks {
            for (index, instruction) in block.instructions.clone().zip(program.instructions_of(block)) {
                groups[index as usize] = group_of(Origin { module: block.module, address: instruction.origin });
            }
        }
        let mut player = Player { survey: self, placement, machine: Machine::new(cpu, program), work: Work::new(1) };
        for (index, window) in windows.iter().enumerate() {
            let mut report = |instruction: u32, cause, cycles| {
                let group = groups.get(instruction as usize).copied().unwrap_or(0);
                charge(Charge { window: index, group, cause, cycles });
            };
            match &window.cut {
                Some(cut) => player.play_cut(cut, &mut report)?,
                None => player.play_whole(&mut report)?,
            }
        }
        Ok(())
    }
}

struct Player<'a> {
    survey: &'a Survey<'a>,
    placement: &'a Placement,
    machine: Machine,
    work: Work,
}

impl Player<'_> {
    fn play_whole(&mut self, report: &mut impl FnMut(u32, Cause, u64)) -> Result<(), Error> {
        let trace = self.survey.trace;
        let mut feed = Feed::new(trace, self.placement.data().stack_offset != 0);
        let mut builder = RunBuilder::new(trace, self.placement);
        let mut chunk = Recorded::default();
        for (index, notes) in self.survey.chunks.iter().enumerate() {
            feed.read(index, &mut chunk)?;
            self.survey.mark_what_counts(&mut chunk, notes.start);
            self.measure(&mut builder, &chunk, report)?;
        }
        Ok(())
    }

    fn play_cut(&mut self, cut: &Cut, report: &mut impl FnMut(u32, Cause, u64)) -> Result<(), Error> {
        let mut builder = RunBuilder::new(self.survey.trace, self.placement);
        if !self.placement.data().heap.is_empty() {
            let earlier = self.survey.heap.events.iter().take_while(|(position, ..)| *position < cut.data_start);
            earlier.for_each(|(_, process, event)| builder.follow_heap(*process, event));
        }
        for primer in &cut.primers {
            builder.build(primer, &mut self.work.run)?;
            self.machine.memory.run(&self.work.run, None, &mut Tally::default());
        }
        for (phase, piece) in &cut.pieces {
            let Self { machine, work, .. } = self;
            match phase {
                Phase::Predictors => {
                    builder.build_code(piece, &mut work.run);
                    work.findings[0].reset(false);
                    machine.run(work, Role::Predicted);
                }
                Phase::Caches => {
                    work.load(&mut builder, piece, false)?;
                    machine.run(work, Role::Warming);
                }
                Phase::Core => {
                    work.load(&mut builder, piece, false)?;
                    machine.run(work, Role::Counted);
                }
                Phase::Measured => self.measure(&mut builder, piece, report)?,
            }
        }
        Ok(())
    }

    fn measure(
        &mut self,
        builder: &mut RunBuilder,
        piece: &Recorded,
        report: &mut impl FnMut(u32, Cause, u64),
    ) -> Result<(), Error> {
        let Self { machine, work, .. } = self;
        builder.build(piece, &mut work.run)?;
        work.findings[0].reset(true);
        machine.run(work, Role::Counted);

        let mut marks = work.run.events.iter().filter(|placed| matches!(placed.event, Event::Mark(_))).peekable();
        let mut counts = true;
        let mut switched_at = None;
        let [.., core] = &work.findings[0].tallies;
        for incident in core.incidents() {
            let Site { position, instruction, .. } = incident.site;
            while let Some(placed) = marks.next_if(|placed| placed.position <= position) {
                counts = placed.event == Event::Mark(Mark::On);
                switched_at = Some(placed.position);
            }
            // A stall is reported with the block after its branch, and counts if the branch does.
            let is_from_before = switched_at == Some(position) && position > 0 && {
                let block = self.placement.program().block(work.run.blocks[position as usize]);
                !block.instructions.contains(&instruction)
            };
            if let Some(cause) = incident.counter.cause().filter(|_| counts != is_from_before) {
                report(instruction, cause, incident.amount);
            }
        }
        Ok(())
    }
}
