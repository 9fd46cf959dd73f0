//! What each release has stored still opens. `make.sh` makes the fixtures in `stored`.

mod newer;
mod opening;
mod release;
