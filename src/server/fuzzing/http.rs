//! Bytes on the admin port of a whole server, which runs in this process on a free loopback port.

use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::Duration;

use crate::fuzzing::Run;
use crate::server::TestServer;

const SEEDS: [&str; 6] = [
    "GET / HTTP/1.1\r\nHost: localhost:1\r\nSec-Fetch-Site: cross-site\r\nSec-Fetch-Dest: document\r\n\r\n",
    "HEAD /commands HTTP/1.1\r\nHost: [::1]\r\nOrigin: http://[::1]\r\nUser-Agent: Mozilla\r\n\r\n",
    "GET /metrics HTTP/1.0\r\nAuthorization: ip\r\nAccept-Encoding: gzip\r\n\r\n",
    "GET /commands/stats?path=%2Fzookeeper&top=1 HTTP/1.1\r\nAuthorization: digest a:b\r\n\r\n",
    "GET /commands/set_trace_mask?traceMask=1 HTTP/1.1\r\nUser-Agent: curl\r\n\r\n",
    "POST /commands/restore HTTP/1.1\r\nContent-Length: 4\r\nExpect: 100-continue\r\n\r\nZKSN",
];

/// A panic on any of the server's threads ends the fuzzer.
pub fn http() -> (Run, Vec<Vec<u8>>) {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).unwrap();
    let port = address.port().to_string();
    let settings =
        [("admin.enableServer", "true"), ("admin.serverAddress", "127.0.0.1"), ("admin.serverPort", &port)];
    let server = parking_lot::Mutex::new(TestServer::with_settings(&settings).unwrap());
    let run = move |input: &[u8]| {
        let (_running, mut socket) = (server.lock(), TcpStream::connect(address).expect("it has stopped"));
        // Otherwise closed connections would use up the machine's ports.
        socket2::SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        let sent = socket.write_all(input).and_then(|()| socket.shutdown(Shutdown::Write));
        sent.and_then(|()| io::copy(&mut socket, &mut io::sink())).ok();
    };
    (Box::new(run), SEEDS.map(Vec::from).into())
}
