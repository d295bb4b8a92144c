//! Tests of SASL through real JAAS files.

mod kerberos;

use std::net::Ipv4Addr;

use super::principal::Shortening;
use super::*;
use crate::net::properties::{Properties, SetupError, lookup};

const USERS: &str = r#"Server {
    org.apache.zookeeper.server.auth.DigestLoginModule required
    user_ann="hunter2" user_super="old" "user_zoë \"z\""="pä漢";
};"#;

fn with_jaas<T>(text: &str, more: &[(&str, &str)], load: fn(Properties<'_>) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let pairs = [&[("java.security.auth.login.config", file.path().to_str().unwrap())], more].concat();
    load(Properties(&lookup(&pairs)))
}

fn server(text: &str, more: &[(&str, &str)]) -> Result<Option<ServerLogin>, SetupError> {
    with_jaas(text, more, ServerLogin::load)
}

/// Runs a whole exchange, and gives the name that the server grants.
fn authenticate(client: &ClientLogin, server: &ServerLogin) -> Result<String, SaslError> {
    let (mut client, mut token) = client.start("zk1.test", Ipv4Addr::LOCALHOST.into())?;
    let mut server = server.start();
    loop {
        match server.step(&token)? {
            ServerStep::Challenge(challenge) => match client.step(Some(&challenge))? {
                ClientStep::Respond(response) => token = response,
                ClientStep::Done => panic!("the client stopped early"),
            },
            ServerStep::Done { token: last, name } => {
                assert_eq!(client.step(last.as_deref())?, ClientStep::Done);
                assert!(server.step(&token).is_err());
                return Ok(name);
            }
        }
    }
}

fn message<T>(outcome: Result<T, impl ToString>) -> String {
    outcome.err().expect("an error").to_string()
}

#[test]
fn digest_admits_only_the_right_password() {
    let server = server(USERS, &[("SASLAuthenticationProvider.superPassword", "new")]).unwrap().unwrap();
    let login = |user, password| authenticate(&ClientLogin::digest(user, password), &server);
    for (user, password) in [("ann", "hunter2"), ("super", "new"), ("zoë \"z\"", "pä漢")] {
        assert_eq!(login(user, password).unwrap(), user);
    }
    assert_eq!(message(login("ann", "hunter3")), "SASL: wrong password for user \"ann\"");
    assert_eq!(message(login("super", "old")), "SASL: wrong password for user \"super\"");
    assert_eq!(message(login("bob", "")), "SASL: there is no user \"bob\"");
    assert!(!format!("{server:?}").contains("hunter2"));
}

#[test]
fn a_digest_token_is_good_for_one_exchange_only() {
    let server = server(USERS, &[]).unwrap().unwrap();
    let challenged = || {
        let mut exchange = server.start();
        let Ok(ServerStep::Challenge(challenge)) = exchange.step(&[]) else { panic!("no challenge") };
        let (mut client, _) =
            ClientLogin::digest("ann", "hunter2").start("", Ipv4Addr::LOCALHOST.into()).unwrap();
        let Ok(ClientStep::Respond(response)) = client.step(Some(&challenge)) else { panic!("no response") };
        (exchange, client, response)
    };
    let (mut first, _, response) = challenged();
    let (mut second, mut second_client, second_response) = challenged();
    assert!(message(second.step(&response)).contains("not to this challenge"));
    assert!(message(second.step(&second_response)).contains("already over"));
    let Ok(ServerStep::Done { token: proof, .. }) = first.step(&response) else { panic!("refused") };
    assert!(message(second_client.step(proof.as_deref())).contains("does not know the password"));

    for len in 0..response.len() - ",qop=auth".len() {
        let (mut exchange, _, response) = challenged();
        assert!(exchange.step(&response[..len]).is_err(), "{len}");
    }
}

#[test]
fn jaas_files_are_read_as_people_save_them() {
    let text = "\u{feff}// note\r\nKafka { a.B required x=y; };\r\n/* two\r\nlines */ Zk{\r\n\
                org.apache.kafka.common.security.plain.PlainLoginModule REQUIRED // why\r\n\
                user_ann = \"a//b;\\\\${zookeeper.extra}\"\r\n}\r\n\
                Client { a.DigestLoginModule required username=ann password=\"a//b;\\\\!\"; };";
    let settings = [("sasl.serverconfig", "Zk"), ("extra", "!")];
    let client = with_jaas(text, &settings, ClientLogin::load).unwrap().unwrap();
    assert_eq!(authenticate(&client, &server(text, &settings).unwrap().unwrap()).unwrap(), "ann");
    assert!(server("", &[]).unwrap().is_none());
    assert!(with_jaas(text, &[("sasl.client", "false")], ClientLogin::load).unwrap().is_none());
}

#[test]
fn a_bad_jaas_file_is_explained_without_its_text() {
    for (text, expected) in [
        ("Server {\n a.B required\n user_a=\"hunter2;\n};", "line 3: expected a closing `\"`"),
        ("Server {\n a.B required user_a=\"x\";\n user_b=\"hunter2\"; };", "line 3: expected required"),
        ("Server { a.B required user_a \"hunter2\"; };", "line 1: expected `=`"),
        ("Server { a.B required user_a=\"${hunter2}\"; };", "a property that is set"),
        ("Server { a.B required user_a=\"hunter2\";", "a login module or `}`"),
        ("server { a.B required user_a=\"hunter2\"; };", "letter case counts"),
        ("Server { a.B required password=\"hunter2\"; };", "lists no user"),
    ] {
        let message = message(server(text, &[]));
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    assert!(message(server(USERS, &[("sasl.serverconfig", "Other")])).contains("no section \"Other\""));
    assert!(message(server(USERS, &[("security.auth_to_local", "RULE:[1:$1]")])).contains("removeHost"));
}

#[test]
fn only_principals_of_the_default_realm_are_shortened() {
    for (host, realm, expected) in
        [(false, false, "app/h@HOME"), (true, false, "app@HOME"), (false, true, "app/h"), (true, true, "app")]
    {
        let pairs =
            [("kerberos.removeHostFromPrincipal", host), ("kerberos.removeRealmFromPrincipal", realm)];
        let shortening = Shortening::parse(Properties(&lookup(&pairs)), Some("HOME".into())).unwrap();
        assert_eq!(shortening.apply("app/h@HOME"), expected);
        for unchanged in ["app/h@AWAY", "app/h", "a/b/c@HOME", "a\\@b@HOME"] {
            assert_eq!(shortening.apply(unchanged), unchanged);
        }
    }
    assert_eq!(
        ["ann", "a/b/c", "a/h@R", "a@b@c", "a/b/c@R"].map(is_valid_name),
        [true, true, true, false, false]
    );
}
