//! Requests about one person's data: show it, hold it, erase it.

mod erase;
mod erase_archived;
mod erase_live;
mod eraser;
mod hold;
mod live;
mod request;
mod show;

pub use self::{
    erase::SubjectErasure,
    request::{SubjectError, SubjectRequest},
    show::Whence,
};
