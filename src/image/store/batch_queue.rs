//! A queue whose items a background thread processes in batches.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{io, mem, thread};

pub struct BatchQueue<T>(Arc<Shared<T>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    waiting: Vec<T>,
    /// How many items were ever added, and how many of them have been processed.
    added: usize,
    done: usize,
    /// The worker does not wait for a batch to fill until `done` has reached this.
    awaited: usize,
    is_closed: bool,
}

impl<T: Send + 'static> BatchQueue<T> {
    /// Starts a thread that calls `process` with the items that arrive within `delay`.
    pub fn start(
        name: &str,
        delay: Duration,
        process: impl Fn(Vec<T>) + Send + 'static,
    ) -> io::Result<Self> {
        let state = State { waiting: Vec::new(), added: 0, done: 0, awaited: 0, is_closed: false };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let queue = Self(shared.clone());
        thread::Builder::new().name(name.into()).spawn(move || {
            while let Some(batch) = shared.next_batch(delay) {
                let count = batch.len();
                process(batch);
                shared.state.lock().unwrap().done += count;
                shared.changed.notify_all();
            }
        })?;
        Ok(queue)
    }
}

impl<T> BatchQueue<T> {
    pub fn push(&self, item: T) {
        let mut state = self.0.state.lock().unwrap();
        state.waiting.push(item);
        state.added += 1;
        if state.waiting.len() == 1 {
            self.0.changed.notify_all();
        }
    }

    /// Waits until at most `backlog` of the items that were added so far are unprocessed.
    pub fn wait_for_backlog(&self, backlog: usize) {
        let mut state = self.0.state.lock().unwrap();
        let target = state.added.saturating_sub(backlog);
        if state.done < target {
            state.awaited = state.awaited.max(target);
            self.0.changed.notify_all();
            drop(self.0.changed.wait_while(state, |state| state.done < target));
        }
    }
}

impl<T> Drop for BatchQueue<T> {
    fn drop(&mut self) {
        self.wait_for_backlog(0);
        self.0.state.lock().unwrap().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl<T> Shared<T> {
    fn next_batch(&self, delay: Duration) -> Option<Vec<T>> {
        let state = self.state.lock().unwrap();
        let is_idle = |state: &mut State<T>| state.waiting.is_empty() && !state.is_closed;
        let state = self.changed.wait_while(state, is_idle).unwrap();
        if state.waiting.is_empty() {
            return None;
        }
        let can_wait = |state: &mut State<T>| state.done >= state.awaited;
        let (mut state, _) = self.changed.wait_timeout_while(state, delay, can_wait).unwrap();
        Some(mem::take(&mut state.waiting))
    }
}
