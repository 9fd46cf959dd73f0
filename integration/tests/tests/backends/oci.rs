//! The back end `oci`.
