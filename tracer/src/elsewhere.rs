//! The refusals of a platform other than x86-64 Linux, where traces can be replayed but not made.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::native::{Launch, Probe, Routine, RoutineError, RoutineTimes, RunError, Start, Usage};
use crate::{Error, Options, Recording};

fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "timing the real CPU needs x86-64 Linux")
}

pub(crate) fn record(options: &Options) -> Result<Recording, Error> {
    let output = options.output.display();
    Err(Error::Host(format!("recording needs x86-64 Linux; make {output} there, and replay it here")))
}

pub(crate) fn is_sanitized(_program: &OsStr) -> bool {
    false
}

pub(crate) fn find(_program: &OsStr) -> Option<PathBuf> {
    None
}

/// Notices the use of a file, where programs can be recorded.
#[derive(Debug)]
pub struct Watch(std::convert::Infallible);

impl Watch {
    /// Gives nothing.
    pub fn start(_path: &Path) -> Option<Self> {
        None
    }

    /// Whether the file has been used since the start.
    pub fn was_used(self) -> bool {
        match self.0 {}
    }
}

/// Tells how busy a core's other hyperthread is, where programs can be timed.
#[derive(Debug)]
pub struct Sibling(std::convert::Infallible);

impl Sibling {
    /// Gives nothing.
    pub fn watch() -> Option<Self> {
        None
    }

    /// A figure that is least while the other hyperthread is idle.
    pub fn load(&self) -> f64 {
        match self.0 {}
    }
}

/// Fails, since the microbenchmarks are x86-64 code.
pub fn probe(_progress: impl FnMut(u64, u64)) -> io::Result<Probe> {
    Err(unsupported())
}

/// Fails, since routines are x86-64 code.
pub fn time_routines(_routines: &[(Routine, [Start; 2])], _budget: Duration) -> Result<RoutineTimes, RoutineError> {
    Err(unsupported().into())
}

/// Fails, since routines are x86-64 code.
pub fn follow_routine(_routine: &Routine, _start: &Start, _most: usize) -> Result<Vec<usize>, RoutineError> {
    Err(unsupported().into())
}

impl Launch {
    /// Does nothing.
    pub fn reload(&self) {}

    /// Fails, since the time could not be set beside a prediction.
    pub fn run(&self) -> Result<Usage, RunError> {
        Err(RunError::Start { program: self.command[0].to_string_lossy().into_owned(), error: unsupported() })
    }
}
