//! Logs mutating calls, and injects a fault at one of them.

use std::sync::{Mutex, MutexGuard};

use kprov_core::{Error, Result};
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// The process dies.
    Kill,
    /// The request or its reply is lost, once.
    DropMessage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallSelector {
    /// From 0.
    Number(usize),
    FirstOf(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct InjectionPoint {
    pub call: CallSelector,
    pub after_effect: bool,
    pub kind: FaultKind,
}

#[derive(Default)]
pub struct FaultInjector {
    call_log: Mutex<CallLog>,
    killed: Notify,
}

#[derive(Default)]
struct CallLog {
    calls: Vec<&'static str>,
    planned: Option<InjectionPoint>,
}

impl FaultInjector {
    /// Runs a command, and returns `None` if it was killed. The fault must be injected.
    pub async fn run_with_fault<T>(&self, point: InjectionPoint, command: impl Future<Output = T>) -> Option<T> {
        let (result, was_injected) = self.try_with_fault(point, command).await;
        assert!(was_injected, "{point:?} was never reached");
        result
    }

    /// The same, with whether the cut was_injected.
    pub async fn try_with_fault<T>(
        &self,
        point: InjectionPoint,
        command: impl Future<Output = T>,
    ) -> (Option<T>, bool) {
        *self.lock_call_log() = CallLog {
            calls: Vec::new(),
            planned: Some(point),
        };
        let result = tokio::select! {
            biased;
            () = self.killed.notified() => None,
            result = command => Some(result),
        };
        (result, self.lock_call_log().planned.take().is_none())
    }

    /// Returns the mutating calls since the last call of this method.
    pub fn take_calls(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.lock_call_log().calls)
    }

    pub async fn intercept<T>(&self, name: &'static str, effect: impl Future<Output = Result<T>>) -> Result<T> {
        let call = {
            let mut call_log = self.lock_call_log();
            call_log.calls.push(name);
            [
                CallSelector::Number(call_log.calls.len() - 1),
                CallSelector::FirstOf(name),
            ]
        };
        self.inject_if_due(call, false).await?;
        let result = effect.await;
        self.inject_if_due(call, true).await?;
        result
    }

    async fn inject_if_due(&self, call: [CallSelector; 2], after_effect: bool) -> Result<()> {
        let due = self
            .lock_call_log()
            .planned
            .take_if(|point| call.contains(&point.call) && point.after_effect == after_effect);
        match due.map(|point| point.kind) {
            None => Ok(()),
            Some(FaultKind::DropMessage) => Err(Error::unavailable("the message was dropped")),
            Some(FaultKind::Kill) => {
                self.killed.notify_one();
                std::future::pending().await
            }
        }
    }

    fn lock_call_log(&self) -> MutexGuard<'_, CallLog> {
        self.call_log.lock().expect("the mutex is not poisoned")
    }
}

/// Returns a point before and after each of `calls`.
pub fn list_injection_points(calls: &[&str], kind: FaultKind) -> impl Iterator<Item = InjectionPoint> + use<> {
    (0..calls.len()).flat_map(move |call| {
        [false, true].map(|after_effect| InjectionPoint {
            call: CallSelector::Number(call),
            after_effect,
            kind,
        })
    })
}
