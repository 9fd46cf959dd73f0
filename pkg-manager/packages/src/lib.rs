//! Manifests, versions, dependencies and the local repository.
