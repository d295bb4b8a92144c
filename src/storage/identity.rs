//! Whose data a folder holds, and which log belongs with it.

use super::disk::Access;
use super::error::{Error, Result, if_present};
use super::folder::{Folder, Kind, Name};
use super::header::{self, Magic};

const MAGIC: Magic = *b"ROOKIDNT";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Random, and repeated in each log segment. It pairs `dataLogDir` with `dataDir`.
    pub store_id: u64,
    pub member: Option<u64>,
}

impl Identity {
    /// Gives `None` only if both folders are without data.
    pub fn read(data: &Folder, log: &Folder) -> Result<Option<Self>> {
        if let Some(file) = if_present(data.open(Name::IDENTITY, Access::Read))? {
            let [store_id, is_member, member] = header::read(MAGIC, &file)?;
            return Ok(Some(Self { store_id, member: (is_member != 0).then_some(member) }));
        }
        let has = |folder: &Folder, kind| Ok(!folder.numbers(kind)?.is_empty());
        let (data_path, log_path) = (data.path.display(), log.path.display());
        if has(data, Kind::Snapshot)? {
            Err(Error::damaged(&data.path_of(Name::IDENTITY), 0, "the file is missing"))
        } else if has(log, Kind::Identity)? {
            Err(Error::Mismatch(format!(
                "the snapshots are in {log_path} and not in {data_path}; are dataDir and dataLogDir swapped?"
            )))
        } else if has(log, Kind::Segment)? {
            Err(Error::Mismatch(format!(
                "{log_path} holds a log but {data_path} holds no snapshot; correct dataDir or mount its \
                 disk, or move the log away to start empty"
            )))
        } else {
            Ok(None)
        }
    }

    pub fn write(self, data: &Folder, temporary: Name) -> Result<()> {
        let numbers = [self.store_id, self.member.is_some().into(), self.member.unwrap_or(0)];
        let file = data.open(temporary, Access::Create)?;
        file.write_at(&header::encode(MAGIC, numbers), 0)?;
        file.sync()?;
        data.rename(temporary, Name::IDENTITY)?;
        data.sync()
    }

    /// A standalone server's data may become any member's. A member's stays that member's.
    pub fn check_owner(self, member: Option<u64>, data: &Folder) -> Result<()> {
        let path = data.path.display();
        match (self.member, member) {
            (Some(owner), Some(member)) if owner != member => Err(Error::Mismatch(format!(
                "{path} holds the data of member {owner} but myid is {member}; correct myid or dataDir, or \
                 move the folder away to refetch the data"
            ))),
            (Some(owner), None) => Err(Error::Mismatch(format!(
                "{path} holds the data of ensemble member {owner} but this server is standalone; \
                 restore the server.N lines and myid"
            ))),
            _ => Ok(()),
        }
    }
}
