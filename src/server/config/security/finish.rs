//! Reads the security settings together: opens their stores and JAAS file, and checks them against each other.

use anyhow::{Result, ensure};

use super::Security;
use crate::net::properties::Properties;
use crate::net::sasl::ServerLogin;
use crate::net::tls::{Role, Tls, TlsSettings};
use crate::server::config::{Address, Config};

pub fn finish(config: &mut Config) -> Result<()> {
    let kept = std::mem::take(&mut config.security.kept);
    let properties = Properties(&|name| kept.get(name).map(|value| value.expose().to_owned()));
    finish_secure_port(config, properties)?;
    finish_tls(config, properties)?;
    let security = &mut config.security;
    security.x509_enabled |= security.client_tls.is_some();
    if let Some(names) = &mut security.ensemble_names {
        *names = properties.list("ensembleAuthName");
    }
    security.sasl = ServerLogin::load(properties)?;
    security.required_schemes = required_schemes(security, properties)?;
    security.allow_sasl_failed_clients =
        properties.flag("allowSaslFailedClients", false)? && !security.requires_sasl();
    warn_of_idle_demands(config, properties)
}

/// Checks that another setting undoes. ZooKeeper starts with these and says nothing.
fn warn_of_idle_demands(config: &mut Config, properties: Properties<'_>) -> Result<()> {
    let security = &config.security;
    let mut warn = |is_idle: bool, text: &str| config.warnings.extend(is_idle.then(|| text.to_owned()));
    for prefix in ["ssl.", "ssl.quorum."] {
        let flag = |suffix: &str, default| properties.flag(&format!("{prefix}{suffix}"), default);
        warn(
            flag("clientHostnameVerification", false)? && !flag("hostnameVerification", true)?,
            &format!(
                "{prefix}clientHostnameVerification checks nothing without {prefix}hostnameVerification=true"
            ),
        );
    }
    warn(
        properties.flag("admin.needClientAuth", false)? && !security.admin_force_https,
        "admin.needClientAuth keeps no HTTP caller out without admin.forceHttps=true",
    );
    warn(
        properties.text("enforce.auth.schemes").is_some() && security.required_schemes.is_empty(),
        "enforce.auth.schemes keeps nobody out without enforce.auth.enabled=true",
    );
    warn(
        properties.text("java.security.auth.login.config").is_some() && security.sasl.is_none(),
        "java.security.auth.login.config turns no SASL on without a Server section in its file",
    );
    warn(
        properties.text("ensembleAuthName").is_some() && security.ensemble_names.is_none(),
        "ensembleAuthName is not checked without EnsembleAuthenticationProvider in authProvider.*",
    );
    Ok(())
}

fn finish_secure_port(config: &mut Config, properties: Properties<'_>) -> Result<()> {
    let host = properties.text("secureClientPortAddress");
    let Some(secure) = &mut config.security.secure_client_address else {
        ensure!(host.is_none(), "secureClientPortAddress is set without a port: add secureClientPort=2281");
        return Ok(());
    };
    if let Some(host) = host {
        secure.host = host;
    }
    let clashes = |plain: &Address| plain == secure && plain.port != 0;
    ensure!(
        !config.client_address.as_ref().is_some_and(clashes),
        "clientPort and secureClientPort are the same: for both on one port, use client.portUnification=true"
    );
    Ok(())
}

fn finish_tls(config: &mut Config, properties: Properties<'_>) -> Result<()> {
    let security = &mut config.security;
    let mut load = |wanted: bool, role: Role, reload_switch: &str| -> Result<Option<Tls>> {
        if !wanted {
            return Ok(None);
        }
        let tls = Tls::load(TlsSettings::parse(role, properties)?)?;
        config.warnings.extend(tls.check_own_validity().err().map(|error| error.to_string()));
        if properties.flag(reload_switch, false)? {
            security.watched.push(tls.clone());
        }
        Ok(Some(tls))
    };
    let for_clients = security.secure_client_address.is_some() || security.client_port_unification;
    let for_members = security.ssl_quorum || security.peer_port_unification;
    let for_admin = security.admin_force_https || properties.flag("admin.portUnification", false)?;
    security.client_tls = load(for_clients, Role::Server, "client.certReload")?;
    security.peer_tls = load(for_members, Role::Member, "sslQuorumReloadCertFiles")?;
    security.admin_tls = load(for_admin, Role::Admin, "sslQuorumReloadCertFiles")?;
    Ok(())
}

fn required_schemes(security: &Security, properties: Properties<'_>) -> Result<Vec<String>> {
    let schemes = if properties.flag("sessionRequireClientSASLAuth", false)? {
        vec!["sasl".to_owned()]
    } else if properties.flag("enforce.auth.enabled", false)? {
        properties.list("enforce.auth.schemes").iter().map(|scheme| scheme.to_ascii_lowercase()).collect()
    } else {
        return Ok(Vec::new());
    };
    ensure!(!schemes.is_empty(), "enforce.auth.enabled needs a list, such as enforce.auth.schemes=sasl");
    for scheme in &schemes {
        let (available, remedy) = match scheme.as_str() {
            "ip" => (true, ""),
            "digest" => (security.digest_enabled, "set DigestAuthenticationProvider.enabled=true"),
            "sasl" => (
                security.sasl.is_some(),
                "set java.security.auth.login.config to a JAAS file with a Server section",
            ),
            "x509" => (security.client_tls.is_some(), "set secureClientPort"),
            _ => (false, "enforce.auth.schemes takes digest, ip, sasl and x509"),
        };
        ensure!(available, "clients must authenticate by {scheme:?}, but none could: {remedy}");
    }
    Ok(schemes)
}
