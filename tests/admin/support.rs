//! An admin port for a server, and a bare HTTP client for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use rookery::client::digest_id;
use serde_json::Value;

use crate::shared::PATIENCE;
use crate::shared::ensemble::Ensemble;
use crate::shared::process::Port;
use crate::shared::server::{Server, standalone};

pub const SUPER: &str = "Authorization: digest super:sesame";

pub struct Admin(pub Port);

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

pub fn with_admin(settings: &str) -> (Server, Admin) {
    let admin = Admin(Port::reserve());
    (standalone(&format!("{}\n{settings}", admin.settings())), admin)
}

pub fn three_with_admin() -> (Ensemble, [Admin; 3]) {
    let (mut ensemble, admins) = (Ensemble::new(3, ""), [(); 3].map(|()| Admin(Port::reserve())));
    ensemble.iter_mut().zip(&admins).for_each(|(member, admin)| member.set(&admin.settings()));
    (ensemble.started(), admins)
}

impl Admin {
    pub fn settings(&self) -> String {
        let (port, digest) = (self.0.number(), digest_id(b"super:sesame"));
        format!(
            "admin.enableServer=true\nadmin.serverPort={port}\nDigestAuthenticationProvider.superDigest={digest}"
        )
    }

    pub fn dial(&self) -> TcpStream {
        let socket = TcpStream::connect(self.0.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    /// `line` is a method and a target. The first of two `Host` headers counts.
    pub fn send(&self, line: &str, headers: &[&str], body: &[u8]) -> Answer {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let head = format!(
            "{line} HTTP/1.1\r\n{headers}Host: {}\r\nContent-Length: {}\r\n\r\n",
            self.0.address(),
            body.len()
        );
        self.send_raw(&[head.as_bytes(), body].concat())
    }

    pub fn send_raw(&self, request: &[u8]) -> Answer {
        let (mut socket, mut bytes) = (self.dial(), Vec::new());
        socket.write_all(request).unwrap();
        socket.read_to_end(&mut bytes).unwrap();
        let body =
            bytes.split_off(bytes.windows(4).position(|it| it == b"\r\n\r\n").expect("a whole head") + 4);
        let head = String::from_utf8(bytes).unwrap();
        Answer { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn get(&self, target: &str) -> Answer {
        self.send(&format!("GET {target}"), &[], b"")
    }

    #[track_caller]
    pub fn report(&self, command: &str) -> Value {
        self.get(&format!("/commands/{command}")).ok()
    }

    /// As the super user.
    pub fn change(&self, command: &str) -> Answer {
        self.send(&format!("POST /commands/{command}"), &[SUPER], b"")
    }
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        let fields: Value = serde_json::from_slice(&self.body).expect("JSON");
        assert_eq!((self.status, &fields["error"]), (200, &Value::Null));
        fields
    }

    #[track_caller]
    pub fn refused(&self, status: u16, reason: &str) {
        assert!(self.status == status && self.text().contains(reason), "{}{}", self.head, self.text());
    }
}
