//! Lets steps of bulk work through at the controller's speed, whichever collection they are for.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    sync::{Mutex as Lane, oneshot},
    time::{Instant, sleep_until, timeout},
};

use super::controller::{Controller, LoadReading, Speed};

/// A step that takes longer waits for something, and must not hold up the other collections.
const LONGEST_STEP: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_millis(250);
/// The server is watched for this long after the last step.
const LINGER: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// A command that a person waits for, or `pace = "full"`.
    #[default]
    Unpaced,
    Paced,
    /// An export that races TTL. It goes ahead of paced work, and does not rest.
    Urgent,
}

#[derive(Default)]
pub struct Budget {
    state: Mutex<BudgetState>,
    /// Held by the one step that runs.
    running: Arc<Lane<()>>,
    /// Paced steps queue here first. It holds the end of their rest.
    resting: Arc<Lane<Option<Instant>>>,
}

#[derive(Default)]
struct BudgetState {
    controller: Controller,
    lag: Duration,
    steps: i64,
    read_at: Option<Instant>,
    /// When the last step asked. `None` while nobody watches the server.
    used_at: Option<Instant>,
}

/// Leave to run one step, until it is dropped.
#[derive(Default)]
pub struct Admission {
    _running: Option<oneshot::Sender<()>>,
}

impl Budget {
    fn state(&self) -> MutexGuard<'_, BudgetState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn speed(&self) -> Speed {
        self.state().controller.speed()
    }

    /// True if the caller has to start watching the server.
    pub fn note_use(&self) -> bool {
        self.state().used_at.replace(Instant::now()).is_none()
    }

    /// False tells the watcher to stop.
    pub fn is_in_use(&self) -> bool {
        let mut state = self.state();
        let is_waited_for = self.running.try_lock().is_err() || self.resting.try_lock().is_err();
        state.used_at.take_if(|at| at.elapsed() > LINGER && !is_waited_for);
        state.used_at.is_some()
    }

    /// One that sends commands, whose latency is not the application's.
    pub fn count_step(&self) {
        self.state().steps += 1;
    }

    pub fn steps(&self) -> i64 {
        self.state().steps
    }

    /// It counts for the next reading.
    pub fn note_lag(&self, lag: Duration) {
        self.state().lag = lag;
    }

    /// The server's latency before our work began.
    pub fn note_usual(&self, latency: Option<Duration>) {
        let mut state = self.state();
        (state.controller.usual_latency, state.read_at) = (latency, Some(Instant::now()));
    }

    pub fn observe(&self, reading: LoadReading) {
        let mut state = self.state();
        let lag = std::mem::take(&mut state.lag);
        let elapsed = state.read_at.replace(Instant::now()).map_or(Duration::ZERO, |at| at.elapsed());
        state.controller.observe(LoadReading { lag, ..reading }, elapsed);
    }

    /// A step must not wait here while it has a transaction open.
    pub async fn admit(&self, priority: Priority) -> Admission {
        let Speed::Share(share) = self.speed() else { return Admission::default() };
        let (running, resting, (admitted, step)) = (self.running.clone(), self.resting.clone(), oneshot::channel());
        // In a task of its own, since a caller that is not being polled would block the queue.
        tokio::spawn(async move {
            let mut resting = if priority == Priority::Paced { Some(resting.lock().await) } else { None };
            if let Some(until) = resting.as_deref().copied().flatten().filter(|until| *until > Instant::now()) {
                sleep_until(until).await;
            }
            let (running, started, (step, ended)) = (running.lock().await, Instant::now(), oneshot::channel());
            drop(admitted.send(step));
            let _ = timeout(LONGEST_STEP, ended).await;
            drop(running);
            if let Some(until) = &mut resting {
                **until = Some(Instant::now() + started.elapsed().mul_f64(1.0 / share - 1.0).min(LONGEST_REST));
            }
        });
        Admission { _running: step.await.ok() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn steps_go_singly_and_rest_but_an_urgent_one_goes_first_and_a_stuck_one_lets_others_by() {
        let (budget, began) = (Budget::default(), Instant::now());
        budget.observe(LoadReading { dirty: 1.0, ..LoadReading::default() });
        let first = budget.admit(Priority::Paced).await;
        assert!(timeout(Duration::from_millis(60), budget.admit(Priority::Urgent)).await.is_err());
        drop(first);
        let admitted_at = async |priority| (budget.admit(priority).await, began.elapsed().as_millis()).1;
        let (paced, urgent) = tokio::join!(admitted_at(Priority::Paced), admitted_at(Priority::Urgent));
        assert!(urgent < 65 && (95..105).contains(&paced), "{urgent} {paced}");
        let _stuck = budget.admit(Priority::Urgent).await;
        assert!((345..360).contains(&admitted_at(Priority::Paced).await));
    }
}
