//! Several servers that list each other. The one at index 0 is `server.1`.

use std::ops::{Deref, DerefMut, Range};

use super::server::{Kind, Server};
use super::wait_for;

pub struct Ensemble(Vec<Server>);

impl Ensemble {
    /// Each has its `myid` and lists all as participants. None is started.
    pub fn of(members: impl IntoIterator<Item = Server>) -> Self {
        let mut ensemble = Self(members.into_iter().collect());
        let lines = ensemble.lines(0..ensemble.len());
        for (member, id) in ensemble.iter_mut().zip(1..) {
            member.file("myid", &id.to_string());
            member.set_members(&lines);
        }
        ensemble
    }

    /// Rookery members, with these lines in each zoo.cfg.
    pub fn new(size: usize, settings: &str) -> Self {
        Self::of((0..size).map(|_| Server::new(Kind::Rookery).with(settings)))
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start(0..self.len());
        self
    }

    #[track_caller]
    pub fn start(&mut self, which: Range<usize>) {
        self[which.clone()].iter_mut().for_each(Server::spawn);
        for member in &self[which] {
            member.await_serving();
        }
    }

    /// A participant's `server.N` line.
    pub fn line(&self, index: usize) -> String {
        let ([quorum, election], client) = (&self[index].peer_ports, self[index].address());
        format!("server.{}={}:{}:participant;{client}", index + 1, quorum.address(), election.number())
    }

    pub fn lines(&self, which: Range<usize>) -> Vec<String> {
        which.map(|index| self.line(index)).collect()
    }

    pub fn hosts(&self) -> String {
        self.iter().map(Server::address).collect::<Vec<_>>().join(",")
    }

    /// The indexes of the leader and its `N - 1` followers, once those that run have settled on them.
    #[track_caller]
    pub fn roles<const N: usize>(&self) -> [usize; N] {
        wait_for("a leader and its followers", || {
            let modes: Vec<_> = self.iter().map(|it| it.is_running().then(|| it.mode()).flatten()).collect();
            let all_in = |mode| (0..self.len()).filter(|&it| modes[it].as_deref() == Some(mode)).collect();
            let [leaders, followers]: [Vec<_>; 2] = ["leader", "follower"].map(all_in);
            (leaders.len() == 1).then(|| [leaders, followers].concat().try_into().ok())?
        })
    }
}

impl Deref for Ensemble {
    type Target = [Server];

    fn deref(&self) -> &[Server] {
        &self.0
    }
}

impl DerefMut for Ensemble {
    fn deref_mut(&mut self) -> &mut [Server] {
        &mut self.0
    }
}
