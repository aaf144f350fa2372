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
        let mut text = Vec::with_capacity(256);
        for (name, value) in fields {
            let Some(value) = value else { continue };
            text.push(if text.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut text, name).expect("strings serialize");
            text.push(b':');
            if text.len() + value.raw().len() >= MAX_CONTEXT {
                return Err(ValidationError::BadRequest(format!(
                    "the context of a batch may have at most {MAX_CONTEXT} bytes"
                )));
            }
            text.extend_from_slice(value.raw().as_bytes());
        }
        self.context = (!text.is_empty()).then(|| {
            text.push(b'}');
            str::from_utf8(&text).expect("JSON is UTF-8").into()
        });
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
