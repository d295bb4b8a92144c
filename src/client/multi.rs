//! Several writes as one transaction, and several reads as one request.

use super::chroot::Chroot;
use super::reply::{Body, Outcome};
use super::{Call, Client, CreateOptions, Data, Error, ErrorCode, Result, Stat};
use crate::protocol::{ANY_VERSION, MultiHeader, OpCode, Request};

/// One step of a [`Client::multi`]. Each takes what the [`Client`] method of the same name does.
#[derive(Clone, Copy, Debug)]
pub struct Op<'a> {
    path: &'a str,
    action: Action<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Action<'a> {
    Create(Data<'a>, &'a CreateOptions),
    Set(Data<'a>, Option<i32>),
    Delete(Option<i32>),
    Check(Option<i32>),
}

impl<'a> Op<'a> {
    /// Creates a node.
    pub fn create(path: &'a str, data: impl Into<Data<'a>>, options: &'a CreateOptions) -> Self {
        Self { path, action: Action::Create(data.into(), options) }
    }

    /// Replaces a node's data.
    pub fn set(path: &'a str, data: impl Into<Data<'a>>, version: impl Into<Option<i32>>) -> Self {
        Self { path, action: Action::Set(data.into(), version.into()) }
    }

    /// Deletes a node.
    pub fn delete(path: &'a str, version: impl Into<Option<i32>>) -> Self {
        Self { path, action: Action::Delete(version.into()) }
    }

    /// Fails the multi unless the node exists, and is at `version` if one is given.
    pub fn check(path: &'a str, version: impl Into<Option<i32>>) -> Self {
        Self { path, action: Action::Check(version.into()) }
    }

    pub(super) fn request(self, chroot: &Chroot) -> Result<Request<'a>> {
        let path = || chroot.resolve(self.path);
        let expected = |version: Option<i32>| version.unwrap_or(ANY_VERSION);
        Ok(match self.action {
            Action::Create(data, options) => options.request(chroot, self.path, data)?,
            Action::Set(data, version) => {
                Request::SetData { path: path()?, data: data.0, version: expected(version) }
            }
            Action::Delete(version) => Request::Delete { path: path()?, version: expected(version) },
            Action::Check(version) => Request::Check { path: path()?, version: expected(version) },
        })
    }
}

/// What one [`Op`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OpResult {
    /// The new node's path, and its `Stat` unless the server is older than 3.9.
    Created(String, Option<Stat>),
    /// The node's `Stat` after the change.
    Set(Stat),
    /// The node was deleted.
    Deleted,
    /// The check held.
    Checked,
}

/// One step of a [`Client::multi_read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read<'a> {
    /// The data and `Stat` of the node at this path.
    Data(&'a str),
    /// The names of its children.
    Children(&'a str),
}

/// What one [`Read`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReadResult {
    /// The node's data and `Stat`.
    Data(Vec<u8>, Stat),
    /// The names of its children, in no order.
    Children(Vec<String>),
}

impl Client {
    /// Carries out all of `ops`, or none: then it fails with [`Error::Multi`].
    ///
    /// ```
    /// # use rookery::client::{Client, CreateOptions, Error, ErrorCode, Op};
    /// # let server = rookery::server::TestServer::start()?;
    /// # let client = Client::connect(&server.address())?;
    /// let ops = [Op::create("/order", "", &CreateOptions::PERSISTENT), Op::check("/stock", None)];
    /// assert_eq!(client.multi(ops).wait(), Err(Error::Multi { index: 1, code: ErrorCode::NoNode }));
    /// assert_eq!(client.exists("/order").wait()?, None);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn multi<'a>(&'a self, ops: impl IntoIterator<Item = Op<'a>>) -> Call<'a, Vec<OpResult>> {
        let parts: Result<_> = ops.into_iter().map(|op| op.request(&self.shared().chroot)).collect();
        self.call(parts.map(Request::Multi), decode_writes)
    }

    /// Makes several reads in one request. Each succeeds or fails on its own.
    pub fn multi_read<'a>(
        &'a self,
        reads: impl IntoIterator<Item = Read<'a>>,
    ) -> Call<'a, Vec<Result<ReadResult>>> {
        let part = |read| match read {
            Read::Data(path) => self.data_request(path),
            Read::Children(path) => self.children_request(path, false),
        };
        self.call(reads.into_iter().map(part).collect::<Result<_>>().map(Request::MultiRead), decode_reads)
    }
}

fn decode_writes(outcome: Outcome) -> Result<Vec<OpResult>> {
    let (mut body, mut results) = (outcome?, Vec::new());
    for index in 0.. {
        results.push(match next_part(&mut body)? {
            None => break,
            Some(Ok(OpCode::Create)) => OpResult::Created(body.path()?, None),
            Some(Ok(opcode)) if opcode.is_create() => OpResult::Created(body.path()?, Some(body.stat()?)),
            Some(Ok(OpCode::SetData)) => OpResult::Set(body.stat()?),
            Some(Ok(OpCode::Delete)) => OpResult::Deleted,
            Some(Ok(OpCode::Check)) => OpResult::Checked,
            Some(Ok(_)) => return Err(Error::Malformed),
            Some(Err(0)) => continue, // Valid, but a later one was not.
            Some(Err(code)) => {
                let error = Error::from_wire(code);
                return Err(error.code().map_or(error, |code: ErrorCode| Error::Multi { index, code }));
            }
        });
    }
    Ok(results)
}

fn decode_reads(outcome: Outcome) -> Result<Vec<Result<ReadResult>>> {
    let (mut body, mut results) = (outcome?, Vec::new());
    while let Some(part) = next_part(&mut body)? {
        results.push(match part {
            Ok(OpCode::GetData) => Ok(ReadResult::Data(body.data()?, body.stat()?)),
            Ok(OpCode::GetChildren) => Ok(ReadResult::Children(body.names()?)),
            Ok(_) => return Err(Error::Malformed),
            Err(code) => Err(Error::from_wire(code)),
        });
    }
    Ok(results)
}

/// The opcode of the next part, or its error code.
fn next_part(body: &mut Body) -> Result<Option<Result<OpCode, i32>>> {
    let header = MultiHeader::decode(&mut body.reader)?;
    Ok(match header.opcode {
        _ if header.done => None,
        MultiHeader::FAILED => Some(Err(body.reader.i32()?)),
        opcode => Some(Ok(OpCode::from_wire(opcode).ok_or(Error::Malformed)?)),
    })
}
