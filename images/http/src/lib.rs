//! The HTTP client of registries and package repositories.
