//! `rookery data` on the files of real servers. `tests/interop/test_migration.py` adds ZooKeeper's.
#![cfg(feature = "server")]

mod damage;
mod looking;
mod moving;
mod released;
mod restoring;
#[path = "../support/mod.rs"]
mod shared;
mod support;
