//! Certificates and stores for tests, made afresh each time.

use std::fs;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, SigningKey,
};
use tempfile::TempDir;
use x509_parser::asn1_rs::{Any, FromDer};

use super::der::{self, SEQUENCE};
use super::{Role, Tls, TlsSettings};
use crate::net::properties::{Properties, SetupError, lookup};

/// A key with its certificate, followed by those of its issuers.
pub struct Identity {
    pub key: KeyPair,
    pub chain: Vec<Vec<u8>>,
    params: CertificateParams,
}

pub fn authority(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

impl Identity {
    pub fn root(name: &str) -> Self {
        Self::new(name, None, authority)
    }

    pub fn issue(&self, name: &str) -> Self {
        Self::new(name, Some(self), |_| {})
    }

    /// Self-signed if there is no `issuer`.
    pub fn new(name: &str, issuer: Option<&Self>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        adjust(&mut params);
        let certificate = match issuer {
            Some(issuer) => params.signed_by(&key, &Issuer::from_params(&issuer.params, &issuer.key)),
            None => params.self_signed(&key),
        };
        let mut chain = vec![certificate.unwrap().der().to_vec()];
        chain.extend(issuer.iter().flat_map(|issuer| issuer.chain.clone()));
        Self { key, chain, params }
    }

    /// The same certificate without its version and extensions, signed again.
    pub fn into_version_1(mut self, issuer: Option<&Self>) -> Self {
        let outer = children(&self.chain[0]);
        let body = der::encode(SEQUENCE, &[&children(&outer[0])[1..7].concat()]);
        let signature = issuer.unwrap_or(&self).key.sign(&body).unwrap();
        self.chain[0] = der::encode(SEQUENCE, &[&body, &outer[1], &der::encode(0x03, &[&[0], &signature])]);
        self
    }

    pub fn certificate_pem(&self) -> String {
        pem(&self.chain[0])
    }

    pub fn key_store_pem(&self) -> String {
        self.chain.iter().fold(self.key.serialize_pem(), |text, certificate| text + &pem(certificate))
    }
}

fn pem(certificate: &[u8]) -> String {
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(certificate)
    )
}

fn children(sequence: &[u8]) -> Vec<Vec<u8>> {
    let mut rest = Any::from_der(sequence).unwrap().1.data;
    let next = || {
        let (after, child) = Any::from_der(rest).ok()?;
        rest = after;
        Some(der::reencode(&child))
    };
    std::iter::from_fn(next).collect()
}

/// A folder with the files `keys` and `trust`.
pub struct StoreFolder(TempDir);

impl StoreFolder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn new(own: &Identity, trusted: &Identity) -> Self {
        let folder = Self::empty();
        folder.write("keys", own.key_store_pem());
        folder.write("trust", trusted.certificate_pem());
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name).display().to_string()
    }

    /// Loads both stores, with more settings given by their suffixes.
    pub fn load(&self, role: Role, more: &[(&str, &str)]) -> Result<Tls, SetupError> {
        let (keys, trust) =
            (self.path("keys").display().to_string(), self.path("trust").display().to_string());
        let pairs = [&[("keyStore.location", &*keys), ("trustStore.location", &*trust)], more].concat();
        let get = |name: &str| lookup(&pairs)(name.strip_prefix(role.prefix())?);
        Tls::load(TlsSettings::parse(role, Properties(&get))?)
    }
}
