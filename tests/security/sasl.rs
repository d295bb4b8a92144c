//! DIGEST-MD5, required schemes and the `ensemble` scheme.

use std::io::{Read, Write};
use std::net::TcpStream;

use rookery::client::{Error, ErrorCode};

use crate::support::{NO_AUTH, PROVIDERS, Site, create_for, options, users};

const PING: i32 = 11;
const AUTH: i32 = 100;
const SASL: i32 = 102;

fn started(more: &str) -> Site {
    let mut site = Site::new();
    site.start(&(site.sasl_settings() + more));
    site
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn auth(scheme: &str, credentials: &str) -> (i32, Vec<u8>) {
    (AUTH, [vec![0; 4], sized(scheme.as_bytes()), sized(credentials.as_bytes())].concat())
}

/// Opens a session, and gives the error code of each request's reply until the connection is closed.
fn codes(site: &Site, requests: &[(i32, Vec<u8>)]) -> Vec<i32> {
    let mut socket = TcpStream::connect(site.address()).unwrap();
    let mut exchange = |frame: &[u8]| {
        let mut length = [0; 4];
        socket.write_all(&sized(frame)).and_then(|()| socket.read_exact(&mut length)).ok()?;
        let mut reply = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut reply).ok().map(|()| reply)
    };
    exchange(&[&[0; 12][..], &40_000_i32.to_be_bytes(), &[0; 8], &sized(&[0; 16])].concat()).unwrap();
    let replies = requests.iter().map_while(|(opcode, body)| exchange(&[&[0, 0, 0, 1], &opcode.to_be_bytes(), &body[..]].concat()));
    replies.map(|reply| i32::from_be_bytes(reply[12..16].try_into().unwrap())).collect()
}

#[test]
fn a_sasl_name_is_an_identity_and_may_be_the_super_user() {
    let site = started("superUser=root");
    let log_in = |user| site.connect(options().sasl_digest(user, "hunter2"));
    let ann = log_in("ann");
    assert_eq!(users(&ann, "sasl"), ["ann"]);
    create_for(&ann, "/a", "sasl", "ann").unwrap();
    assert_eq!(create_for(&ann, "/b", "sasl", "a@b@c"), Err(ErrorCode::InvalidAcl.into()));
    ann.get("/a").wait().unwrap();
    assert_eq!(log_in("bob").get("/a").wait(), Err(NO_AUTH));
    log_in("root").get("/a").wait().unwrap();

    let wrong = options().sasl_digest("ann", "wrong").connect(&site.address());
    assert!(matches!(wrong, Err(Error::AuthFailed(_))));
    site.logged("wrong password for user \"ann\"");
}

#[test]
fn schemes_that_are_off_make_no_acl() {
    let mut site = Site::new();
    site.start("");
    for (scheme, id) in [("sasl", "ann"), ("x509", "CN=ann"), ("ensemble", "a")] {
        assert_eq!(create_for(&site.connect(options()), "/a", scheme, id), Err(ErrorCode::InvalidAcl.into()));
    }
}

#[test]
fn each_setting_gives_zookeepers_codes() {
    let ping = || (PING, Vec::new());
    let failing_sasl = [(SASL, sized(b"")), (SASL, sized(b"nonsense")), ping()];
    let by_digest = "enforce.auth.enabled=true\nenforce.auth.schemes=digest,sasl";
    let named = &format!("authProvider.2={PROVIDERS}.EnsembleAuthenticationProvider\nensembleAuthName=red, blue");
    let cases: [(&str, &[_], &[i32]); 10] = [
        ("", &failing_sasl, &[0, -115]),
        ("", &[auth("sasl", "ann"), ping()], &[-115]),
        ("allowSaslFailedClients=true", &failing_sasl, &[0, 0, 0]),
        ("sessionRequireClientSASLAuth=true\nallowSaslFailedClients=true", &failing_sasl, &[0, -124]),
        ("sessionRequireClientSASLAuth=true", &[auth("digest", "a:b"), ping(), ping()], &[0, -124]),
        ("sessionRequireClientSASLAuth=true", &[(SASL, sized(b"")), ping(), ping()], &[0, -124]),
        (by_digest, &[auth("ip", ""), ping(), ping()], &[0, -124]),
        (by_digest, &[auth("digest", "a:b"), ping()], &[0, 0]),
        (named, &[auth("ensemble", "blue"), ping()], &[0, 0]),
        (named, &[auth("ensemble", "green"), ping()], &[]),
    ];
    for (settings, requests, expected) in cases {
        assert_eq!(codes(&started(settings), requests), expected, "{settings}");
    }
}
