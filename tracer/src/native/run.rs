//! Runs a program at full speed, and says what it used.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use memmap2::MmapOptions;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::personality::{self, Persona};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::events::Events;
use super::{Launch, RunError, Usage};

/// How much of a failed program's stderr is quoted.
const QUOTED_BYTES: i64 = 600;
/// A larger file would take longer to read than to time.
const MOST_RELOADED_BYTES: u64 = 64 << 20;

impl Launch {
    /// Runs it once. No other thread may wait for a child meanwhile, or that child's time is counted too.
    pub fn run(&self) -> Result<Usage, RunError> {
        let program = || self.command[0].to_string_lossy().into_owned();
        let cannot_start = |error| RunError::Start { program: program(), error };
        let mut stderr = tempfile::tempfile().map_err(cannot_start)?;
        let mut command = self.command()?;
        command.stderr(stderr.try_clone().map_err(cannot_start)?);

        // The child inherits this. Setting it there would take a fork, whose cost grows with this process and is the child's.
        let persona = personality::get().map_err(|errno| cannot_start(errno.into()))?;
        let mut wanted = persona;
        wanted.set(Persona::ADDR_NO_RANDOMIZE, !self.randomises_addresses);
        personality::set(wanted).map_err(|errno| cannot_start(errno.into()))?;

        let events = Events::open();
        let (cpu, start) = (time_of_children().map_err(cannot_start)?, Instant::now());
        let status = command.status();
        personality::set(persona).map_err(|errno| cannot_start(errno.into()))?;
        let status = status.map_err(cannot_start)?;
        let (wall, cpu) = (start.elapsed(), time_of_children().map_err(cannot_start)? - cpu);
        if !status.success() && !self.may_fail {
            return Err(RunError::Failed { program: program(), status, stderr: tail(&mut stderr) });
        }
        Ok(Usage { wall, cpu, counters: events.read() })
    }

    /// Has the kernel read the program's file afresh, into other physical pages. Where those lie, and how they were
    /// filled, can make one of two equal files a few percent slower for as long as they stay cached.
    pub fn reload(&self) {
        // A file that cannot be read keeps its pages, and its run says whether it can be started.
        let _ = crate::find_program(&self.command[0]).map(|path| read_afresh(&path));
    }

    fn command(&self) -> Result<Command, RunError> {
        let input = match &self.input {
            Some(path) => File::open(path).map_err(|error| RunError::Input { path: path.clone(), error })?.into(),
            None => Stdio::null(),
        };
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.variables.iter().cloned()).stdin(input).stdout(Stdio::null());
        Ok(command)
    }
}

/// The kernel hands out first the pages that were freed last, so a file that is only dropped and read gets its old ones
/// back. Here the buffer takes those.
fn read_afresh(path: &Path) -> io::Result<()> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    if length > MOST_RELOADED_BYTES {
        return Ok(());
    }
    file.sync_data()?;
    // Without readahead the file gets single pages, which are of the kind that a buffer takes.
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM)?;
    posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
    let mut buffer = MmapOptions::new().len(length as usize).populate().map_anon()?;
    file.read_exact(&mut buffer)
}

fn time_of_children() -> io::Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

fn tail(file: &mut File) -> String {
    let mut bytes = Vec::new();
    // A quotation that cannot be read is merely left out.
    let _ = file.seek(SeekFrom::End(-QUOTED_BYTES)).or_else(|_| file.seek(SeekFrom::Start(0)));
    let _ = file.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).trim().to_owned()
}
