//! Key and trust stores in PEM, PKCS12 and JKS.
//!
//! The content decides the format, as in Java: keytool writes PKCS12 even into a file named `.jks`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use encoding_rs::UTF_8;
use p12_keystore::{KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;
use sha1::{Digest, Sha1};
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, SubjectPublicKeyInfo};

use super::chain::{self, Anchors};
use super::der::{self, FIRST_FIELD, INTEGER, OCTET_STRING, OID, SEQUENCE};
use super::explain::Refusal;
use super::settings::{Role, StoreSettings, TlsSettings};
use crate::net::properties::SetupError;
use crate::net::secret::Secret;

const JKS_MAGIC: &[u8] = &[0xfe, 0xed, 0xfe, 0xed];
const WRONG_PASSWORD: &str = "the password is wrong";

/// What a handshake needs from the stores.
#[derive(Clone, Debug)]
pub struct Stores {
    pub key: Option<Arc<CertifiedKey>>,
    pub anchors: Arc<Anchors>,
}

impl Stores {
    pub fn check_own_validity(&self, role: Role) -> Result<(), SetupError> {
        let own = self.key.as_ref().and_then(|key| key.cert.first());
        let checked = own.map_or(Ok(()), |own| check_in_date(own));
        checked.map_err(|refusal| SetupError(format!("{}keyStore.location: {refusal}", role.prefix())))
    }
}

fn check_in_date(certificate: &[u8]) -> Result<(), Refusal> {
    chain::check_validity(&chain::parse(certificate)?, UnixTime::now())
}

/// The bytes of both stores, read once so that what is fingerprinted is what is opened.
pub struct Files<'a> {
    key: Option<File<'a>>,
    trust: Option<File<'a>>,
}

impl<'a> Files<'a> {
    pub fn read(settings: &'a TlsSettings) -> Result<Self, SetupError> {
        Ok(Self {
            key: settings.key_store.as_ref().map(File::read).transpose()?,
            trust: settings.trust_store.as_ref().map(File::read).transpose()?,
        })
    }

    pub fn fingerprint(&self) -> [u8; 20] {
        let add =
            |hash: Sha1, file: &File<'_>| hash.chain_update(&file.bytes).chain_update(file.password.expose());
        self.key.iter().chain(&self.trust).fold(Sha1::new(), add).finalize().into()
    }

    pub fn open(&self) -> Result<Stores, SetupError> {
        let key = self.key.as_ref().map(|file| file.open(Wanted::Keys, own_key)).transpose()?;
        let anchors = self.trust.as_ref().map(|file| file.open(Wanted::Trust, anchors)).transpose()?;
        Ok(Stores { key: key.map(Arc::new), anchors: Arc::new(anchors.unwrap_or_default()) })
    }
}

struct File<'a> {
    settings: &'a StoreSettings,
    bytes: Vec<u8>,
    password: Secret,
}

impl<'a> File<'a> {
    fn read(settings: &'a StoreSettings) -> Result<Self, SetupError> {
        let read = |suffix: &str, path: &Path| {
            fs::read(path).map_err(|error| {
                SetupError(format!("{}.{suffix}: cannot read {}: {error}", settings.name, path.display()))
            })
        };
        let password = match &settings.password_path {
            None => settings.password.clone(),
            Some(path) => UTF_8.decode(&read("passwordPath", path)?).0.trim_end_matches(['\r', '\n']).into(),
        };
        Ok(Self { settings, bytes: read("location", &settings.location)?, password })
    }

    fn open<T>(&self, wanted: Wanted, pick: fn(Entries) -> Result<T, String>) -> Result<T, SetupError> {
        let (bytes, password) = (&self.bytes[..], self.password.expose());
        let text = UTF_8.decode(bytes).0;
        let entries = if bytes.starts_with(JKS_MAGIC) {
            read_jks(bytes, password, wanted)
        } else if text.contains("-----BEGIN ") {
            read_pem(&text, password, wanted)
        } else if bytes.first() == Some(&SEQUENCE) {
            read_pkcs12(bytes, password)
        } else {
            Err("it is not a PEM, PKCS12 or JKS file".to_owned())
        };
        entries.and_then(pick).map_err(|reason| {
            let StoreSettings { name, location, password_path, .. } = self.settings;
            let reason = match reason.starts_with(WRONG_PASSWORD) {
                true if password.is_empty() && password_path.is_some() => {
                    format!("it needs a password, and the file in {name}.passwordPath is empty")
                }
                true if password.is_empty() => format!("it needs a password; set {name}.password"),
                true if password != password.trim() || password.contains('\n') => {
                    format!(
                        "{reason}; the spaces or further lines in {name}.passwordPath count as part of it"
                    )
                }
                _ => reason,
            };
            SetupError(format!("{name}.location: cannot use {}: {reason}", location.display()))
        })
    }
}

/// A trust store's private keys stay closed: they may have a password of their own.
#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Keys,
    Trust,
}

#[derive(Default)]
struct Entries {
    keys: Vec<KeyEntry>,
    /// As in Java: certificate entries, and the first certificate of each key entry.
    trusted: Vec<Vec<u8>>,
}

struct KeyEntry {
    key: Vec<u8>,
    chain: Vec<Vec<u8>>,
}

fn anchors(entries: Entries) -> Result<Anchors, String> {
    if entries.trusted.is_empty() {
        return Err("it holds no certificate".to_owned());
    }
    Anchors::new(entries.trusted).map_err(|refusal| refusal.to_string())
}

/// The first key whose certificate is in date, or else the first.
fn own_key(mut entries: Entries) -> Result<CertifiedKey, String> {
    let in_date = |der: &Vec<u8>| check_in_date(der).is_ok();
    entries.keys.sort_by_key(|entry| !entry.chain.first().is_some_and(in_date));
    let KeyEntry { key, mut chain } = entries.keys.into_iter().next().ok_or("it holds no private key")?;
    let key = PrivateKeyDer::try_from(key).ok().and_then(|key| any_supported_type(&key).ok()).ok_or(
        "its key is of an unsupported kind; use RSA of 2048 bits or more, EC on P-256, P-384 or P-521, or Ed25519",
    )?;

    // rustls's own check of this refuses version 1 certificates.
    let public = key.public_key().ok_or("its key has no public half")?;
    let (_, public) = SubjectPublicKeyInfo::from_der(&public).map_err(|error| error.to_string())?;
    let is_own = |der: &Vec<u8>| {
        chain::parse(der)
            .is_ok_and(|parsed| parsed.public_key().subject_public_key == public.subject_public_key)
    };
    let own = chain.iter().position(is_own).ok_or("it holds no certificate that matches its private key")?;
    chain[..=own].rotate_right(1);
    Ok(CertifiedKey::new(chain.into_iter().map(CertificateDer::from).collect(), Arc::clone(&key)))
}

fn read_pem(text: &str, password: &str, wanted: Wanted) -> Result<Entries, String> {
    if text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("its key has OpenSSL's old encryption; convert it with `openssl pkcs8 -topk8`".to_owned());
    }
    let lines: Vec<_> = text
        .split(['\r', '\n'])
        .map(|line| line.trim_start_matches('\u{feff}').trim())
        .filter(|line| !line.is_empty())
        .collect();
    // `cat` glues two files together when the first lacks its last line break.
    let tidy = lines.join("\n").replace("----------BEGIN", "-----\n-----BEGIN");
    let (mut keys, mut trusted) = (Vec::new(), Vec::new());
    for block in Pem::iter_from_buffer(tidy.as_bytes()) {
        let Pem { label, contents } = block.map_err(|error| format!("its PEM text is damaged: {error}"))?;
        match &*label {
            "CERTIFICATE" | "X509 CERTIFICATE" => trusted.push(contents),
            _ if wanted == Wanted::Trust => {}
            "ENCRYPTED PRIVATE KEY" => keys.push(decrypt_pkcs8(&contents, password)?),
            "PRIVATE KEY" | "RSA PRIVATE KEY" | "EC PRIVATE KEY" => keys.push(contents),
            _ => {}
        }
    }
    let keys = keys.into_iter().map(|key| KeyEntry { key, chain: trusted.clone() }).collect();
    Ok(Entries { keys, trusted })
}

/// An encrypted PKCS8 key is just what a PKCS12 key bag holds, so the PKCS12 reader can open it.
fn decrypt_pkcs8(encrypted: &[u8], password: &str) -> Result<Vec<u8>, String> {
    const DATA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 7, 1];
    const SHROUDED_KEY_BAG: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 12, 10, 1, 2];
    let typed = |oid: &[u8], value: &[u8]| {
        der::encode(SEQUENCE, &[&der::encode(OID, &[oid]), &der::encode(FIRST_FIELD, &[value])])
    };
    let list_of =
        |item: Vec<u8>| typed(DATA, &der::encode(OCTET_STRING, &[&der::encode(SEQUENCE, &[&item])]));
    let contents = list_of(list_of(typed(SHROUDED_KEY_BAG, encrypted)));
    let store = der::encode(SEQUENCE, &[&der::encode(INTEGER, &[&[3]]), &contents]);
    // Nothing but the result of decrypting tells these two causes apart.
    let bag =
        Pkcs12Archive::from_pkcs12(&store, password).ok().and_then(|archive| archive.keys.into_iter().next());
    bag.map(|bag| bag.key.as_der().to_vec()).ok_or_else(|| {
        format!("{WRONG_PASSWORD}, or the key has an outdated cipher that `openssl pkcs8 -topk8` replaces")
    })
}

fn read_pkcs12(bytes: &[u8], password: &str) -> Result<Entries, String> {
    let describe = |error| match error {
        p12_keystore::error::Error::MacError(_) => WRONG_PASSWORD.to_owned(),
        other => format!("it is not a readable PKCS12 file: {other}"),
    };
    let store =
        p12_keystore::KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict).map_err(describe)?;
    let mut entries = Entries::default();
    for (_, entry) in store.entries() {
        match entry {
            KeyStoreEntry::Certificate(certificate) => entries.trusted.push(certificate.as_der().to_vec()),
            KeyStoreEntry::PrivateKeyChain(entry) => {
                let chain: Vec<_> = entry.certs().iter().map(|link| link.as_der().to_vec()).collect();
                entries.trusted.extend(chain.first().cloned());
                entries.keys.push(KeyEntry { key: entry.key().as_der().to_vec(), chain });
            }
            KeyStoreEntry::Secret(_) => {}
        }
    }
    if entries.trusted.is_empty() {
        // `openssl pkcs12 -nokeys` does not mark its certificates as trusted.
        let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(describe)?;
        entries.trusted = archive.certs.iter().map(|bag| bag.cert.as_der().to_vec()).collect();
    }
    Ok(entries)
}

fn read_jks(bytes: &[u8], password: &str, wanted: Wanted) -> Result<Entries, String> {
    // The crate believes the lengths in a file before it checks the digest, and knows only ASCII passwords.
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let (body, digest) = bytes.split_last_chunk::<20>().ok_or("it is cut short")?;
    let hash = Sha1::new().chain_update(&password).chain_update(jks::common::WHITENER_MESSAGE);
    if hash.chain_update(body).finalize()[..] != digest[..] {
        return Err(format!("{WRONG_PASSWORD}, or the file is damaged"));
    }
    let mut store = jks::KeyStore::with_options(jks::KeyStoreOptions {
        ordered_aliases: true,
        case_exact_aliases: true,
        password_bytes: <[u8]>::to_vec,
        ..Default::default()
    });
    match store.load(bytes, &password) {
        Ok(()) | Err(jks::KeyStoreError::InvalidDigest) => {}
        Err(error) => return Err(format!("it is not a readable JKS file: {error}")),
    }
    let mut entries = Entries::default();
    for alias in store.aliases() {
        if let Ok(entry) = store.get_trusted_certificate_entry(&alias) {
            entries.trusted.push(entry.certificate.content);
        } else if let Ok(chain) = store.get_private_key_entry_certificate_chain(&alias) {
            let chain: Vec<_> = chain.into_iter().map(|link| link.content).collect();
            entries.trusted.extend(chain.first().cloned());
            if wanted == Wanted::Keys {
                let entry = store.get_private_key_entry(&alias, &password).map_err(|_| {
                    format!(
                        "key {alias:?} has another password than the store; `keytool -keypasswd` changes it"
                    )
                })?;
                entries.keys.push(KeyEntry { key: entry.private_key, chain });
            }
        }
    }
    Ok(entries)
}
