//! Secured configurations load ready to use, or say what is wrong.

use super::Home;
use crate::net::tls::testing::Identity;

/// The lines that name a key store and a trust store after `prefix`.
fn stores(home: &Home, prefix: &str, own: &Identity) -> String {
    let path = home.write("own.pem", own.key_store_pem());
    format!("{prefix}.keyStore.location={0}\n{prefix}.trustStore.location={0}\n", path.display())
}

#[test]
fn a_secured_file_loads_ready_to_use() {
    let (home, own) = (Home::new(), Identity::root("localhost"));
    let jaas = home.write("jaas.conf", "Server { a.DigestLoginModule required user_ann=\"hunter2\"; };");
    let lines = format!(
        "secureClientPort=2281\nsecureClientPortAddress=[::1]\nclient.certReload=true\nsslQuorum=true\n\
         admin.portUnification=true\nssl.keyStore.password=hunter2\nssl.quorum.trustStore.password=hunter2\n\
         authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\nsuperUser=a\nsuperUser.2=b\n\
         sessionRequireClientSASLAuth=true\nallowSaslFailedClients=true\nquorum.auth.enableSasl=false\n\
         java.security.auth.login.config={}\n{}{}",
        jaas.display(),
        stores(&home, "ssl", &own),
        stores(&home, "ssl.quorum", &own)
    );
    let config = home.load(&lines).unwrap();
    assert_eq!(config.warnings, [""; 0]);
    assert!(!format!("{:?}{}", config.effective, config.file_text).contains("hunter2"));
    let security = config.security;
    assert!(security.client_tls.is_some() && security.peer_tls.is_some() && security.admin_tls.is_some());
    assert!(security.sasl.is_some() && security.sasl_enabled && security.x509_enabled);
    assert!(security.reloads_certificates() && !security.allow_sasl_failed_clients);
    assert_eq!(security.secure_client_address.unwrap().to_string(), "[::1]:2281");
    assert_eq!(security.required_schemes, ["sasl"]);
    assert_eq!(security.sasl_super_users, ["a", "b"]);
}

#[test]
fn an_expired_certificate_of_our_own_is_warned_of() {
    let home = Home::new();
    let own = Identity::new("localhost", None, |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1));
    let warnings =
        home.load(&format!("secureClientPort=2281\n{}", stores(&home, "ssl", &own))).unwrap().warnings;
    assert_eq!(warnings, ["ssl.keyStore.location: the certificate expired on Jan  1 00:00:00 2020 +00:00"]);
}

#[test]
fn protection_that_cannot_be_given_stops_the_start() {
    for (lines, expected) in [
        ("quorum.auth.enableSasl=true", "sslQuorum=true"),
        ("quorum.auth.serverRequireSasl=true", "sslQuorum=true"),
        ("authProvider.1=com.example.Ldap", "SASLAuthenticationProvider"),
        ("ssl.authProvider=custom", "use x509"),
        ("audit.impl.class=com.example.Audit", "auditlog.file"),
        ("secureClientPort=2281", "ssl.keyStore.location"),
        ("secureClientPort=2281\nclientPort=2281", "client.portUnification"),
        ("secureClientPortAddress=::1", "add secureClientPort"),
        ("sslQuorum=true\nssl.quorum.crl=true", "revocation"),
        ("admin.forceHttps=true", "ssl.quorum.keyStore.location"),
        ("sessionRequireClientSASLAuth=true", "JAAS file"),
        ("enforce.auth.enabled=true", "enforce.auth.schemes=sasl"),
        ("enforce.auth.enabled=true\nenforce.auth.schemes=digest, x509", "set secureClientPort"),
        ("java.security.auth.login.config=missing.conf", "cannot read missing.conf"),
    ] {
        let message = format!("{:#}", Home::new().load(lines).err().expect(lines));
        assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    }
}
