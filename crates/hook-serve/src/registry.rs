//! The providers that a build of hook knows.

use std::{collections::BTreeMap, sync::Arc};

use relay_core::keys::check_source_name;

use crate::SourceHandler;

#[derive(Clone, Default)]
pub struct Registry {
    handlers: BTreeMap<String, Arc<dyn SourceHandler>>,
}

impl Registry {
    pub fn built_in() -> Self {
        let mut registry = Self::default();
        crate::sources::register_all(&mut registry);
        registry
    }

    /// Adds a provider, or replaces the one of the same name.
    ///
    /// # Panics
    ///
    /// If its name is no valid source name.
    pub fn register(&mut self, handler: impl SourceHandler + 'static) -> &mut Self {
        let name = handler.source_name().to_owned();
        if let Err(error) = check_source_name(&name) {
            panic!("cannot register {name:?}: {error}");
        }
        self.handlers.insert(name, Arc::new(handler));
        self
    }

    pub fn get(&self, provider: &str) -> Option<&Arc<dyn SourceHandler>> {
        self.handlers.get(provider)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.handlers.keys().map(String::as_str)
    }
}
