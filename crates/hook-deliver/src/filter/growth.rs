//! Refuses a filter that could build a value many times the size of what it reads.
//!
//! CEL has no limit on memory, so the bound comes from the shape of the expression.

use cel::{
    IdedExpr,
    common::ast::{Expr, LiteralValue, operators},
};

use super::children;

/// How many fields one value may join.
const MAX_FIELDS: usize = 8;
/// Of the literals that `map` may add to each element.
const MAX_ADDED_BYTES: usize = 256;
/// About what any value takes.
const VALUE_BYTES: usize = 32;
/// The functions whose result can be as large as their arguments.
const COPYING: [&str; 9] = [
    operators::ADD,
    "bytes",
    "dyn",
    "or",
    "orValue",
    "string",
    "unwrap",
    "unwrapOpt",
    "value",
];

/// The most that a value can hold.
#[derive(Default)]
struct Size<'a> {
    /// Once for each copy of a part of it.
    variables: Vec<&'a str>,
    literal_bytes: usize,
}

impl Size<'_> {
    fn literal(length: usize) -> Self {
        Self {
            variables: Vec::new(),
            literal_bytes: VALUE_BYTES + length,
        }
    }

    fn plus(mut self, other: Self) -> Self {
        self.variables.extend(other.variables);
        self.literal_bytes = self.literal_bytes.saturating_add(other.literal_bytes);
        self
    }

    fn either(self, mut other: Self) -> Self {
        for name in &self.variables {
            if let Some(at) = other.variables.iter().position(|its| its == name) {
                other.variables.remove(at);
            }
        }
        other.literal_bytes = other.literal_bytes.saturating_sub(self.literal_bytes);
        self.plus(other)
    }
}

/// The expression's depth must have been checked.
pub(super) fn check(expression: &IdedExpr) -> Result<(), String> {
    measure(expression).map(drop)
}

fn measure(expression: &IdedExpr) -> Result<Size<'_>, String> {
    let parts = children(expression).into_iter().map(measure);
    let mut parts = parts.collect::<Result<Vec<_>, _>>()?.into_iter();
    let mut part = |skipped| parts.nth(skipped).unwrap_or_default();
    let size = match &expression.expr {
        // With `@` it is a macro's own accumulator.
        Expr::Ident(name) if !name.starts_with('@') => Size {
            variables: vec![name.as_str()],
            literal_bytes: 0,
        },
        Expr::Literal(LiteralValue::String(text)) => Size::literal(text.inner().len()),
        Expr::Literal(LiteralValue::Bytes(bytes)) => Size::literal(bytes.inner().len()),
        Expr::Select(select) if !select.test => part(0),
        Expr::List(_) | Expr::Map(_) => parts.fold(Size::literal(0), Size::plus),
        Expr::Call(call) => match call.func_name.trim_start_matches('.') {
            operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT => part(0),
            operators::CONDITIONAL => part(1).either(part(0)),
            name if COPYING.contains(&name) => parts.fold(Size::default(), Size::plus),
            _ => Size::literal(0),
        },
        Expr::Comprehension(all) => {
            let (mut range, step) = (part(0), part(2));
            let keeps_size = step.variables.is_empty() || step.variables == [all.iter_var.as_str()];
            if !keeps_size || step.literal_bytes > MAX_ADDED_BYTES {
                return Err("could take too much memory: map may give one part of each element, but not join parts or copy other fields; use exists or all".to_owned());
            }
            let elements = range.literal_bytes / VALUE_BYTES;
            range.literal_bytes =
                (range.literal_bytes).saturating_add(elements.saturating_mul(step.literal_bytes));
            match all.accu_init.expr {
                Expr::Literal(_) => Size::literal(0),
                _ => range,
            }
        }
        _ => Size::literal(0),
    };
    if size.variables.len() > MAX_FIELDS {
        return Err(format!(
            "could take too much memory: it joins more than {MAX_FIELDS} fields in one value"
        ));
    }
    Ok(size)
}
