//! The layer that retries every call to a provider.

use std::sync::Arc;

use async_trait::async_trait;
use kprov_core::Result;
use kprov_core::id::{ClusterId, ImageId, Owner};
use kprov_core::provider::*;
use serde_json::Value;

use crate::retry::retry;

/// A provider whose calls are repeated while their error is retryable.
pub struct RetryingProvider {
    inner: Arc<dyn Provider>,
}

impl RetryingProvider {
    pub fn new(inner: Arc<dyn Provider>) -> Self {
        Self { inner }
    }

    /// Returns the provider for a call whose failure must not delay the user.
    pub fn without_retries(&self) -> &dyn Provider {
        self.inner.as_ref()
    }
}

macro_rules! implement_retrying_methods {
    ($(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        // A method that is missing here would run its default, and never reach the backend.
        #[deny(clippy::missing_trait_methods)]
        #[async_trait]
        impl Provider for RetryingProvider {
            fn capabilities(&self) -> Capabilities {
                self.inner.capabilities()
            }

            async fn describe(&self) -> Result<Hypervisor> {
                retry(|| self.inner.describe()).await
            }

            $(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                retry(|| self.inner.$method($(Clone::clone(&$argument)),*)).await
            })*
        }
    };
}

kprov_core::provider_methods!(implement_retrying_methods);
