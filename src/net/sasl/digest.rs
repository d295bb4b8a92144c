//! DIGEST-MD5 (RFC 2831), for authentication only.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};

use super::SaslError;
use crate::net::secret::Secret;

const REALM: &str = "zk-sasl-md5";
const URI: &str = "zookeeper/zk-sasl-md5";
/// The RFC's limit on a response.
const MESSAGE_BYTES_MAX: usize = 4096;

pub fn nonce() -> Result<String, SaslError> {
    let mut bytes = [0; 30];
    getrandom::fill(&mut bytes).map_err(|error| SaslError(format!("no random bytes: {error}")))?;
    Ok(STANDARD.encode(bytes))
}

/// The server's first token.
#[cfg(feature = "server")]
pub fn challenge(nonce: &str) -> Vec<u8> {
    format!("realm=\"{REALM}\",nonce=\"{nonce}\",charset=utf-8,algorithm=md5-sess").into_bytes()
}

/// The client's answer to a challenge, and the proof to expect in return.
pub fn respond(challenge: &[u8], user: &str, password: &Secret) -> Result<(Vec<u8>, Secret), SaslError> {
    let fields = Fields::parse(challenge)?;
    let (realm, nonce, cnonce) = (fields.get("realm").unwrap_or(REALM), fields.require("nonce")?, &nonce()?);
    let inputs = Inputs { user, realm, password, nonce, cnonce, uri: URI, authzid: None };
    let [user, realm, nonce] =
        [user, realm, nonce].map(|text| text.replace('\\', "\\\\").replace('"', "\\\""));
    let response = format!(
        "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
         cnonce=\"{cnonce}\",digest-uri=\"{URI}\",response={},qop=auth",
        inputs.digest("AUTHENTICATE", latin1_or_utf8).expose()
    );
    Ok((response.into_bytes(), inputs.digest("", latin1_or_utf8)))
}

/// The user that a client's answer proves, and the server's proof in return.
///
/// An `authzid` is hashed but grants nothing: as in ZooKeeper, a client is who it proved to be.
#[cfg(feature = "server")]
pub fn check_response(
    response: &[u8],
    nonce: &str,
    users: &HashMap<String, Secret>,
) -> Result<(String, Vec<u8>), SaslError> {
    let fields = Fields::parse(response)?;
    let (user, uri) = (fields.require("username")?, fields.require("digest-uri")?);
    if fields.require("nonce")? != nonce || fields.require("nc")? != "00000001" {
        return Err("the response is not to this challenge".into());
    }
    if !uri.eq_ignore_ascii_case(URI) {
        return Err(SaslError(format!("digest-uri is {uri:?}, not {URI:?}")));
    }
    if fields.get("qop").is_some_and(|qop| qop != "auth") {
        return Err("the client asks for a security layer; use TLS for that".into());
    }
    // An unknown user costs the same work, so that timing does not reveal who exists.
    let known = users.get(user);
    let inputs = Inputs {
        user,
        realm: fields.get("realm").unwrap_or_default(),
        password: &known.cloned().unwrap_or_default(),
        nonce,
        cnonce: fields.require("cnonce")?,
        uri,
        authzid: fields.get("authzid"),
    };
    let given = fields.require("response")?;
    // Java hashes Latin-1 where it can, as the RFC says. Python always hashes UTF-8.
    let encodings: [Encoding; 2] = [latin1_or_utf8, |text| text.into()];
    match (
        known,
        encodings.into_iter().find(|&encoding| inputs.digest("AUTHENTICATE", encoding).matches(given)),
    ) {
        (None, _) => Err(SaslError(format!("there is no user {user:?}"))),
        (Some(_), None) => Err(SaslError(format!("wrong password for user {user:?}"))),
        (Some(_), Some(encoding)) => {
            Ok((user.to_owned(), format!("rspauth={}", inputs.digest("", encoding).expose()).into_bytes()))
        }
    }
}

pub fn check_proof(token: &[u8], expected: &Secret) -> Result<(), SaslError> {
    match expected.matches(Fields::parse(token)?.require("rspauth")?) {
        true => Ok(()),
        false => Err("the server does not know the password".into()),
    }
}

type Encoding = fn(&str) -> Vec<u8>;

fn latin1_or_utf8(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

struct Inputs<'a> {
    user: &'a str,
    realm: &'a str,
    password: &'a Secret,
    nonce: &'a str,
    cnonce: &'a str,
    uri: &'a str,
    authzid: Option<&'a str>,
}

impl Inputs<'_> {
    /// `method` is `AUTHENTICATE` for the client's proof, and empty for the server's.
    fn digest(&self, method: &str, encoding: Encoding) -> Secret {
        let Self { nonce, cnonce, uri, .. } = self;
        let hex = |bytes: &[u8]| format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()));
        let key = Md5::digest([self.user, self.realm, self.password.expose()].map(encoding).join(&b':'));
        let mut a1 = vec![&key[..], nonce.as_bytes(), cnonce.as_bytes()];
        a1.extend(self.authzid.map(str::as_bytes));
        let (a1, a2) = (hex(&a1.join(&b':')), hex(format!("{method}:{uri}").as_bytes()));
        hex(format!("{a1}:{nonce}:00000001:{cnonce}:auth:{a2}").as_bytes()).into()
    }
}

/// A comma-separated list of `name=value`, where a value may be quoted.
struct Fields(HashMap<String, String>);

impl Fields {
    fn parse(token: &[u8]) -> Result<Self, SaslError> {
        let malformed =
            || SaslError::from("a token is not DIGEST-MD5; do both sides use the same mechanism?");
        let text = str::from_utf8(token).ok().filter(|text| text.len() <= MESSAGE_BYTES_MAX);
        let (mut rest, mut fields) = (text.ok_or_else(malformed)?, HashMap::new());
        loop {
            rest = rest.trim_start_matches([',', ' ', '\t', '\r', '\n']);
            if rest.is_empty() {
                return Ok(Self(fields));
            }
            let (name, after) = rest.split_once('=').ok_or_else(malformed)?;
            let (value, after) = take_value(after.trim_start()).ok_or_else(malformed)?;
            if fields.insert(name.trim().to_ascii_lowercase(), value).is_some() {
                return Err(malformed());
            }
            rest = after;
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn require(&self, name: &str) -> Result<&str, SaslError> {
        self.get(name).ok_or_else(|| SaslError(format!("a DIGEST-MD5 token lacks {name}")))
    }
}

fn take_value(text: &str) -> Option<(String, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Some((value.trim().to_owned(), rest));
    };
    let (mut characters, mut value) = (quoted.chars(), String::new());
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(characters.next()?),
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_arithmetic_gives_the_example_of_the_rfc() {
        let inputs = Inputs {
            user: "chris",
            realm: "elwood.innosoft.com",
            password: &"secret".into(),
            nonce: "OA6MG9tEQGm2hh",
            cnonce: "OA6MHXh6VqTrRk",
            uri: "imap/elwood.innosoft.com",
            authzid: None,
        };
        assert_eq!(
            inputs.digest("AUTHENTICATE", latin1_or_utf8).expose(),
            "d388dad90d4bbd760a152321f2143af7"
        );
        assert_eq!(inputs.digest("", latin1_or_utf8).expose(), "ea40f60335c427b5527b84dbabcdfffd");
    }
}
