//! Settings, store formats and reloading.

use std::io::{Read, Write};
use std::time::SystemTime;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};

use super::*;

fn pkcs12(own: &Identity, password: &str) -> Vec<u8> {
    let key = PrivateKey::from_der(&own.key.serialize_der()).unwrap();
    let chain = own.chain.iter().map(|der| Certificate::from_der(der).unwrap());
    let mut store = KeyStore::new();
    store.add_entry("own", KeyStoreEntry::PrivateKeyChain(PrivateKeyChain::new("id", key, chain)));
    store.writer(password).encryption_iterations(2).mac_iterations(2).write().unwrap()
}

fn jks(own: &Identity, password: &str) -> Vec<u8> {
    let link = |der: &Vec<u8>| jks::Certificate { cert_type: "X.509".into(), content: der.clone() };
    let entry = jks::PrivateKeyEntry {
        creation_time: SystemTime::now(),
        private_key: own.key.serialize_der(),
        certificate_chain: own.chain.iter().map(link).collect(),
    };
    let (mut store, mut bytes) = (jks::KeyStore::new(), Vec::new());
    store.set_private_key_entry("own", entry, password.as_bytes()).unwrap();
    store.store(&mut bytes, password.as_bytes()).unwrap();
    bytes
}

#[test]
fn binary_stores_open_with_their_password_alone() {
    let own = Identity::root("root").issue("localhost");
    for bytes in [pkcs12(&own, "hunter2"), jks(&own, "hunter2")] {
        let folder = StoreFolder::empty();
        folder.write("keys", &bytes);
        folder.write("trust", &bytes);
        let file = folder.write("password", "\u{feff}hunter2\r\n");
        let open = |password| {
            folder.load(Role::Server, &[("keyStore.password", password), ("trustStore.passwordPath", &file)])
        };
        let tls = open("hunter2").unwrap();
        connect(&tls, &tls, "localhost").unwrap();
        assert!(!format!("{tls:?}").contains("hunter2"));
        assert_fails(open("hunter3"), "keys: the password is wrong");
        assert_fails(open(""), "set ssl.keyStore.password");
        for len in (0..bytes.len()).step_by(37) {
            folder.write("keys", &bytes[..len]);
            assert_fails(open("hunter2"), "ssl.keyStore.location: cannot use");
        }
    }
}

#[test]
fn pem_is_read_as_people_save_it() {
    let root = Identity::root("root");
    let (own, folder) = (root.issue("localhost"), StoreFolder::new(&root, &root));
    let parts = [root.certificate_pem(), own.certificate_pem(), own.key.serialize_pem()];
    let glued = parts.each_ref().map(|part| part.trim_end()).concat();
    for text in [format!("\u{feff}{}", parts.join("Bag Attributes\n").replace('\n', " \r\n  ")), glued] {
        folder.write("keys", text);
        let tls = folder.load(Role::Server, &[]).unwrap();
        connect(&tls, &tls, "localhost").unwrap();
    }
    folder.write("keys", own.certificate_pem());
    assert_fails(folder.load(Role::Server, &[]), "no private key");
    folder.write("keys", root.certificate_pem() + &own.key.serialize_pem());
    assert_fails(folder.load(Role::Server, &[]), "no certificate that matches its private key");
}

#[test]
fn what_cannot_be_honoured_is_refused() {
    let root = Identity::root("root");
    let folder = StoreFolder::new(&root, &root);
    for (suffix, value, expected) in [
        ("crl", "true", "does not check revocation"),
        ("ocsp", "true", "does not check revocation"),
        ("context.supplier.class", "a.B", "use ssl.keyStore.location"),
        ("keyStore.type", "BCFKS", "-deststoretype PKCS12"),
        ("keyStore.location", "", "needs ssl.keyStore.location"),
        ("trustStore.location", "", "ssl.clientAuth=none"),
        ("clientAuth", "maybe", "need, want or none"),
        ("hostnameVerification", "ture", "true or false"),
        ("enabledProtocols", "TLSv1,TLSv1.1", "TLSv1.2 or TLSv1.3"),
        ("ciphersuites", "TLS_RSA_WITH_AES_128_CBC_SHA", "TLS_AES_128_GCM_SHA256"),
    ] {
        assert_fails(folder.load(Role::Server, &[(suffix, value)]), expected);
    }
}

#[test]
fn versions_and_suites_restrict_the_handshake() {
    let own = Identity::new("localhost", None, |_| {});
    let with = |suffix, value| load(Role::Server, &own, &own, &[(suffix, value)]);
    let old = with("ciphersuites", "TLS_RSA_WITH_AES_128_CBC_SHA, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256");
    connect(&with("protocol", "TLSv1.3"), &old, "localhost").unwrap();
    connect(&old, &with("protocol", "TLSv1.3"), "localhost").unwrap();
    assert_fails(connect(&with("ciphersuites", "TLS_AES_128_GCM_SHA256"), &old, "localhost"), "incompatible");
    let newest_only = with("enabledProtocols", "TLSv1.3");
    assert_fails(connect(&with("protocol", "TLSv1.2"), &newest_only, "localhost"), "incompatible");
}

#[test]
fn a_reload_serves_new_callers_and_keeps_old_ones() {
    let (root, next_root) = (Identity::root("root"), Identity::root("next"));
    let folder = StoreFolder::new(&root.issue("localhost"), &root);
    let server = folder.load(Role::Server, &[]).unwrap();
    let client = |root: &Identity| load(Role::Client, &root.issue("ann"), root, &[]);
    let (mut calling, mut accepted) = connect(&client(&root), &server, "localhost").unwrap();
    assert!(!server.reload().unwrap());

    let expired =
        Identity::new("localhost", Some(&root), |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1));
    for (bad, expected) in [("half a file".to_owned(), "not a PEM"), (expired.key_store_pem(), "expired on")]
    {
        folder.write("keys", bad);
        assert_fails(server.reload(), expected);
        assert!(!server.reload().unwrap(), "a bad version is reported once");
        connect(&client(&root), &server, "localhost").unwrap();
    }

    folder.write("keys", next_root.issue("localhost").key_store_pem());
    folder.write("trust", next_root.certificate_pem());
    assert!(server.clone().reload().unwrap());
    connect(&client(&next_root), &server, "localhost").unwrap();
    assert_fails(connect(&client(&root), &server, "localhost"), "not in the trust store");
    calling.write_all(b"x").unwrap();
    assert_eq!(until(|| accepted.read(&mut [0]).ok()), 1);
}
