//! Real container engines drive `aio-runtime`, configured by the files in `integration/containerd`.

mod compose;
mod containerd;
mod cri;
mod docker;
mod docker_style;
mod kubernetes;
mod node;
mod podman;
