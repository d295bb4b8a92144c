//! Fuzz targets for the server's ports.

mod clients;
mod http;
mod peers;
mod rig;

pub use clients::{client_seeds, clients, sample_data};
pub use http::http;
pub use peers::{peer_seeds, peers};
