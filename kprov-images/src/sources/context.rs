//! The state that sources and builders share.

use kprov_model::layout::Mirrors;

use super::http::HttpClient;
use crate::cache::Store;

#[derive(Clone, Debug)]
pub struct SourceContext {
    pub store: Store,
    pub mirrors: Mirrors,
    pub http: HttpClient,
}

impl SourceContext {
    pub fn new(store: Store, mirrors: Mirrors) -> Self {
        Self {
            store,
            mirrors,
            http: HttpClient::default(),
        }
    }
}
