//! Reports for operators, gathered off the pipeline's threads.

use std::net::SocketAddr;
use std::sync::Arc;

use super::connections::ToLoop;
use super::metrics::Traffic;
use super::pipeline::{CloseReason, ConnectionId, Piece, Replies};
use super::shared::Shared;
use super::stage::{Mail, Now, Stage};
use crate::protocol::ZOOKEEPER_VERSION;

pub enum ToAdmin {
    /// `argument` is whatever arrived along with the word.
    Word { connection: ConnectionId, word: [u8; 4], argument: Vec<u8> },
}

pub fn version() -> String {
    format!("{ZOOKEEPER_VERSION}-rookery-{}", env!("CARGO_PKG_VERSION"))
}

pub fn is_word(word: [u8; 4]) -> bool {
    matches!(&word, b"ruok" | b"srvr" | b"isro" | b"envi")
}

pub struct Admin {
    shared: Arc<Shared>,
}

impl Stage for Admin {
    const NAME: &str = "admin";
    type Input = ToAdmin;

    fn handle(&mut self, ToAdmin::Word { connection, word, .. }: ToAdmin, _: Now) -> anyhow::Result<()> {
        let mut replies = Replies::default();
        replies.push(connection, Piece::Shared(self.answer(word).into()));
        replies.push(connection, Piece::Close(CloseReason::WordAnswered));
        self.shared.send(Mail::Loop(connection.poll_loop(), ToLoop::Replies(replies)));
        Ok(())
    }
}

impl Admin {
    pub fn new(shared: Arc<Shared>, _: Option<SocketAddr>) -> Self {
        Self { shared }
    }

    fn answer(&self, word: [u8; 4]) -> String {
        let service = self.shared.service();
        match (&word, service.mode()) {
            (b"ruok", _) => "imok".into(),
            (b"envi", _) => format!("Environment:\nzookeeper.version={}\n", version()),
            (b"isro", None) => "null".into(),
            (b"isro", Some(_)) => if service.is_read_only() { "ro" } else { "rw" }.into(),
            (_, None) => "This ZooKeeper instance is not currently serving requests\n".into(),
            (_, Some(mode)) => {
                let mut traffic = Traffic::default();
                self.shared.metrics.loops.iter().for_each(|it| traffic.merge(&it.lock().traffic));
                let tree = self.shared.tree.read();
                format!(
                    "Zookeeper version: {}\nReceived: {}\nSent: {}\nZxid: {:#x}\nMode: {}\nNode count: {}\n",
                    version(),
                    traffic.received,
                    traffic.sent,
                    tree.zxid(),
                    mode.name(),
                    tree.node_count() + 1
                )
            }
        }
    }
}
