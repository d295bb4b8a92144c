//! Settings for authentication and access control.

use anyhow::{Result, ensure};

use super::Config;
use super::table::{Setting, Topic, setting};
use super::value::Value;

/// Not `Debug`, because it holds secrets.
#[derive(Clone, Default)]
pub struct Security {
    pub skip_acl: bool,
    pub digest_enabled: bool,
    /// `user:base64(sha1(user:password))`.
    pub super_digest: Option<String>,
}

pub(super) const TOPIC: Topic = Topic { title: "Security", settings: SETTINGS, finish: |_| Ok(()) };

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    Setting::new("skipACL", "no", "`yes` turns every ACL check off.", store_skip_acl),
    setting!("DigestAuthenticationProvider.enabled", "true", security.digest_enabled = flag(),
        "Offer the `digest` scheme."),
    setting!("DigestAuthenticationProvider.superDigest", "", security.super_digest = Some(string()),
        "The digest identity that passes every ACL: `super:` and the base64 SHA-1 of `super:PASSWORD`.").secret(),
    Setting::new("DigestAuthenticationProvider.digestAlg", "SHA1", "Only `SHA1` is supported.",
        |_, value| value.choice(&[("SHA1", ()), ("SHA-1", ())])),
    Setting::new("sslQuorum", "false", UNAVAILABLE, refuse_if_on),
    Setting::new("sessionRequireClientSASLAuth", "false", UNAVAILABLE, refuse_if_on),
    Setting::new("enforce.auth.enabled", "false", UNAVAILABLE, refuse_if_on),
    Setting::new("quorum.auth.serverRequireSasl", "false", UNAVAILABLE, refuse_if_on),
    Setting::new("quorum.auth.learnerRequireSasl", "false", UNAVAILABLE, refuse_if_on),
    Setting::new("audit.enable", "false", UNAVAILABLE, refuse_if_on),
    Setting::new("secureClientPort", "", SHUT, stay_shut),
    Setting::new("authProvider.*", "", SHUT, stay_shut),
];

const UNAVAILABLE: &str = "Rookery cannot give this protection, so `true` stops the start.";
const SHUT: &str = "Rookery does not offer this way in: it warns, and the way stays shut.";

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

fn refuse_if_on(_: &mut Config, value: Value) -> Result<()> {
    ensure!(!value.flag()?, "Rookery cannot give this protection: remove the setting to run without it");
    Ok(())
}

fn stay_shut(config: &mut Config, value: Value) -> Result<()> {
    config.warnings.push(format!("{} is not supported, so that way in stays shut", value.key));
    Ok(())
}
