//! Why a client is not connected.

use super::Client;

impl Client {
    /// How the latest connection, or attempt at one, failed. It stays set after a later one succeeds.
    pub fn last_failure(&self) -> Option<String> {
        self.shared().status.get().last_failure.clone()
    }
}
