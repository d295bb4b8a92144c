//! How a caller proves that it is a member.
//!
//! A member sends only on the connection that it dialled, so its words go to the configured address alone.
//! It opens that connection with a secret, and believes a caller only once the caller has echoed the secret.
//! So a stranger on the peer port can neither speak nor listen.

use std::time::Instant;

use log::info;
use subtle::ConstantTimeEq;

use super::{ECHO, HELLO, Links, NOT_A_MEMBER, Peer, REDIAL_MIN, Secret, Side};
use crate::protocol::{Put, Reader};
use crate::server::ensemble::MemberId;
use crate::server::pipeline::ToSync;
use crate::server::socket::Socket;
use crate::server::stage::draw_secret;

const MAGIC: [u8; 8] = *b"ROOKPEER";
const VERSION: u32 = 1;

impl<S: Socket> Links<S> {
    /// Opens a dialled connection with a new secret, and echoes those of callers that claim to be that member.
    pub(super) fn say_hello(&mut self, key: usize, member: MemberId, now: Instant) {
        let secret = draw_secret(&mut self.entropy);
        if let Some(peer) = self.peers.get_mut(&member) {
            peer.dialled = Some((key, secret));
            peer.dial_at = None;
        }
        self.wires[key].outgoing.tail().put_frame(|out| {
            out.put_u8(HELLO);
            out.put_raw(&MAGIC);
            out.put_u32(VERSION);
            out.put_u64(self.me);
            out.put_u64(member);
            out.put_raw(&secret);
        });
        let claims = self.wires.iter().filter_map(|(_, wire)| match wire.side {
            Side::Claiming(claimed, secret) if claimed == member => Some(secret),
            _ => None,
        });
        for secret in claims.collect::<Vec<_>>() {
            self.echo(member, secret, now);
        }
    }

    pub(super) fn take_hello(&mut self, key: usize, hello: &[u8], now: Instant) -> Result<(), String> {
        let mut reader = Reader::new(hello.strip_prefix(&MAGIC).ok_or(NOT_A_MEMBER)?);
        let version = reader.u32().or(Err(NOT_A_MEMBER))?;
        if version != VERSION {
            return Err(format!("it speaks version {version} of the peer protocol, not {VERSION}"));
        }
        let (Ok(from), Ok(to), Ok(secret)) = (reader.u64(), reader.u64(), reader.array()) else {
            return Err(NOT_A_MEMBER.into());
        };
        if to != self.me {
            return Err(format!(
                "server.{from} takes this member for server.{to}: check myid and the server.N lines"
            ));
        }
        self.wires[key].side = Side::Claiming(from, secret);
        self.echo(from, secret, now);
        Ok(())
    }

    fn echo(&mut self, member: MemberId, secret: Secret, now: Instant) {
        match self.peers.get_mut(&member) {
            Some(Peer { dialled: Some((key, _)), .. }) => {
                self.wires[*key].outgoing.tail().put_bytes(&[&[ECHO][..], &secret].concat());
            }
            // It seems to be back, so there is no need to sit out the delay.
            Some(Peer { dial_at: Some(at), .. }) => *at = (*at).min(now + REDIAL_MIN),
            _ => {}
        }
    }

    pub(super) fn take_echo(&mut self, key: usize, member: MemberId, echo: &[u8], now: Instant) {
        let is_ours = |(_, secret): (usize, Secret)| secret[..].ct_eq(echo).into();
        let Some(peer) = self.peers.get_mut(&member).filter(|peer| peer.dialled.is_some_and(is_ours)) else {
            return;
        };
        if peer.proved.is_some() {
            // Messages may have been lost on its former connection, and both sides have to know.
            self.wires.remove(key);
            return self.unlink(member, "it has dialled again", now);
        }
        (peer.proved, peer.redial, peer.ensemble_id) = (Some(key), REDIAL_MIN, None);
        (self.wires[key].side, self.wires[key].last_heard) = (Side::Proved(member), now);
        info!("linked with server.{member} at {}", peer.address);
        self.shared.send(ToSync::Linked(member));
    }
}
