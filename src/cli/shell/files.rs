//! The local files that commands read and write. The name `-` is stdin or stdout.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use tempfile::NamedTempFile;

use super::fault::{Fault, Result};
use super::session::{Input, Shell};

pub const STANDARD: &str = "-";
/// Far above any `jute.maxbuffer` in use. It stops an endless file from filling memory.
pub const READ_BYTES_MAX: u64 = 256 << 20;

pub fn open(shell: &Shell, name: &str) -> Result<Box<dyn Read>> {
    match name {
        STANDARD if shell.input == Input::Arguments => Ok(Box::new(io::stdin().lock())),
        STANDARD => Err(Fault::new("Commands come from stdin, so data cannot: name a file")),
        _ => Ok(Box::new(File::open(name).map_err(|error| Fault::file(name, error))?)),
    }
}

pub fn read(shell: &Shell, name: &str) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (open(shell, name)?.take(READ_BYTES_MAX), Vec::new());
    file.read_to_end(&mut bytes).map_err(|error| Fault::file(name, error))?;
    if file.limit() == 0 { Err(Fault::file(name, "too large for a node")) } else { Ok(bytes) }
}

/// Writes what `produce` gives its argument. A regular file is replaced only if all goes well, and only its
/// owner can read it.
pub fn write(
    shell: &Shell,
    name: &str,
    produce: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result) -> Result,
) -> Result {
    if name == STANDARD {
        return produce(&mut |bytes| Ok(shell.out.write(&[bytes])?));
    }
    let failed = |error: io::Error| Fault::file(name, error);
    let fill = |file: &File| {
        let mut file = BufWriter::new(file);
        produce(&mut |bytes| file.write_all(bytes).map_err(failed))?;
        file.flush().map_err(failed)
    };
    // A rename would replace a device, a pipe or a link, instead of writing to it.
    if fs::symlink_metadata(name).is_ok_and(|found| !found.is_file()) {
        return fill(&File::create(name).map_err(failed)?);
    }
    let draft = NamedTempFile::new_in(Path::new(name).parent().unwrap_or(Path::new("."))).map_err(failed)?;
    fill(draft.as_file())?;
    draft.as_file().sync_data().map_err(failed)?;
    draft.persist(name).map(drop).map_err(|error| failed(error.error))
}
