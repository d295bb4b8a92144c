//! A password that cannot be printed or compared carelessly.

use std::fmt;

use subtle::ConstantTimeEq;

/// Text that `Debug` hides and `==` compares in constant time.
#[derive(Clone, Default, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text itself, for the code that derives a key from it.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether `text` is this secret. The time taken reveals at most its length.
    pub fn matches(&self, text: &str) -> bool {
        self.0.as_bytes().ct_eq(text.as_bytes()).into()
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.matches(&other.0)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}
