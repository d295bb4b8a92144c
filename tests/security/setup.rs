//! Files as people save them, and settings that would not protect what they seem to.

use std::fs;

use crate::shared::server::Server;
use crate::support::{Site, named, options, users};

#[track_caller]
fn assert_bad_settings(mut server: Server, complaint: &str) {
    server.spawn();
    assert_eq!(server.await_exit(), Some(2));
    assert!(server.log().contains(complaint), "no {complaint:?} in the log");
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_encoding_and_line_ending_gives_the_same_server() {
    let ways: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        utf16,
    ];
    for save in ways {
        let mut site = Site::new();
        let settings = site.tls_settings() + &site.sasl_settings();
        site.server.file("jaas.conf", &format!("// Users\n/*/ */\n{}", site.read("jaas.conf")));
        for name in ["jaas.conf", "server.pem", "trust.pem"] {
            fs::write(site.path(name), save(&site.read(name))).unwrap();
        }
        site.start(&settings);
        let login = site.secure_options(Some(site.authority.issue(named("ann"))));
        let client = login.sasl_digest("ann", "hunter2").connect(&site.secure_address()).unwrap();
        assert_eq!(users(&client, "sasl"), ["ann"]);
    }
}

#[test]
fn a_jaas_file_that_would_lose_its_meaning_stops_the_start() {
    let cases: [(&[u8], _); 2] = [
        (b"\n/* Users\nServer { a.B required user_ann=\"x\"; };", "line 2: expected a closing `*/`"),
        (b"// \xe9\nServer { a.B required user_ann=\"\xe9\"; };", "line 2: expected UTF-8"),
    ];
    for (text, complaint) in cases {
        let mut site = Site::new();
        site.server.set(&site.sasl_settings());
        fs::write(site.path("jaas.conf"), text).unwrap();
        assert_bad_settings(site.server, complaint);
    }
}

#[test]
fn a_slip_in_a_password_file_is_named_as_the_cause() {
    for (text, complaint) in [("hunter2 \r\n", "spaces or further lines"), ("\n", "passwordPath is empty")] {
        let mut site = Site::new();
        let password = site.server.file("password", text);
        site.server.set(&format!("{}ssl.keyStore.passwordPath={password}", site.tls_settings()));
        fs::write(site.path("server.pem"), [&[0xfe, 0xed, 0xfe, 0xed][..], &[0; 28]].concat()).unwrap();
        assert_bad_settings(site.server, complaint);
    }
}

#[test]
fn a_demand_that_has_no_effect_is_not_taken_in_silence() {
    let mut site = Site::new();
    site.server.set(&format!("java.security.auth.login.config={}", site.server.file("jaas.conf", "")));
    site.start(
        "ssl.clientHostnameVerification=true\nssl.hostnameVerification=false\nadmin.needClientAuth=true\n\
         enforce.auth.schemes=sasl\nensembleAuthName=red",
    );
    for missing in
        ["ssl.hostnameVerification", "admin.forceHttps", "enforce.auth.enabled", "EnsembleAuth", "a Server"]
    {
        site.logged(&format!("without {missing}"));
    }
    assert_bad_settings(Site::new().server.with("quorum.auth.enableSASL=true"), "sslQuorum=true");

    let jaas = site.server.file("client.conf", "Client { a.B required username=a password=b; };");
    let refusal = options().properties([("java.security.auth.login.config", &*jaas), ("fips-mode", "true")]);
    assert!(refusal.unwrap_err().to_string().contains("fips-mode=true forbids"));
}
