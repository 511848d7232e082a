//! Both sides of every [`Provider`] call, from one table.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::RemoteProvider;
use super::wire::{self, Reply};
use crate::id::{ClusterId, ImageId, Owner};
use crate::provider::*;
use crate::{Result, async_trait};

macro_rules! methods {
    ($(fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        /// The serialized arguments of each method.
        #[allow(non_camel_case_types, reason = "each is named after its method")]
        mod arguments {
            use super::*;
            $(
                #[derive(Serialize, Deserialize)]
                #[serde(deny_unknown_fields)]
                pub struct $method { $(pub $argument: $type),* }
            )*
        }

        // A method that is missing from the table would run its default here, and never reach the plug-in.
        #[deny(clippy::missing_trait_methods)]
        #[async_trait]
        impl Provider for RemoteProvider {
            fn capabilities(&self) -> Capabilities {
                self.capabilities.clone()
            }

            $(async fn $method(&self, $($argument: $type),*) -> Result<$output> {
                self.call(stringify!($method), wire::to_value(arguments::$method { $($argument),* })?).await
            })*
        }

        /// Calls `method` within the plug-in.
        pub(super) async fn dispatch(provider: &dyn Provider, method: &str, arguments: Value) -> Reply {
            match method {
                $(stringify!($method) => {
                    let arguments::$method { $($argument),* } = wire::decode_request(arguments)?;
                    wire::to_value(provider.$method($($argument),*).await?)
                })*
                _ => Err(wire::build_outdated_error(&format!("has no method `{method}`"))),
            }
        }
    };
}

macro_rules! methods_with_describe {
    ($($others:tt)*) => {
        methods! { fn describe() -> Hypervisor; $($others)* }
    };
}

crate::provider_methods!(methods_with_describe);
