//! The web console, as a person uses it.
