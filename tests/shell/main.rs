//! `rookery cli` and `rookery bench`, through the real binary against a real server.
//!
//! `tests/interop/test_shell.py` compares the text of zkCli's own commands with zkCli.sh.
#![cfg(feature = "server")]

mod bench;
mod dump;
mod modes;
#[path = "../support/mod.rs"]
mod shared;
mod subtrees;
mod support;
mod terminal;
