//! CEL filters.
//!
//! Only the parts of an envelope that the filters name become CEL values, so the size and depth
//! of the rest do not matter.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, ExecutionError, IdedExpr, Program, RuntimeOptions, Value,
    common::ast::{EntryExpr, Expr},
};
use relay_core::json::Json;

mod clock;
mod growth;

use clock::{Clock, MAX_TIME};

const VARIABLES: [&str; 10] = [
    "id",
    "version",
    "source",
    "type",
    "timestamp",
    "dedup_key",
    "cooldown_key",
    "headers",
    "context",
    "data",
];
const TYPE_NAMES: [&str; 9] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "uint",
];
const MAX_SOURCE: usize = 2048;
/// Of an expression, and of a value that it reads. Both are walked by recursion.
const MAX_DEPTH: usize = 64;
const MAX_READ_BYTES: usize = 1 << 20;
const MAX_ITERATIONS: u64 = 100_000;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Match,
    NoMatch,
    /// The event lacks this field, so it does not match.
    Missing(String),
    Error(String),
}

#[derive(Debug)]
pub(crate) struct Filter {
    program: Program,
    reads: Reads,
}

impl Filter {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE {
            return Err(format!("is longer than {MAX_SOURCE} bytes"));
        }
        let program = ENV.compile(source).map_err(|errors| {
            let text = errors.to_string();
            let first = text.lines().next().unwrap_or_default();
            format!(
                "is not CEL: {}",
                first.trim_start_matches("ERROR: <input>:")
            )
        })?;
        let mut reads = Reads::default();
        reads.collect(program.expression(), 0)?;
        let references = program.references();
        let is_known = |name: &&str| VARIABLES.contains(name) || TYPE_NAMES.contains(name);
        if let Some(name) = references.variables().into_iter().find(|n| !is_known(n)) {
            return Err(format!(
                "{name} is no field of the envelope, which has {}",
                VARIABLES.join(", ")
            ));
        }
        let is_operator = |name: &str| name.contains(|c: char| !c.is_alphanumeric() && c != '_');
        let is_unknown = |name: &&str| !is_operator(name) && ENV.function(name).is_none();
        if let Some(name) = references.functions().into_iter().find(is_unknown) {
            return Err(format!(
                "{name} is no function of CEL, or a macro with the wrong arguments"
            ));
        }
        growth::check(program.expression())?;
        Ok(Self { program, reads })
    }

    fn run(&self, variables: &Context<'_, '_>) -> Verdict {
        match self.program.execute(variables) {
            Ok(Value::Bool(true)) => Verdict::Match,
            Ok(Value::Bool(false)) => Verdict::NoMatch,
            Ok(other) => Verdict::Error(format!("it gave {}, not a bool", other.type_of())),
            Err(ExecutionError::NoSuchKey(name)) => Verdict::Missing(capped(&name)),
            Err(ExecutionError::UndeclaredReference(name)) if VARIABLES.contains(&&**name) => {
                Verdict::Missing(capped(&name))
            }
            Err(ExecutionError::NoSuchOverload(error)) if error.function() == "_._" => {
                Verdict::Missing("a member of something that is no object".to_owned())
            }
            Err(ExecutionError::NoSuchOverload(error))
                if error.function() == "_[_]"
                    && error
                        .argument_types()
                        .first()
                        .is_some_and(|of| of == "null_type") =>
            {
                Verdict::Missing("a member of null".to_owned())
            }
            Err(ExecutionError::Interrupted) => {
                Verdict::Error(format!("it ran for longer than {MAX_TIME:?}"))
            }
            Err(error) => Verdict::Error(capped(&error.to_string())),
        }
    }
}

/// CEL's errors quote values of any size.
fn capped(text: &str) -> String {
    text[..text.floor_char_boundary(256)].to_owned()
}

/// One verdict for each filter, from one reading of a valid envelope.
pub(crate) fn evaluate(filters: &[&Filter], envelope: &str) -> Vec<Verdict> {
    let mut reads = Reads::default();
    filters.iter().for_each(|filter| reads.merge(&filter.reads));
    let mut budget = MAX_READ_BYTES;
    let fields = match reads.members(envelope, &mut budget) {
        Ok(fields) => fields,
        Err(reason) if filters.len() == 1 => return vec![Verdict::Error(reason)],
        // One endpoint's greedy filter must not fail the others.
        Err(_) => {
            let alone = |filter: &&Filter| evaluate(&[filter], envelope);
            return filters.iter().flat_map(alone).collect();
        }
    };
    let clocks: Vec<_> = filters.iter().map(|_| Clock::default()).collect();
    let mut variables = Context::with_env(ENV.clone());
    for (name, value) in fields {
        variables.add_variable_from_value(name, value);
    }
    let run = |(filter, clock): (&&Filter, _)| {
        variables.set_interrupt(clock);
        filter.run(&variables)
    };
    let clocks = clocks.iter().map(|clock| clock as _);
    filters.iter().zip(clocks).map(run).collect()
}

fn children(expression: &IdedExpr) -> Vec<&IdedExpr> {
    match &expression.expr {
        Expr::Call(call) => call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Comprehension(all) => vec![
            &all.iter_range,
            &all.accu_init,
            &all.loop_cond,
            &all.loop_step,
            &all.result,
        ],
        _ => Vec::new(),
    }
}

/// The parts of a value that are read.
#[derive(Debug, Default)]
struct Reads {
    whole: bool,
    members: BTreeMap<String, Reads>,
}

impl Reads {
    fn collect(&mut self, expression: &IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("nests deeper than {MAX_DEPTH} levels"));
        }
        if let Some(part) = self.at(expression, depth) {
            // `has()` needs the member, but nothing of what is inside it.
            part.whole |= !matches!(&expression.expr, Expr::Select(select) if select.test);
            return Ok(());
        }
        children(expression)
            .into_iter()
            .try_for_each(|child| self.collect(child, depth + 1))
    }

    /// The part that a plain path such as `data.a.b` names.
    fn at(&mut self, expression: &IdedExpr, depth: usize) -> Option<&mut Self> {
        let (parent, name) = match &expression.expr {
            Expr::Ident(name) => (self, name.trim_start_matches('.')),
            Expr::Select(select) if depth <= MAX_DEPTH => {
                (self.at(&select.operand, depth + 1)?, &*select.field)
            }
            _ => return None,
        };
        Some(parent.members.entry(name.to_owned()).or_default())
    }

    fn merge(&mut self, other: &Self) {
        self.whole |= other.whole;
        for (name, part) in &other.members {
            self.members.entry(name.clone()).or_default().merge(part);
        }
    }

    fn members(&self, object: &str, budget: &mut usize) -> Result<HashMap<String, Value>, String> {
        let mut found = HashMap::new();
        Json::parse_with(object, |name, value| {
            if let Some((name, part)) = self.members.get_key_value(&*name) {
                found.insert(name, (part, value));
            }
        })
        .map_err(|error| error.to_string())?;
        found
            .into_iter()
            .map(|(name, (part, value))| Ok((name.clone(), part.read(value, budget)?)))
            .collect()
    }

    fn read(&self, json: Json<'_>, budget: &mut usize) -> Result<Value, String> {
        if self.whole {
            *budget = budget
                .checked_sub(json.raw().len())
                .ok_or("the fields that it reads are larger than 1 MiB")?;
            convert(json, 0)
        } else if json.is_object() {
            Ok(self.members(json.raw(), budget)?.into())
        } else {
            // All that matters of it is that it has no members.
            Ok(Value::Null)
        }
    }
}

fn convert(json: Json<'_>, depth: usize) -> Result<Value, String> {
    if depth > MAX_DEPTH {
        return Err(format!(
            "a field that it reads nests deeper than {MAX_DEPTH} levels"
        ));
    }
    let raw = json.raw();
    Ok(match raw.as_bytes()[0] {
        b'{' => (json.members().into_iter())
            .map(|(name, value)| Ok((name.into_owned(), convert(value, depth + 1)?)))
            .collect::<Result<HashMap<_, _>, String>>()?
            .into(),
        b'[' => (json.elements())
            .map(|element| convert(element, depth + 1))
            .collect::<Result<Vec<_>, _>>()?
            .into(),
        b'"' => json.text().unwrap_or_default().into_owned().into(),
        b't' | b'f' => Value::Bool(raw == "true"),
        b'n' => Value::Null,
        _ => (raw.parse().map(Value::Int))
            .or_else(|_| raw.parse().map(Value::UInt))
            .unwrap_or_else(|_| Value::Float(raw.parse().unwrap_or(f64::NAN))),
    })
}

#[cfg(test)]
mod tests;
