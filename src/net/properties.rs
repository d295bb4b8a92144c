//! Java-style settings as TLS and SASL read them, whether from a server's zoo.cfg or a client's properties.

/// A setting, or a file that one names, cannot be used. The text says which and what to do, and holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub String);

/// Looks up a setting by its name without `zookeeper.`, such as `ssl.clientAuth`.
#[derive(Clone, Copy)]
pub struct Properties<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Properties<'_> {
    /// The trimmed value. A blank one counts as absent.
    pub fn text(self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// The items of a comma-separated value.
    pub fn list(self, name: &str) -> Vec<String> {
        let text = self.text(name).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    /// A switch, in any letter case. Any other word is refused, since a typing slip must not turn a check off.
    pub fn flag(self, name: &str, default: bool) -> Result<bool, SetupError> {
        let Some(text) = self.text(name) else { return Ok(default) };
        match &*text.to_ascii_lowercase() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(SetupError(format!("{name} is {text:?}; it must be true or false"))),
        }
    }
}

/// A lookup over fixed pairs.
#[cfg(test)]
pub fn lookup<V: ToString>(pairs: &[(&str, V)]) -> impl Fn(&str) -> Option<String> {
    |name| pairs.iter().rfind(|(key, _)| *key == name).map(|(_, value)| value.to_string())
}
