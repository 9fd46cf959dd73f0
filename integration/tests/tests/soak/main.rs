//! Load and faults. `make test` runs these with small numbers, and `make soak` with large ones.

mod census;
mod faults;
#[allow(dead_code, reason = "the images' own suite uses the rest")]
#[path = "../images/fixtures.rs"]
mod images;
mod load;
#[allow(dead_code, reason = "the packages' own suite uses the rest")]
#[path = "../packages/fixtures.rs"]
mod packages;
mod site;
#[allow(dead_code, reason = "the snapshots' own suite uses the rest")]
#[path = "../snapshots/yard.rs"]
mod yard;
