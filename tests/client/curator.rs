//! The recipes share their paths with Apache Curator's.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use rookery::client::recipes::{Counter, Lock, ReadWriteLock};

use crate::shared::server::java;
use crate::support::{Sandbox, children, eventually};

#[test]
#[ignore = "needs Java and Curator"]
fn locks_exclude_curators_and_the_counter_is_the_same() {
    let sandbox = Sandbox::new();
    let client = sandbox.client();
    let words = java(&["curator-client", "curator-framework", "curator-recipes", "guava"]);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).args(["tests/client/CuratorPeer.java", &sandbox.hosts()]);
    let mut peer = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut orders, mut answers) =
        (peer.stdin.take().unwrap(), BufReader::new(peer.stdout.take().unwrap()).lines());
    let mut curator = move |order: &str| {
        writeln!(orders, "{order}").unwrap();
        answers.next().unwrap().unwrap()
    };
    let await_waiter = || eventually("a waiter", || children(&client, "/mutex").len() == 2);

    let lock = Lock::new(&client, "/mutex");
    let ours = lock.acquire().unwrap();
    assert_eq!(curator("try mutex"), "false");
    thread::scope(|scope| {
        let theirs = scope.spawn(|| curator("acquire mutex"));
        await_waiter();
        drop(ours);
        assert_eq!(theirs.join().unwrap(), "true");
    });
    assert!(lock.try_acquire(Duration::ZERO).unwrap().is_none());
    thread::scope(|scope| {
        let ours = scope.spawn(|| lock.acquire());
        await_waiter();
        curator("release mutex");
        assert!(ours.join().unwrap().is_ok());
    });

    let shared = ReadWriteLock::new(&client, "/shared");
    let writing = shared.write().unwrap();
    assert_eq!([curator("try read"), curator("try write")], ["false", "false"]);
    drop(writing);
    let reading = shared.read().unwrap();
    assert_eq!([curator("try write"), curator("try read")], ["false", "true"]);
    drop(reading);
    assert!(shared.try_write(Duration::ZERO).unwrap().is_none());

    assert_eq!(Counter::new(&client, "/counter").add(5), Ok(5));
    assert_eq!(curator("add 2"), "7");
    assert_eq!(Counter::new(&client, "/counter").get(), Ok(7));
    drop(curator);
    assert!(peer.wait().unwrap().success());
}
