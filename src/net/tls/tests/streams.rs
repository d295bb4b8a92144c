//! Moving bytes, as a poll loop does.

use std::io::{ErrorKind, IoSlice, Read, Write};

use super::*;

fn unless_blocked<T>(outcome: io::Result<T>) -> Option<T> {
    outcome.map_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock, "{error}")).ok()
}

/// Reads only when a level-triggered poller or `has_buffered_input` would say so.
fn read_if_announced(stream: &mut Stream, buffer: &mut [u8]) -> Option<usize> {
    let announced = stream.has_buffered_input() || stream.socket().peek(&mut [0]).is_ok();
    announced.then(|| unless_blocked(stream.read(buffer))).flatten()
}

#[test]
fn bytes_arrive_whole_for_any_size_of_read_and_write() {
    let ((client, server), mut random) = (trusting_pair(), fastrand::Rng::with_seed(5));
    let (mut client, mut server) = connect(&client, &server, "localhost").unwrap();
    let mut message = vec![0; 8 << 20];
    random.fill(&mut message);
    let (mut unsent, mut received, mut buffer) = (&message[..], Vec::new(), vec![0; 1 << 20]);
    let mut size = move || 1 << random.usize(..=20);
    until(|| {
        let (first, second) = unsent[..unsent.len().min(size())].split_at(unsent.len().min(1));
        let slices = [IoSlice::new(first), IoSlice::new(second)];
        unsent = &unsent[unless_blocked(client.write_vectored(&slices)).unwrap_or(0)..];
        let len = read_if_announced(&mut server, &mut buffer[..size()]).unwrap_or(0);
        received.extend_from_slice(&buffer[..len]);
        (received.len() == message.len()).then_some(())
    });
    assert!(received == message);
}

#[test]
fn a_full_socket_pushes_back_and_flush_sends_the_rest() {
    let (client, server) = trusting_pair();
    let (mut client, mut server) = connect(&client, &server, "localhost").unwrap();
    let (mut buffer, mut owed) = (vec![7; 1 << 20], 0);
    while let Some(len) = unless_blocked(server.write(&buffer)) {
        owed += len;
    }
    assert!(server.wants_write());
    until(|| {
        unless_blocked(server.flush());
        owed -= read_if_announced(&mut client, &mut buffer).unwrap_or(0);
        (owed == 0).then_some(())
    });
    assert!(!server.wants_write());
}

#[test]
fn a_request_written_before_the_handshake_arrives_and_then_the_close() {
    for polite in [true, false] {
        let ((client, server), (calling, accepted)) = (trusting_pair(), sockets());
        let mut client = client.connect(calling, "localhost", Ipv4Addr::LOCALHOST.into()).unwrap();
        client.write_all(b"ruok").unwrap();
        let (mut client, mut server) = shake(client, server.accept(accepted).unwrap()).unwrap();
        if polite {
            client.notify_close();
        } else {
            client.socket().shutdown(std::net::Shutdown::Write).unwrap();
        }
        let mut buffer = [0; 8];
        assert_eq!(until(|| read_if_announced(&mut server, &mut buffer)), 4);
        assert_eq!(&buffer[..4], b"ruok");
        assert_eq!(until(|| read_if_announced(&mut server, &mut buffer)), 0);
    }
}

#[test]
fn a_unified_port_takes_both_and_a_secure_one_only_tls() {
    let (client, server) = trusting_pair();
    let (calling, accepted) = sockets();
    let calling = client.connect(calling, "localhost", Ipv4Addr::LOCALHOST.into()).unwrap();
    let (_, accepted) = shake(calling, server.accept_either(accepted).unwrap()).unwrap();
    assert!(accepted.is_tls());
    assert_eq!(accepted.peer_subject().unwrap(), "CN=ann");

    let (mut calling, accepted) = sockets();
    let (mut accepted, mut buffer) = (server.accept_either(accepted).unwrap(), [0; 4]);
    assert!(!accepted.handshake().unwrap());
    calling.write_all(b"ruok").unwrap();
    until(|| read_if_announced(&mut accepted, &mut buffer));
    assert_eq!((&buffer, accepted.is_tls(), accepted.peer_subject()), (b"ruok", false, None));

    let (mut calling, accepted) = sockets();
    calling.write_all(&[0, 0, 0, 45, 0, 0, 0, 0]).unwrap();
    assert_fails(shake(Stream::plain(calling), server.accept(accepted).unwrap()), "does not speak TLS");
}
