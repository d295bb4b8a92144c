//! Commands on watches.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use serde_json::json;

use crate::cli::remote::At;
use crate::cli::shell::args::Args;
use crate::cli::shell::events::event_json;
use crate::cli::shell::fault::Result;
use crate::cli::shell::format;
use crate::cli::shell::session::Shell;
use crate::client::{Client, EventType, State, WatchEvent, WatchMode, Watcher, WatcherType};

/// How soon a quiet `watch` notices Ctrl-C.
const INTERRUPT_INTERVAL: Duration = Duration::from_millis(100);
/// Past this many unprinted changes, the client's own bounded queue takes the strain.
const CHANGES_WAITING_MAX: usize = 1024;

pub fn add_watch(shell: &mut Shell, args: &Args) -> Result {
    let mode = match args.value("m").map(|mode| mode.to_uppercase()).as_deref() {
        None | Some("PERSISTENT_RECURSIVE") => WatchMode::PersistentRecursive,
        Some("PERSISTENT") => WatchMode::Persistent,
        Some(_) => return Err(args.misuse()),
    };
    let path = args.path()?;
    Ok(shell.client()?.add_watch(path, mode, &shell.watcher()).wait().at(path)?)
}

pub fn remove(shell: &mut Shell, args: &Args) -> Result {
    const KINDS: [(&str, WatcherType, &str); 4] = [
        ("c", WatcherType::Children, "ChildWatchRemoved"),
        ("d", WatcherType::Data, "DataWatchRemoved"),
        ("p", WatcherType::Persistent, "PersistentWatchRemoved"),
        ("r", WatcherType::PersistentRecursive, "PersistentWatchRemoved"),
    ];
    let path = args.path()?;
    let wanted = KINDS.iter().find(|(flag, ..)| args.has(flag)).map_or(WatcherType::Any, |kind| kind.1);
    if args.has("l") && shell.connection.state() == State::Disconnected {
        return Ok(shell.connection.forget_watches(path, wanted)?);
    }
    let client = shell.client()?;
    // The Java client tells its watcher of each kind that it lost.
    let is_lost = |kind| {
        [WatcherType::Any, kind].contains(&wanted) && client.check_watches(path, kind).wait() == Ok(true)
    };
    let mut lost: Vec<_> = KINDS.iter().filter(|kind| is_lost(kind.1)).map(|kind| kind.2).collect();
    lost.dedup();
    client.remove_watches(path, wanted).wait().at(path)?;
    lost.into_iter().for_each(|event| shell.events.node(event, path, None));
    Ok(())
}

pub fn print_watches(shell: &mut Shell, args: &Args) -> Result {
    if let Some(word) = args.operand(0) {
        shell.events.set_printed(word == "on");
        return Ok(());
    }
    let printed = shell.events.are_printed();
    let text = format!("printwatches is {}", if printed { "on" } else { "off" });
    Ok(shell.out.result(text, || json!({ "printwatches": printed }))?)
}

enum News {
    Change(WatchEvent),
    State(State),
}

pub fn follow(shell: &mut Shell, args: &Args) -> Result {
    let (path, client) = (args.path()?, shell.client()?);
    let count = args.number("n", "a whole number")?.unwrap_or(u64::MAX);
    let (changes, news) = mpsc::sync_channel(CHANGES_WAITING_MAX);
    let states = changes.clone();
    let _subscription = client.on_state(move |state| drop(states.send(News::State(state))));
    let watcher = Watcher::new(move |event| drop(changes.send(News::Change(event))));
    client.add_watch(path, WatchMode::PersistentRecursive, &watcher).wait().at(path)?;
    shell.out.note(format_args!("Watching {path}"));
    let outcome = print_news(shell, &client, &news, count, args.has("d"));
    client.remove_watcher(path, &watcher)?;
    outcome
}

fn print_news(
    shell: &Shell,
    client: &Client,
    news: &Receiver<News>,
    mut count: u64,
    with_data: bool,
) -> Result {
    // Ctrl-C is the usual way to end this command, and no failure.
    while count > 0 && shell.check_interrupt().is_ok() {
        let next = match news.try_recv() {
            Ok(next) => Some(next),
            Err(_) => shell.out.finish().map(|()| news.recv_timeout(INTERRUPT_INTERVAL).ok())?,
        };
        match next {
            Some(News::Change(event)) => {
                print_change(shell, client, &event, with_data)?;
                count -= 1;
            }
            Some(News::State(State::Disconnected)) => {
                shell.out.note("Disconnected: changes are missed until a server answers again");
            }
            Some(News::State(state)) if state.is_final() => client.wait_connected(Duration::ZERO)?,
            Some(News::State(_)) | None => {}
        }
    }
    Ok(())
}

fn print_change(shell: &Shell, client: &Client, event: &WatchEvent, with_data: bool) -> Result {
    let kind = format!("{:?}", event.kind);
    let mut text = format!("{kind} {}", event.path).into_bytes();
    let mut json = event_json(&kind, &event.path, event.zxid);
    // The node may have gone since.
    if with_data
        && event.kind != EventType::NodeDeleted
        && let Ok((data, _)) = client.get_nullable(&event.path).wait()
    {
        text.push(b' ');
        text.extend(data.as_deref().unwrap_or(b"null"));
        json = format::with_data(json, data.as_deref());
    }
    Ok(shell.out.result(text, || json)?)
}
