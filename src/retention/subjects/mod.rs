//! Requests about one person's data: show it, hold it, erase it.

mod erase;
mod hold;
mod live;
mod request;
mod show;

pub use self::{
    erase::SubjectErasure,
    request::{SubjectError, SubjectRequest},
    show::Whence,
};
