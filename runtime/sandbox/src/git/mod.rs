//! Reading git's files without running git, which would cost a launch milliseconds and obey hostile settings.

pub mod config;
pub mod ignore;
pub mod index;
pub mod layout;
pub mod packed_refs;
pub mod safe_config;
