//! The places that software comes from.

mod apt;
mod conda;
pub mod debian;
mod dir;
pub mod dpkg;
mod host;

use aio_sys::Result;

use crate::offer::{self, Answer};
use crate::{Request, Source};

pub fn ask(source: Source, request: &Request<'_>) -> Result<Answer> {
    let answer = match (source, offer::check_name(request.name)) {
        (Source::Dir, _) => dir::ask(request)?,
        (_, Err(error)) => return Err(error),
        (Source::Host, Ok(())) => host::ask(request)?,
        (Source::Apt, Ok(())) => apt::ask(request)?,
        (Source::Conda, Ok(())) => conda::ask(request)?,
    };
    if let Answer::Has(offer) = &answer {
        offer::check_version(&offer.version)?;
    }
    Ok(answer)
}
