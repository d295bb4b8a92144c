//! The security settings' rows, and how each value is stored.

use anyhow::{Result, bail, ensure};

use crate::net::tls;
use crate::server::config::table::{Setting, setting};
use crate::server::config::value::{INT_MAX, Value};
use crate::server::config::{Address, Config, WILDCARD};

/// The table, with each TLS row once for the client port and once for members.
macro_rules! with_tls_rows {
    ([$($row:expr,)*] $($suffix:literal, $default:literal, $doc:literal $(, $mark:ident)?;)*) => {
        &[
            $($row,)*
            $(kept(concat!("ssl.", $suffix), $default, $doc)$(.$mark())?,)*
            $(kept(concat!("ssl.quorum.", $suffix), $default, concat!("As `ssl.", $suffix, "`, for members."))
                $(.$mark())?,)*
        ]
    };
}

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = with_tls_rows!([
    Setting::new("skipACL", "no", "`yes` turns every ACL check off.", store_skip_acl),
    setting!("DigestAuthenticationProvider.enabled", "true", security.digest_enabled = flag(),
        "Offer the `digest` scheme."),
    setting!("DigestAuthenticationProvider.superDigest", "", security.super_digest = Some(string()),
        "The digest identity that passes every ACL: `super:` and the base64 SHA-1 of `super:PASSWORD`.").secret(),
    Setting::new("DigestAuthenticationProvider.digestAlg", "SHA1", "Only `SHA1` is supported.",
        |_, value| value.choice(&[("SHA1", ()), ("SHA-1", ())])),
    Setting::new("authProvider.*", "",
        "Turns on a scheme, by its class in `org.apache.zookeeper.server.auth`: `SASLAuthenticationProvider`, \
         `X509AuthenticationProvider` or `EnsembleAuthenticationProvider`. A class of your own stops the start.",
        store_provider),
    kept("ensembleAuthName", "", "The names that the `ensemble` scheme accepts, separated by commas."),
    kept("enforce.auth.enabled", "false", "Serve only clients with an identity in one of `enforce.auth.schemes`."),
    kept("enforce.auth.schemes", "", "Schemes, separated by commas: `digest`, `ip`, `sasl` or `x509`."),

    kept("java.security.auth.login.config", "", "The JAAS file, which turns SASL on.").jvm_only(),
    kept("sasl.serverconfig", "Server", "The JAAS file's section for the server."),
    kept("sessionRequireClientSASLAuth", "false", "Serve only clients that pass SASL."),
    kept("allowSaslFailedClients", "false", "Let a client that fails SASL go on without that identity."),
    Setting::new("superUser", "", "The SASL name that passes every ACL.", store_super_user),
    Setting::new("superUser.*", "", "More such names.", store_super_user),
    kept("SASLAuthenticationProvider.superPassword", "", "Replaces the password of the JAAS user `super`.").secret(),
    kept("kerberos.removeHostFromPrincipal", "false", "Drop `/host` from principals of the default realm."),
    kept("kerberos.removeRealmFromPrincipal", "false", "Drop `@REALM` from principals of the default realm."),
    kept("security.auth_to_local", "DEFAULT", "Only `DEFAULT` is supported."),
    kept("java.security.krb5.conf", "",
        "The Kerberos configuration, as a JVM flag or `-D`. By default `$KRB5_CONFIG`, or else `/etc/krb5.conf`.").jvm_only(),
    kept("java.security.krb5.kdc", "", "Not supported: name the KDC in `krb5.conf`.").jvm_only(),
    Setting::new("quorum.auth.*", "",
        "SASL between members is not supported, and turning it on stops the start. Use `sslQuorum`.", refuse_peer_sasl),

    setting!("audit.enable", "false", security.audit_enabled = flag(), "Log who asked for each write."),
    setting!("auditlog.file", "", security.audit_file = Some(path()),
        "The audit log's file. Without it, the lines go to standard error."),
    Setting::new("audit.impl.class", "", "Only ZooKeeper's own logger is supported.", refuse_audit_class),

    Setting::new("secureClientPort", "", "The port for clients that use TLS.", store_secure_port),
    Setting::new("secureClientPortAddress", "", "Its address; all addresses by default.",
        |config, value| keep(config, Value { text: &value.host()?, ..value })),
    setting!("client.portUnification", "false", security.client_port_unification = flag(),
        "Take TLS as well as plain text on `clientPort`."),
    kept("client.certReload", "false", "Take up changed `ssl.*` stores without a restart."),
    setting!("netty.server.outstandingHandshake.limit", "-1", security.max_tls_handshakes = limit(INT_MAX),
        "Close new callers while this many TLS handshakes are unfinished; -1 for no limit."),
    Setting::new("X509AuthenticationProvider.superUser", "", "The certificate subject that passes every ACL.",
        store_x509_super_user),
    Setting::new("ssl.authProvider", "x509", "Only `x509` is supported.", |_, value| value.choice(&[("x509", ())])),
    setting!("sslQuorum", "false", security.ssl_quorum = flag(), "Use mutual TLS between members."),
    setting!("portUnification", "false", security.peer_port_unification = flag(),
        "Take both TLS and plain text from members, while you turn `sslQuorum` on one member at a time."),
    kept("sslQuorumReloadCertFiles", "false", "Take up changed `ssl.quorum.*` stores without a restart."),
    setting!("admin.forceHttps", "false", security.admin_force_https = flag(),
        "The admin server takes only HTTPS, with the `ssl.quorum.*` stores."),
    kept("admin.portUnification", "false", "The admin server takes both HTTPS and HTTP."),
    kept("admin.needClientAuth", "false", "HTTPS callers of the admin server need a trusted certificate."),
]
    "keyStore.location", "", "The file with this server's key and certificate: PEM, PKCS12 or JKS.";
    "keyStore.password", "", "The key store's password.", secret;
    "keyStore.passwordPath", "", "A file that holds the key store's password. It wins over the inline one.";
    "keyStore.type", "", "`PEM`, `PKCS12` or `JKS`. It is not needed: the file's content decides.";
    "trustStore.location", "", "The file with the certificates to trust.";
    "trustStore.password", "", "The trust store's password.", secret;
    "trustStore.passwordPath", "", "A file that holds the trust store's password.";
    "trustStore.type", "", "As for the key store.";
    "clientAuth", "need", "Whether callers show a certificate: `need`, `want` or `none`.";
    "hostnameVerification", "true", "Check that a certificate names the host that was dialled.";
    "clientHostnameVerification", "", "Check a caller's certificate against its address. Off for clients, on for members.";
    "allowReverseDnsLookup", "", "Also accept the name that DNS gives for an address. Off for clients, on for members.";
    "protocol", "TLSv1.3", "The newest version to use: `TLSv1.3` or `TLSv1.2`.";
    "enabledProtocols", "", "The exact versions to use, separated by commas.";
    "ciphersuites", "", "Suites by their Java names, separated by commas. Only GCM and ChaCha20 with forward secrecy count.";
    "crl", "false", "Revocation is not checked, so `true` stops the start.";
    "ocsp", "false", "Revocation is not checked, so `true` stops the start.";
    "context.supplier.class", "", "Not supported: it stops the start.";
);

/// A row whose value is read in `finish`.
const fn kept(name: &'static str, default: &'static str, doc: &'static str) -> Setting {
    Setting::new(name, default, doc, keep)
}

fn keep(config: &mut Config, value: Value) -> Result<()> {
    config.security.kept.insert(value.key.to_owned(), value.text.into());
    Ok(())
}

fn store_skip_acl(config: &mut Config, value: Value) -> Result<()> {
    // ZooKeeper goes on checking under `true`, so such a file must not lose its ACLs here.
    if value.flag()? && !value.is("yes") {
        config
            .warnings
            .push("ACLs are still checked: as in ZooKeeper, only skipACL=yes skips them".to_owned());
        config.report(value.key, "no");
    }
    config.security.skip_acl = value.is("yes");
    Ok(())
}

fn store_provider(config: &mut Config, value: Value) -> Result<()> {
    let security = &mut config.security;
    match value.text.strip_prefix("org.apache.zookeeper.server.auth.") {
        Some("SASLAuthenticationProvider") => security.sasl_enabled = true,
        Some("X509AuthenticationProvider") => security.x509_enabled = true,
        Some("DigestAuthenticationProvider") => security.digest_enabled = true,
        Some("EnsembleAuthenticationProvider") => security.ensemble_names = Some(Vec::new()),
        Some("IPAuthenticationProvider") => {}
        _ => bail!(
            "Rookery cannot run this class: use org.apache.zookeeper.server.auth.SASLAuthenticationProvider, \
             certificates on secureClientPort, or the built-in digest and ip schemes"
        ),
    }
    Ok(())
}

fn store_super_user(config: &mut Config, value: Value) -> Result<()> {
    config.security.sasl_super_users.push(value.string()?);
    Ok(())
}

fn store_x509_super_user(config: &mut Config, value: Value) -> Result<()> {
    ensure!(tls::is_valid_name(value.text), "use a certificate's subject, such as CN=admin,O=Example");
    config.security.x509_super_user = Some(value.string()?);
    Ok(())
}

fn store_secure_port(config: &mut Config, value: Value) -> Result<()> {
    config.security.secure_client_address = Some(Address::new(WILDCARD, value.port()?));
    Ok(())
}

fn refuse_peer_sasl(_: &mut Config, value: Value) -> Result<()> {
    let is_switch = value.key.to_ascii_lowercase().ends_with("sasl");
    ensure!(
        !(is_switch && value.flag()?),
        "Rookery has no SASL between members: use mutual TLS, with sslQuorum=true and the ssl.quorum.* stores"
    );
    Ok(())
}

fn refuse_audit_class(_: &mut Config, value: Value) -> Result<()> {
    ensure!(
        value.text == "org.apache.zookeeper.audit.Slf4jAuditLogger",
        "Rookery cannot run this class: set auditlog.file, and ship that file"
    );
    Ok(())
}
