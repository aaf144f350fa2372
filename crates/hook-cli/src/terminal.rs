//! Output for people. Strangers' text must not reach a terminal as control codes.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

/// The marks that reorder text are no control characters, but mislead as well.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The same JSON. Beyond ASCII, an unsafe character can stand only in a string.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && is_unsafe(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

pub fn printable(text: &str) -> String {
    text.chars()
        .fold(String::with_capacity(text.len()), |mut safe, c| {
            if is_unsafe(c) {
                safe.extend(c.escape_default())
            } else {
                safe.push(c)
            }
            safe
        })
}

pub fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header.map(str::to_uppercase));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    writeln!(io::stdout(), "{}", table.trim_fmt())
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{}",
        printable_json(&serde_json::to_string_pretty(value)?)
    )
}

/// The items as JSON, or else as a table.
pub fn print_rows<T: Serialize, const N: usize>(
    items: &[T],
    as_json: bool,
    header: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    if as_json {
        print_json(&items)
    } else {
        print_table(header, items.iter().map(row))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_codes_are_spelled_out() {
        assert_eq!(
            super::printable("é\u{1b}[2J\n\u{9b}\u{202e}"),
            r"é\u{1b}[2J\n\u{9b}\u{202e}"
        );
        assert_eq!(
            super::printable_json("[\n\"é\u{9b}\u{202e}\"]"),
            "[\n\"é\\u009b\\u202e\"]"
        );
    }
}
