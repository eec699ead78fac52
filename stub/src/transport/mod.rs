//! Where clients connect, and the connection itself.

mod access;
mod connection;
mod listener;
mod peer;

pub use connection::{Connection, Input};
pub use listener::Listener;
