//! Combines the requests of concurrent callers into one.

use std::sync::Arc;

use kprov_core::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Runs one batch at a time, and collects the callers that arrive meanwhile into the next batch.
///
/// A caller's batch always starts after its call, so the batch observes all of the caller's earlier changes.
#[derive(Debug)]
pub struct Batcher<K, V> {
    pending: Mutex<Option<Arc<Batch<K, V>>>>,
    run_lock: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Batch<K, V> {
    keys: Mutex<Vec<K>>,
    result: OnceCell<Result<Arc<V>>>,
}

impl<K, V> Default for Batcher<K, V> {
    fn default() -> Self {
        Self {
            pending: Mutex::default(),
            run_lock: tokio::sync::Mutex::default(),
        }
    }
}

impl<K: Clone + PartialEq, V> Batcher<K, V> {
    /// One member of the batch calls its `run` with every member's key. If it is cancelled, another takes over.
    pub async fn join<F>(&self, key: K, run: impl FnOnce(Vec<K>) -> F) -> Result<Arc<V>>
    where
        F: Future<Output = Result<V>>,
    {
        let batch = self.add_key(key);
        let run_batch = || async {
            let _guard = self.run_lock.lock().await;
            tokio::task::yield_now().await;
            self.pending.lock().take_if(|pending| Arc::ptr_eq(pending, &batch));
            let keys = batch.keys.lock().clone();
            run(keys).await.map(Arc::new)
        };
        batch.result.get_or_init(run_batch).await.clone()
    }

    fn add_key(&self, key: K) -> Arc<Batch<K, V>> {
        let mut pending = self.pending.lock();
        let batch = pending.get_or_insert_with(|| {
            Arc::new(Batch {
                keys: Mutex::default(),
                result: OnceCell::new(),
            })
        });
        let mut keys = batch.keys.lock();
        if !keys.contains(&key) {
            keys.push(key);
        }
        Arc::clone(batch)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    async fn echo_after_delay(keys: Vec<u8>) -> Result<Vec<u8>> {
        sleep(Duration::from_millis(50)).await;
        Ok(keys)
    }

    #[tokio::test]
    async fn late_caller_gets_the_result_of_a_later_batch() {
        let batcher = Batcher::default();
        let started = tokio::sync::Semaphore::new(0);
        let early = batcher.join(1, |keys| {
            started.add_permits(1);
            echo_after_delay(keys)
        });
        let late = async {
            drop(started.acquire().await);
            tokio::join!(
                batcher.join(2, echo_after_delay),
                batcher.join(3, echo_after_delay),
                batcher.join(2, echo_after_delay)
            )
        };
        let (early, (second, third, _)) = tokio::join!(early, late);
        assert_eq!(
            [&*early.unwrap(), &*second.unwrap(), &*third.unwrap()],
            [&vec![1], &vec![2, 3], &vec![2, 3]]
        );
    }

    #[tokio::test]
    async fn cancelled_leader_is_replaced() {
        let batcher = Batcher::default();
        let leader = timeout(Duration::from_millis(10), batcher.join(1, |_| std::future::pending()));
        let (leader, follower) = tokio::join!(leader, batcher.join(2, echo_after_delay));
        assert!(leader.is_err());
        assert!(follower.unwrap().contains(&2));
    }
}
