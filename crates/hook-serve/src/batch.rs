//! A request that holds several events.

use std::rc::Rc;

use relay_core::json::Json;

use crate::ValidationError;

pub const MAX_MEMBERS: usize = 25_000;
/// A context is copied into each of its members.
pub const MAX_CONTEXT: usize = 4 << 10;

/// The members of a batch, in order, each with what the wrapper said of it.
#[derive(Default)]
pub struct Batch<'a> {
    pub(crate) members: Vec<(Json<'a>, Option<Rc<str>>)>,
    context: Option<Rc<str>>,
}

impl<'a> Batch<'a> {
    /// Gives the members that follow a context of those `fields` that are present.
    pub fn set_context<'f>(
        &mut self,
        fields: impl IntoIterator<Item = (&'f str, Option<Json<'f>>)>,
    ) -> Result<(), ValidationError> {
        let mut text = String::new();
        for (name, value) in fields {
            let Some(value) = value else { continue };
            let opening = if text.is_empty() { "{" } else { "," };
            text.extend([opening, &serde_json::json!(name).to_string(), ":"]);
            if text.len() + value.raw().len() >= MAX_CONTEXT {
                return Err(ValidationError::BadRequest(format!(
                    "the context of a batch may have at most {MAX_CONTEXT} bytes"
                )));
            }
            text.push_str(value.raw());
        }
        self.context = (!text.is_empty()).then(|| (text + "}").into());
        Ok(())
    }

    pub fn add(
        &mut self,
        members: impl IntoIterator<Item = Json<'a>>,
    ) -> Result<(), ValidationError> {
        for member in members {
            if self.members.len() == MAX_MEMBERS {
                return Err(ValidationError::BadRequest(format!(
                    "a batch may have at most {MAX_MEMBERS} members"
                )));
            }
            self.members.push((member, self.context.clone()));
        }
        Ok(())
    }
}
