//! Big-endian integers, buffers, strings and lists: the pieces of every record.

use std::borrow::Cow;

/// The bytes end too early or hold an impossible value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed record")]
pub struct Malformed;

const NULL: i32 = -1;

/// Reads fields off the front of a slice.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..count).ok_or(Malformed)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(Malformed)?;
        self.rest = rest;
        Ok(*head)
    }

    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn bool(&mut self) -> Result<bool, Malformed> {
        Ok(self.u8()? != 0)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    /// A buffer that may be null, which is not the same as empty.
    pub fn nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        match self.i32()? {
            NULL => Ok(None),
            length => self.take(usize::try_from(length).or(Err(Malformed))?).map(Some),
        }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        self.nullable_bytes()?.ok_or(Malformed)
    }

    /// Text as Java reads it: bytes that are not UTF-8 become U+FFFD.
    #[inline]
    pub fn nullable_text(&mut self) -> Result<Option<Cow<'a, str>>, Malformed> {
        let decode = |bytes| as_text(bytes).map_or_else(|| String::from_utf8_lossy(bytes), Cow::from);
        Ok(self.nullable_bytes()?.map(decode))
    }

    #[inline]
    pub fn text(&mut self) -> Result<Cow<'a, str>, Malformed> {
        self.nullable_text()?.ok_or(Malformed)
    }

    /// Text that Rookery wrote itself, and so must be UTF-8.
    pub fn str(&mut self) -> Result<&'a str, Malformed> {
        as_text(self.bytes()?).ok_or(Malformed)
    }

    /// A list that is not null. It grows as items arrive, whatever count it declares.
    pub fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        match self.i32()? {
            NULL => Err(Malformed),
            count => (0..count).map(|_| item(self)).collect(),
        }
    }
}

#[inline]
fn as_text(bytes: &[u8]) -> Option<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8. On short paths the full check took a twentieth of a write's time.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}

/// Appends fields to a buffer.
pub trait Put {
    fn put_raw(&mut self, bytes: &[u8]);

    /// Writes a length, then whatever `body` adds: a frame, or a nested record.
    fn put_frame<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T;

    fn put_u8(&mut self, value: u8) {
        self.put_raw(&[value]);
    }

    fn put_bool(&mut self, value: bool) {
        self.put_u8(value.into());
    }

    fn put_i32(&mut self, value: i32) {
        self.put_raw(&value.to_be_bytes());
    }

    fn put_u32(&mut self, value: u32) {
        self.put_raw(&value.to_be_bytes());
    }

    fn put_i64(&mut self, value: i64) {
        self.put_raw(&value.to_be_bytes());
    }

    fn put_u64(&mut self, value: u64) {
        self.put_raw(&value.to_be_bytes());
    }

    fn put_length(&mut self, length: usize) {
        self.put_u32(length as u32);
    }

    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_length(bytes.len());
        self.put_raw(bytes);
    }

    fn put_nullable_bytes(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.put_bytes(bytes),
            None => self.put_i32(NULL),
        }
    }

    fn put_text(&mut self, text: &str) {
        self.put_bytes(text.as_bytes());
    }

    /// A path that was never validated, as ZooKeeper gives it back: a character above U+FFFF is two surrogates.
    fn put_echoed_path(&mut self, path: &str) {
        if path.is_ascii() {
            return self.put_text(path);
        }
        self.put_frame(|out| {
            for unit in path.encode_utf16() {
                let continuation = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
                match char::from_u32(unit.into()) {
                    Some(whole) => out.put_raw(whole.encode_utf8(&mut [0; 3]).as_bytes()),
                    None => out.put_raw(&[0xed, continuation(6), continuation(0)]),
                }
            }
        });
    }

    fn put_list<I>(&mut self, items: I, mut put: impl FnMut(&mut Self, I::Item))
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        self.put_length(items.len());
        for item in items {
            put(self, item);
        }
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put_raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    fn put_frame<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.put_u32(0);
        let start = self.len();
        let result = body(self);
        let length = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&length.to_be_bytes());
        result
    }
}
