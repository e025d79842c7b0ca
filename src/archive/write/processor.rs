//! Where and when a batch is compressed and checked.

use std::sync::Arc;

use futures::future::BoxFuture;

use crate::archive::{
    format::{ArchiveError, Effort, Result},
    store::compute,
};

const NICENESS: i32 = 15;

/// Waits until work may run, and gives what to keep while it does.
pub type WaitForTurn = Arc<dyn Fn() -> BoxFuture<'static, Box<dyn Send>> + Send + Sync>;

#[derive(Clone)]
pub enum Processor {
    AtOnce,
    /// In turn with the caller's other work, and at a low priority.
    InTurn(WaitForTurn),
}

impl Processor {
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(Effort) -> T + Send + 'static,
    ) -> Result<T> {
        let Self::InTurn(wait) = self else { return compute(move || work(Effort::Full)).await };
        let _turn = wait().await;
        // A thread cannot get its priority back, so it serves only once. On Linux the priority is the thread's own.
        let (done, result) = tokio::sync::oneshot::channel();
        let started = std::thread::Builder::new().spawn(move || {
            let _ = rustix::process::setpriority_process(None, NICENESS);
            done.send(work(Effort::Yielding)).is_ok()
        });
        started.map_err(|_| ArchiveError::Interrupted)?;
        result.await.map_err(|_| ArchiveError::Interrupted)
    }
}
