//! The back end `docker`.
