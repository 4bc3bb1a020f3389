//! The formatter behind `squeue`, `sinfo` and `sacct`. Each command supplies a table of fields.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{Display, Write};

use berth_model::text::hostlist::natural_order;
use berth_model::text::{comma_list, digits, pairs, printable, resources, time};
use berth_model::{Span, Time};
use itertools::Itertools;

use super::clock;
use super::console::{Failure, Outcome, Output};

const MAX_WIDTH: usize = 10_000;

/// A cell. It keeps its type, so that it sorts properly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Number(i64),
    Time(Time),
    /// `M:SS`
    ShortSpan(Span),
    /// `HH:MM:SS`
    Span(Span),
    Kilobytes(u64),
    /// The word for a missing value. It sorts last.
    Unset(&'static str),
}

pub const NULL: Value<'static> = Value::Unset("(null)");
pub const NOT_APPLICABLE: Value<'static> = Value::Unset("N/A");
pub const BLANK: Value<'static> = Value::Unset("");

pub fn text(text: &str) -> Value<'_> {
    Value::Text(text.into())
}

pub fn shown(value: impl Display) -> Value<'static> {
    Value::Text(value.to_string().into())
}

pub fn number(number: impl TryInto<i64>) -> Value<'static> {
    Value::Number(number.try_into().unwrap_or(i64::MAX))
}

pub fn megabytes(size: u64) -> Value<'static> {
    Value::Kilobytes(size.saturating_mul(1024))
}

/// The items with commas between them, or `(null)`.
pub fn or_null(items: impl IntoIterator<Item = impl Display>) -> Value<'static> {
    Some(items.into_iter().join(",")).filter(|list| !list.is_empty()).map_or(NULL, |list| Value::Text(list.into()))
}

pub struct Field<R> {
    /// Its names with blanks between them, after `%LETTER` if it has a letter.
    keys: &'static str,
    header: &'static str,
    /// For a column that gives none. A negative width aligns left.
    width: i16,
    pub get: fn(&R) -> Value<'_>,
}

pub const fn field<R>(keys: &'static str, header: &'static str, get: fn(&R) -> Value<'_>) -> Field<R> {
    Field { keys, header, width: -20, get }
}

/// A field whose name is its header.
pub const fn sized<R>(keys: &'static str, width: i16, get: fn(&R) -> Value<'_>) -> Field<R> {
    Field { keys, header: "", width, get }
}

pub const fn field_of_width<R>(
    keys: &'static str,
    header: &'static str,
    width: i16,
    get: fn(&R) -> Value<'_>,
) -> Field<R> {
    Field { keys, header, width, get }
}

/// How `sacctmgr` and `sshare` print.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub no_header: bool,
    /// Whether the delimiter ends each line too.
    pub parsable: Option<bool>,
}

impl<R> Field<R> {
    pub fn letter(&self) -> Option<char> {
        self.keys.strip_prefix('%')?.chars().next()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> + use<R> {
        self.keys.split(' ').filter(|key| !key.starts_with('%'))
    }

    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    fn header(&self) -> &'static str {
        if self.header.is_empty() { self.name() } else { self.header }
    }
}

/// The fields of one kind of row.
pub struct Fields<R: 'static> {
    pub all: &'static [Field<R>],
    /// Slurm's words for an unknown one.
    pub complaint: fn(&str) -> String,
}

impl<R> Fields<R> {
    /// For the help text.
    pub fn describe(&self) -> String {
        let entry =
            |field: &Field<R>| field.letter().map_or(field.name().into(), |c| format!("{}(%{c})", field.name()));
        super::manual::wrapped(self.all.iter().map(entry))
    }

    fn by_letter(&self, letter: char) -> Outcome<&'static Field<R>> {
        let field = self.all.iter().find(|field| field.letter() == Some(letter));
        field.ok_or_else(|| self.unknown(&letter.to_string()))
    }

    /// A shortened name means the first field that it fits.
    fn by_name(&self, name: &str) -> Outcome<&'static Field<R>> {
        let fits = |length: usize| {
            let is_it = move |known: &str| known[..length.min(known.len())].eq_ignore_ascii_case(name);
            self.all.iter().find(move |field| field.names().any(is_it))
        };
        fits(usize::MAX).or_else(|| fits(name.len().max(1))).ok_or_else(|| self.unknown(name))
    }

    fn unknown(&self, name: &str) -> Failure {
        let advice = match pairs::closest(name, self.all.iter().flat_map(Field::names)) {
            Some(near) if name.len() > 1 => format!("did you mean {near}?"),
            _ => "--help lists the fields".into(),
        };
        Failure::error((self.complaint)(name)).and_error(advice)
    }

    /// `%[.][WIDTH]LETTER` amid literal text. After a `#`, [`Table::fit`] may widen the column.
    pub fn by_letters(&self, format: &str) -> Outcome<Table<R>> {
        if format.eq_ignore_ascii_case("%all") {
            return self.by_letters(&self.all.iter().filter_map(Field::letter).map(|c| format!("%{c}")).join("|"));
        }
        let mut pieces = format.split('%');
        let mut table = Table::new(pieces.next().unwrap_or_default());
        for piece in pieces.filter(|piece| !piece.is_empty()) {
            let (right, width, rest) = split_layout(piece);
            let mut rest_chars = rest.trim_start_matches('#').chars();
            let field = self.by_letter(rest_chars.next().ok_or_else(|| self.unknown(piece))?)?;
            let suffix = rest_chars.as_str().into();
            table.columns.push(Column { field, width, right, fitted: rest.starts_with('#'), suffix });
        }
        Ok(table)
    }

    /// `NAME[:[.][WIDTH][SUFFIX]],...`
    pub fn by_names(&self, format: &str) -> Outcome<Table<R>> {
        let mut table = Table::new("");
        for entry in format.split(',').filter(|entry| !entry.trim().is_empty()) {
            let (name, layout) = entry.split_once(':').map_or((entry, None), |(name, layout)| (name, Some(layout)));
            let field = self.by_name(name.trim())?;
            let (right, width, suffix) = layout.map_or((false, field.width.unsigned_abs().into(), ""), split_layout);
            table.columns.push(Column { field, width, right, fitted: false, suffix: suffix.into() });
        }
        Ok(table)
    }

    /// `NAME[%[-]WIDTH],...` as `sacct` takes it. With a delimiter, nothing is padded.
    pub fn by_sized_names(&self, format: &str, delimiter: Option<(&str, bool)>) -> Outcome<Table<R>> {
        let mut table = Table { marks_cuts: true, ..Table::new("") };
        for entry in format.split([',', ' ']).filter(|entry| !entry.is_empty()) {
            let (name, width) = entry.split_once('%').map_or((entry, None), |(name, width)| (name, Some(width)));
            let field = self.by_name(name)?;
            let width = width.map_or(Ok(field.width), |width| width.parse().map_err(|_| self.unknown(entry)))?;
            let (right, suffix) = (width > 0, delimiter.map_or(" ", |(delimiter, _)| delimiter).into());
            let width = if delimiter.is_some() { 0 } else { usize::from(width.unsigned_abs()).min(MAX_WIDTH) };
            table.columns.push(Column { field, width, right, fitted: false, suffix });
        }
        if let (Some((_, false)), Some(last)) = (delimiter, table.columns.last_mut()) {
            last.suffix.clear();
        }
        Ok(table)
    }

    /// Prints a whole table, in a format that [`Fields::by_sized_names`] takes.
    pub fn print(&self, format: &str, style: Style, rows: &[R]) -> Outcome {
        let mut table = self.by_sized_names(format, style.parsable.map(|trailing| ("|", trailing)))?;
        Output::with(|out| {
            if !style.no_header {
                table.write_header(out)?;
            }
            if !style.no_header && style.parsable.is_none() {
                table.write_rule(out)?;
            }
            rows.iter().try_for_each(|row| table.write_row(out, row))
        })
    }

    /// Equal rows keep their order.
    pub fn sort(&self, rows: Vec<R>, order: &str) -> Outcome<Vec<R>> {
        let order = self.order(order)?;
        let keyed = rows.into_iter().map(|row| (order.key(&row), row));
        Ok(keyed.sorted_by(|(left, _), (right, _)| order.compare(left, right)).map(|(_, row)| row).collect())
    }

    /// Letters or names with commas between them, each descending after a `-`.
    pub fn order(&self, order: &str) -> Outcome<Order<R>> {
        let parse_key = |key: &str| {
            let name = key.trim_start_matches(['-', '+', '#']);
            let field = name.chars().exactly_one().map_or_else(|_| self.by_name(name), |letter| self.by_letter(letter));
            Ok::<_, Failure>((field?, key.starts_with('-')))
        };
        comma_list(order).map(parse_key).try_collect().map(Order)
    }
}

/// Fields, and whether each is descending.
pub struct Order<R: 'static>(Vec<(&'static Field<R>, bool)>);

pub type SortKey = Box<[Value<'static>]>;

impl<R> Order<R> {
    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> + '_ {
        self.0.iter().map(|(field, _)| *field)
    }

    pub fn key(&self, row: &R) -> SortKey {
        self.0.iter().map(|(field, _)| (field.get)(row).into_owned()).collect()
    }

    pub fn has_key(&self, row: &R, key: &SortKey) -> bool {
        self.0.iter().zip(key).all(|((field, _), value)| (field.get)(row) == *value)
    }

    pub fn compare(&self, left: &SortKey, right: &SortKey) -> Ordering {
        let mut orders =
            left.iter().zip(right).zip(&self.0).map(
                |((left, right), &(_, descending))| if descending { right.order(left) } else { left.order(right) },
            );
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// `[.][WIDTH]` and the rest.
fn split_layout(layout: &str) -> (bool, usize, &str) {
    let rest = layout.strip_prefix('.').unwrap_or(layout);
    let (width, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    (layout.starts_with('.'), digits(width).unwrap_or(0).min(MAX_WIDTH), rest)
}

struct Column<R: 'static> {
    field: &'static Field<R>,
    /// Zero neither pads nor cuts.
    width: usize,
    right: bool,
    fitted: bool,
    suffix: String,
}

pub struct Table<R: 'static> {
    prefix: String,
    columns: Vec<Column<R>>,
    /// A cell that was cut ends in `+`.
    marks_cuts: bool,
    /// One of `KMGT` for all sizes, rather than the largest that loses nothing.
    pub unit: Option<char>,
    line: String,
    cell: String,
}

impl<R> Table<R> {
    fn new(prefix: &str) -> Table<R> {
        let (line, cell) = (String::new(), String::new());
        Table { prefix: prefix.into(), columns: Vec::new(), marks_cuts: false, unit: None, line, cell }
    }

    pub fn fields(&self) -> impl Iterator<Item = &'static Field<R>> + '_ {
        self.columns.iter().map(|column| column.field)
    }

    /// Widens the `#` columns to their longest cell.
    pub fn fit(&mut self, rows: &[R]) {
        for column in self.columns.iter_mut().filter(|column| column.fitted) {
            column.width =
                rows.iter().map(|row| (column.field.get)(row).to_string().len()).fold(column.width, usize::max);
        }
    }

    pub fn write_header(&mut self, out: &mut Output) -> Outcome {
        out.write_bytes(self.lay_out(false, |column, cell| cell.push_str(column.field.header())))
    }

    /// Dashes under the header.
    pub fn write_rule(&mut self, out: &mut Output) -> Outcome {
        out.write_bytes(self.lay_out(false, |column, cell| cell.push_str(&"-".repeat(column.width))))
    }

    pub fn write_row(&mut self, out: &mut Output, row: &R) -> Outcome {
        out.write_bytes(self.line(row))
    }

    pub fn line(&mut self, row: &R) -> &[u8] {
        let unit = self.unit;
        self.lay_out(self.marks_cuts, |column, cell| _ = (column.field.get)(row).write(cell, unit))
    }

    fn lay_out(&mut self, mark: bool, fill: impl Fn(&Column<R>, &mut String)) -> &[u8] {
        let Table { line, cell, .. } = self;
        line.clone_from(&self.prefix);
        for column in &self.columns {
            cell.clear();
            fill(column, cell);
            let length = cell.chars().count();
            if (1..length).contains(&column.width) {
                let kept = column.width - usize::from(mark);
                cell.truncate(cell.char_indices().nth(kept).map_or(0, |(offset, _)| offset));
                cell.extend(mark.then_some('+'));
            }
            let padding = column.width.saturating_sub(length);
            let (before, after) = if column.right { (padding, 0) } else { (0, padding) };
            pad(line, before);
            line.push_str(cell);
            pad(line, after);
            line.push_str(&column.suffix);
        }
        line.push('\n');
        line.as_bytes()
    }
}

fn pad(line: &mut String, count: usize) {
    const BLANKS: &str = "                                ";
    (0..count).step_by(BLANKS.len()).for_each(|done| line.push_str(&BLANKS[..BLANKS.len().min(count - done)]));
}

impl Value<'_> {
    fn into_owned(self) -> Value<'static> {
        match self {
            Value::Text(text) => Value::Text(text.into_owned().into()),
            Value::Number(number) => Value::Number(number),
            Value::Time(time) => Value::Time(time),
            Value::ShortSpan(span) => Value::ShortSpan(span),
            Value::Span(span) => Value::Span(span),
            Value::Kilobytes(size) => Value::Kilobytes(size),
            Value::Unset(word) => Value::Unset(word),
        }
    }

    fn order(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Value::Text(left), Value::Text(right)) if left != right => natural_order(left, right),
            _ => self.cmp(other),
        }
    }

    fn write(&self, out: &mut impl Write, unit: Option<char>) -> std::fmt::Result {
        match *self {
            Value::Text(ref text) => out.write_str(&printable(text)),
            Value::Number(number) => write!(out, "{number}"),
            Value::Time(time) => write!(out, "{}", clock::show(time)),
            Value::ShortSpan(span) => write!(out, "{}", time::short_duration(span)),
            Value::Span(span) => write!(out, "{}", time::duration(span)),
            Value::Unset(word) => out.write_str(word),
            Value::Kilobytes(size) => match unit.and_then(|unit| Some((unit, 1u64 << (10 * "KMGT".find(unit)?)))) {
                _ if size == 0 => out.write_str("0"),
                Some((unit, each)) if size.is_multiple_of(each) => write!(out, "{}{unit}", size / each),
                Some((unit, each)) => write!(out, "{:.2}{unit}", size as f64 / each as f64),
                None if size.is_multiple_of(1024) => write!(out, "{}", resources::megabytes(size / 1024)),
                None => write!(out, "{size}K"),
            },
        }
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.write(f, None)
    }
}
