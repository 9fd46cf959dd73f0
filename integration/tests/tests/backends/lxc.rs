//! The back end `lxc`.
