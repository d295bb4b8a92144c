//! Secured servers, through real sockets: ACLs, TLS, SASL, the audit log and secrets.
//! Other implementations' clients and servers, and Kerberos, are in `tests/interop/test_security.py`.
#![cfg(feature = "server")]

mod audit;
mod permissions;
mod sasl;
mod secrets;
mod setup;
#[path = "../support/mod.rs"]
mod shared;
mod support;
mod tls;
