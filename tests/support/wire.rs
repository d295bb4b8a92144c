//! One connection, with no thread behind it: it never pings, reconnects or retries, so a test sees exactly
//! what the server does.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use rookery::client::ErrorCode;

use super::PATIENCE;
use super::request::{self, Record};

pub const CREATED: i32 = 1;
pub const DELETED: i32 = 2;
pub const CHANGED: i32 = 3;
pub const CHILDREN_CHANGED: i32 = 4;

const EVENT_XID: i32 = -1;
const PING_XID: i32 = -2;

/// A handshake, or the answer to one.
#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    pub last_zxid: i64,
    pub timeout_ms: i32,
    pub session: i64,
    pub password: Vec<u8>,
    /// Old clients leave this byte out.
    pub read_only: Option<bool>,
}

impl Default for Hello {
    fn default() -> Self {
        Self { last_zxid: 0, timeout_ms: 120_000, session: 0, password: vec![0; 16], read_only: Some(false) }
    }
}

impl Hello {
    pub fn lasting(timeout_ms: i32) -> Self {
        Self { timeout_ms, ..Self::default() }
    }
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    pub czxid: i64,
    pub mzxid: i64,
    pub ctime: i64,
    pub version: i32,
    pub owner: i64,
    pub children: i32,
}

/// What is left of a frame.
#[derive(Debug)]
pub struct Fields(std::io::Cursor<Vec<u8>>);

impl Fields {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).expect("the frame goes on");
        bytes
    }

    pub fn is_empty(&self) -> bool {
        self.0.position() == self.0.get_ref().len() as u64
    }

    pub fn int(&mut self) -> i32 {
        i32::from_be_bytes(self.take())
    }

    pub fn long(&mut self) -> i64 {
        i64::from_be_bytes(self.take())
    }

    pub fn flag(&mut self) -> bool {
        self.take() != [0]
    }

    pub fn buffer(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.int().max(0) as usize];
        self.0.read_exact(&mut bytes).expect("the frame goes on");
        bytes
    }

    pub fn text(&mut self) -> String {
        String::from_utf8(self.buffer()).unwrap()
    }

    pub fn stat(&mut self) -> Stat {
        let [czxid, mzxid, ctime, _mtime] = [(); 4].map(|()| self.long());
        let [version, _cversion, _aversion] = [(); 3].map(|()| self.int());
        let (owner, _length, children, _pzxid) = (self.long(), self.int(), self.int(), self.long());
        Stat { czxid, mzxid, ctime, version, owner, children }
    }
}

#[derive(Debug)]
pub struct Reply {
    pub zxid: i64,
    pub error: i32,
    pub body: Fields,
}

#[derive(Debug, PartialEq)]
pub struct Event {
    pub kind: i32,
    pub path: String,
    pub zxid: i64,
}

pub struct Wire {
    socket: BufReader<TcpStream>,
    /// What the server granted, with the latest zxid seen since. It is also the way to resume the session.
    pub hello: Hello,
    sent: i32,
    answered: i32,
    /// Those that have come before the replies read so far.
    pub events: Vec<Event>,
}

/// Frames.
impl Wire {
    pub fn dial(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            socket: BufReader::new(socket),
            hello: Hello::default(),
            sent: 0,
            answered: 0,
            events: Vec::new(),
        }
    }

    pub fn socket(&self) -> &TcpStream {
        self.socket.get_ref()
    }

    /// A closed connection shows at the next read.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.socket().write_all(bytes);
    }

    /// `None` once the server has closed the connection.
    #[track_caller]
    pub fn frame(&mut self) -> Option<Fields> {
        let mut length = [0; 4];
        let read = self.socket.read_exact(&mut length).and_then(|()| {
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            self.socket.read_exact(&mut frame).map(|()| frame)
        });
        assert!(
            !matches!(&read, Err(error) if error.kind() == ErrorKind::WouldBlock),
            "the server is silent"
        );
        read.ok().map(|frame| Fields(std::io::Cursor::new(frame)))
    }

    /// Whether the close is what comes next.
    #[track_caller]
    pub fn is_closed(&mut self) -> bool {
        self.frame().is_none()
    }

    #[track_caller]
    pub fn greet(mut self, hello: Hello) -> Option<Self> {
        let last_zxid = hello.last_zxid;
        self.send_hello(hello);
        let mut answer = self.frame()?;
        assert_eq!(answer.int(), 0, "the protocol's version");
        let (timeout_ms, session, password) = (answer.int(), answer.long(), answer.buffer());
        let read_only = (!answer.is_empty()).then(|| answer.flag());
        self.hello = Hello { last_zxid, timeout_ms, session, password, read_only };
        Some(self)
    }

    pub fn send_hello(&mut self, hello: Hello) {
        let Hello { last_zxid, timeout_ms, session, password, read_only } = hello;
        let record = Record::default().int(0).long(last_zxid).int(timeout_ms).long(session).buffer(password);
        self.write(&Record::default().buffer(read_only.into_iter().fold(record, Record::flag).0).0);
    }

    /// Sends them in one write.
    pub fn send(&mut self, requests: impl IntoIterator<Item = Record>) {
        let mut frames = Record::default();
        for Record(request) in requests {
            self.sent += 1;
            frames = frames.int(request.len() as i32 + 4).int(self.sent).raw(&request);
        }
        self.write(&frames.0);
    }

    /// The next reply, which must be to the oldest open request, and no step back in time.
    #[track_caller]
    pub fn reply(&mut self) -> Option<Reply> {
        loop {
            let mut body = self.frame()?;
            let (xid, zxid, error) = (body.int(), body.long(), body.int());
            if xid == EVENT_XID {
                let (kind, _state, path) = (body.int(), body.int(), body.text());
                self.events.push(Event { kind, path, zxid });
                continue;
            }
            self.answered += 1;
            assert!(
                xid == self.answered || xid == PING_XID,
                "reply {xid} came in place of {}",
                self.answered
            );
            assert!(zxid <= 0 || zxid >= self.hello.last_zxid, "zxid {zxid} after {}", self.hello.last_zxid);
            self.hello.last_zxid = self.hello.last_zxid.max(zxid);
            return Some(Reply { zxid, error, body });
        }
    }

    /// How many requests succeed before the server closes the connection. None may fail.
    #[track_caller]
    pub fn successes_until_closed(&mut self) -> usize {
        std::iter::from_fn(|| self.reply()).map(|reply| assert_eq!(reply.error, 0)).count()
    }

    /// Reads the replies to all open requests, none of which may fail.
    #[track_caller]
    pub fn settle(&mut self) {
        while self.answered < self.sent {
            assert_eq!(self.reply().expect("the connection stays").error, 0, "request {}", self.answered);
        }
    }
}

/// Requests that wait for their replies.
impl Wire {
    #[track_caller]
    pub fn call(&mut self, request: Record) -> Reply {
        self.send([request]);
        self.reply().expect("the connection stays")
    }

    #[track_caller]
    pub fn ok(&mut self, request: Record) -> Fields {
        let reply = self.call(request);
        assert_eq!(reply.error, 0);
        reply.body
    }

    #[track_caller]
    pub fn fails(&mut self, request: Record, code: ErrorCode) {
        assert_eq!(self.call(request).error, code as i32, "expected {code:?}");
    }

    /// Sends any number, many at a time.
    #[track_caller]
    pub fn all_ok(&mut self, requests: impl IntoIterator<Item = Record>) {
        let mut requests = requests.into_iter().peekable();
        while requests.peek().is_some() {
            self.send(requests.by_ref().take(2000));
            self.settle();
        }
    }

    #[track_caller]
    pub fn text(&mut self, path: &str) -> String {
        self.ok(request::get(path, false)).text()
    }

    #[track_caller]
    pub fn stat(&mut self, path: &str) -> Option<Stat> {
        let mut reply = self.call(request::exists(path, false));
        assert!([0, ErrorCode::NoNode as i32].contains(&reply.error), "{reply:?}");
        (reply.error == 0).then(|| reply.body.stat())
    }

    #[track_caller]
    pub fn has(&mut self, path: &str) -> bool {
        self.stat(path).is_some()
    }

    #[track_caller]
    pub fn count_below(&mut self, path: &str) -> usize {
        self.ok(request::count_descendants(path)).int() as usize
    }

    /// Takes the events of every write that has finished anywhere, each as its kind and path.
    #[track_caller]
    pub fn heard(&mut self) -> Vec<(i32, String)> {
        self.ok(request::sync());
        self.events.drain(..).map(|event| (event.kind, event.path)).collect()
    }
}
