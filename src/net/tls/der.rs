//! Writing DER, in the few places where a parser has not kept the bytes that it read.

use x509_parser::asn1_rs::Any;

pub const INTEGER: u8 = 0x02;
pub const OCTET_STRING: u8 = 0x04;
pub const OID: u8 = 0x06;
pub const SEQUENCE: u8 = 0x30;
/// The explicit tag `[0]`.
pub const FIRST_FIELD: u8 = 0xa0;

/// One value, whose content is `parts` joined.
pub fn encode(identifier: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    let mut bytes = vec![identifier];
    if content.len() < 0x80 {
        bytes.push(content.len() as u8);
    } else {
        let length = &content.len().to_be_bytes()[content.len().leading_zeros() as usize / 8..];
        bytes.push(0x80 | length.len() as u8);
        bytes.extend(length);
    }
    bytes.extend(content);
    bytes
}

/// The bytes that `value` was parsed from.
pub fn reencode(value: &Any<'_>) -> Vec<u8> {
    let mut bytes = encode(0, &[value.data]);
    bytes.splice(..1, value.header.raw_tag().unwrap_or_default().iter().copied());
    bytes
}
