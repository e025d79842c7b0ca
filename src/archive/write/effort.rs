//! Where a batch is compressed and checked.

use crate::archive::{
    format::{ArchiveError, Result},
    store::compute,
};

const NICENESS: i32 = 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    Full,
    /// A `mongod` or an application on the same host gets the processor first.
    Yielding,
}

impl Effort {
    pub(super) async fn compute<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        if self == Self::Full {
            return compute(work).await;
        }
        // A thread cannot get its priority back, so it serves only once. On Linux the priority is the thread's own.
        let (done, result) = tokio::sync::oneshot::channel();
        let started = std::thread::Builder::new().spawn(move || {
            let _ = rustix::process::setpriority_process(None, NICENESS);
            done.send(work()).is_ok()
        });
        started.map_err(|_| ArchiveError::Interrupted)?;
        result.await.map_err(|_| ArchiveError::Interrupted)
    }
}
