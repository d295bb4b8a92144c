//! Prints watch events and changes of state as zkCli does, whenever they come.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::output::Output;
use crate::client::{State, Watcher};

#[derive(Clone)]
pub struct Events {
    out: Arc<Output>,
    printed: Arc<AtomicBool>,
}

impl Events {
    pub fn new(out: Arc<Output>) -> Self {
        Self { out, printed: Arc::new(true.into()) }
    }

    pub fn are_printed(&self) -> bool {
        self.printed.load(Ordering::Relaxed)
    }

    pub fn set_printed(&self, printed: bool) {
        self.printed.store(printed, Ordering::Relaxed);
    }

    pub fn watcher(&self) -> Watcher {
        let events = self.clone();
        Watcher::new(move |event| events.node(&format!("{:?}", event.kind), &event.path, event.zxid))
    }

    /// Tells only what the user did not ask for: neither the first connection nor a close.
    pub fn state_listener(&self) -> impl FnMut(State) + Send + use<> {
        let (events, mut is_first) = (self.clone(), true);
        move |state| {
            let name = match state {
                State::Connected if std::mem::take(&mut is_first) => return,
                State::Closed => return,
                State::Connected => "SyncConnected",
                State::ReadOnly => "ConnectedReadOnly",
                State::Disconnected => "Disconnected",
                State::Expired => "Expired",
                State::AuthFailed => "AuthFailed",
            };
            is_first = false;
            events.print(&format!("state:{name} type:None path:null zxid: -1"), json!({ "state": name }));
        }
    }

    pub fn node(&self, kind: &str, path: &str, zxid: Option<i64>) {
        let text = format!("state:SyncConnected type:{kind} path:{path} zxid: {}", zxid.unwrap_or(-1));
        self.print(&text, event_json(kind, path, zxid));
    }

    fn print(&self, text: &str, json: Value) {
        if self.are_printed() {
            self.out.event(&format!("\nWATCHER::\n\nWatchedEvent {text}"), json);
        }
    }
}

pub fn event_json(kind: &str, path: &str, zxid: Option<i64>) -> Value {
    json!({ "event": kind, "path": path, "zxid": zxid.map(|zxid| format!("{zxid:#x}")) })
}
