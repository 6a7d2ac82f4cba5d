//! Really linking a program in other layouts, through the user's own build command.
//!
//! A [`Builder`] runs that command with one word for `{link}`. The linker's `map` says which sections there are, and a
//! `script` arranges some of them. A [`Stand`] puts the user's executable back afterwards.

mod builder;
mod map;
mod script;
mod stand;

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

pub use self::builder::{Builder, Built, PLACEHOLDER};
pub use self::map::{InputSection, LinkMap};
pub use self::script::{Arrangement, Piece};
pub(crate) use self::script::{LINE, PAGE, Slot};
pub use self::stand::Stand;

/// Why a program cannot be linked in another layout.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
#[non_exhaustive]
pub enum LinkError {
    #[error("--build needs {{link}} where the link step takes its flags, as in `make LDFLAGS={{link}}`")]
    NoPlaceholder,
    #[error("the build `{command}` ended with {status}\n{complaint}")]
    Failed { command: String, status: ExitStatus, complaint: String },
    #[error("`{command}` did not make {}; put the program that it builds first after --, or name it with --executable", executable.display())]
    NotBuilt { command: String, executable: PathBuf },
    #[error("`{command}` did not pass {{link}} to the linker; put it among the flags of the link step")]
    WordIgnored { command: String },
    #[error("the linker's map is not that of {}; give {{link}} to that target alone, and link with GNU ld or lld", .0.display())]
    OtherMap(PathBuf),
    #[error(
        "the linker placed none of the sections that the script names; link with GNU ld or lld, and compile with \
         -ffunction-sections or into object files of their own"
    )]
    ScriptIgnored,
    #[error("{} never ran; name the program that the command runs with --executable", .0.display())]
    NeverRan(PathBuf),
    #[error("the temporary folder {} would need quotes in a build command; set TMPDIR to a plainer path", .0.display())]
    OddFolder(PathBuf),
    #[error("cannot use {}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
}

impl LinkError {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |error| Self::File { path: path.into(), error }
    }
}
