//! The manifests in `integration/containerd` on a real API server, and pods under a real kubelet.

mod cluster;
mod manifests;
mod pods;
