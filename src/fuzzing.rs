//! The entry points of `make fuzz`: one for each parser, with a way to make its first inputs.
//!
//! A target may refuse any input, and panics only on a fault. Most take a byte that picks a mode, and then
//! pieces. In most modes they add the lengths and checksums themselves, so that the decoders are reached.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use tempfile::TempDir;

use crate::net::properties::Properties;
use crate::net::sasl::{ClientLogin, ClientStep, ServerLogin, ServerStep, is_valid_name};
use crate::server::fuzzing as server;
use crate::storage::fuzzing::{self as storage, Pieces};

/// Takes one input.
pub type Run = Box<dyn Fn(&[u8]) + Send + Sync>;
/// Gives a target and its first inputs.
pub type Setup = fn() -> (Run, Vec<Vec<u8>>);

/// Every target, by name.
pub const TARGETS: &[(&str, Setup)] = &[
    ("clients", || (Box::new(server::clients), server::client_seeds())),
    ("peers", || (Box::new(server::peers), server::peer_seeds())),
    ("log", || storage::log(server::sample_data().path())),
    ("snapshot", || storage::snapshot(server::sample_data().path())),
    ("zookeeper", || storage::zookeeper(server::sample_data().path())),
    ("jaas", || (Box::new(jaas), vec![JAAS.into()])),
    ("http", server::http),
    ("sasl", sasl),
];

const JAAS: &str = "\u{feff}// One.\r\nServer { a.DigestLoginModule required user_bob=\"se\\\"cret\" \
                    user_super=\"${word}\"; };\n/* Two. */ Client { b optional username=bob password=x; };";

fn with_jaas<T>(file: &Path, load: impl FnOnce(Properties) -> T) -> T {
    load(Properties(&|name| match name {
        "java.security.auth.login.config" => Some(file.display().to_string()),
        "word" => Some("expanded".into()),
        _ => None,
    }))
}

fn jaas(input: &[u8]) {
    // With that module, the system's library would open whatever files the input names.
    if !String::from_utf8_lossy(input).contains("Krb5") {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, input).unwrap();
        with_jaas(file.path(), |properties| {
            drop((ServerLogin::load(properties), ClientLogin::load(properties)))
        });
    }
}

/// The input stands in for each of the three DIGEST-MD5 messages. `NONCE` stands for the server's.
fn sasl() -> (Run, Vec<Vec<u8>>) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("jaas"), JAAS).unwrap();
    let login = with_jaas(&folder.path().join("jaas"), ServerLogin::load).unwrap().unwrap();
    let begin = move || {
        let mut server = login.start();
        let Ok(ServerStep::Challenge(challenge)) = server.step(&[]) else { panic!("no challenge") };
        let challenge = String::from_utf8(challenge).unwrap();
        let nonce = challenge.split("nonce=\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
        let (client, _) =
            ClientLogin::digest("bob", "se\"cret").start("host", Ipv4Addr::LOCALHOST.into()).unwrap();
        (server, client, challenge, nonce)
    };
    let (_, mut client, challenge, nonce) = begin();
    let Ok(ClientStep::Respond(response)) = client.step(Some(challenge.as_bytes())) else {
        panic!("no response")
    };
    let response = String::from_utf8(response).unwrap().replace(&nonce, "NONCE");
    let run = move |input: &[u8]| {
        let (mut server, mut client, _, nonce) = begin();
        let token =
            str::from_utf8(input).map_or(input.into(), |text| text.replace("NONCE", &nonce).into_bytes());
        assert!(!matches!(server.step(&token), Ok(ServerStep::Done { .. })), "a guess passed for a password");
        let mut halves = Pieces::split(input);
        halves.try_for_each(|token| client.step(Some(token)).map(drop)).ok();
        is_valid_name(&String::from_utf8_lossy(input));
    };
    let both = Pieces::join([challenge.as_bytes(), b"rspauth=00ff"]);
    (Box::new(run), vec![response.into(), both])
}
