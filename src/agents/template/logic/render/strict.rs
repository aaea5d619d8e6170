//! Refuses what the engine would answer with a guess: it takes an undefined item for a blank, and
//! puts any text after any number.

use minijinja::value::{Kwargs, StringInput, Value, ValueKind, from_args};
use minijinja::{Error, State};

use super::filters::is_list;
use super::{OWN_ERROR, defined, guard};

#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Equality,
    Order,
}

pub fn filter(state: &mut State, name: &str, all: &[Value]) -> Result<Value, Error> {
    let (arguments, options): (&[Value], Kwargs) = from_args(all)?;
    let [subject, rest @ ..] = arguments else { return state.apply_filter(name, all) };
    state.consume_fuel(subject.as_str().map_or(0, |text| text.len() as u64 / 64))?;
    let option = |name| options.peek::<Value>(name).ok();
    match (name, rest) {
        // These are how a template deals with an undefined value.
        ("default" | "d" | "ternary", _) => return state.apply_filter(name, all),
        // The engine's own would skip these checks, and drop the keyword arguments.
        ("map", [inner, ..]) => {
            let (inner, items) = (inner.to_string(), iterate(defined(state, subject)?)?);
            let apply = |item| {
                state.consume_fuel(1)?;
                filter(state, &inner, &[&[item], &all[2..]].concat())
            };
            return items.map(apply).collect();
        }
        _ => {}
    }
    // The engine takes an undefined argument for one that was left out.
    let given = arguments.iter().cloned().chain(options.args().filter_map(option));
    given.filter(Value::is_undefined).try_for_each(|value| check_defined(state, &value))?;
    let keys = |path: Option<&Value>| {
        let path = path.cloned().or_else(|| option("attribute"));
        let key = |item| match (attribute(item, path.as_ref()), option("default")) {
            (key, Some(default)) if key.is_undefined() => default,
            (key, _) => key,
        };
        iterate(subject).map(|items| Vec::from_iter(items.map(key)))
    };
    match name {
        // These only pass items on, so `map("default", 0)` or `select("defined")` may follow.
        "map" | "list" | "batch" | "slice" | "chain" | "zip" => drop(iterate(subject)?),
        "first" | "last" | "length" | "count" | "reverse" | "flatten" | "attr" | "mandatory" => {}
        "select" | "reject" => check_selection(state, keys(None)?, rest)?,
        "selectattr" | "rejectattr" => {
            check_selection(state, keys(rest.first())?, rest.get(1..).unwrap_or_default())?;
        }
        "join" => check_defined(state, &keys(rest.get(1))?.into())?,
        "sum" => check_defined(state, &keys(rest.first())?.into())?,
        "unique" => check_keys(state, &keys(None)?, Comparison::Equality)?,
        "min" | "max" | "groupby" => check_keys(state, &keys(rest.first())?, Comparison::Order)?,
        "sort" => match option("attribute") {
            None => check_keys(state, &keys(None)?, Comparison::Order)?,
            Some(paths) => paths.to_string().split(',').try_for_each(|path| {
                check_keys(state, &keys(Some(&path.trim().into()))?, Comparison::Order)
            })?,
        },
        "dictsort" => match option("by").as_ref().map_or(Some("key"), Value::as_str) {
            Some("key") => check_keys(state, &keys(None)?, Comparison::Order)?,
            Some("value") => {
                let values = keys(None)?.into_iter().map(|key| subject.get_item(&key));
                check_keys(state, &values.collect::<Result<Vec<_>, _>>()?, Comparison::Order)?;
            }
            _ => return Err(Error::new(OWN_ERROR, "dictsort sorts by key or by value")),
        },
        "union" | "intersect" | "difference" => {
            arguments.iter().try_for_each(|list| check_defined(state, list))?;
            for (item, theirs) in keys(None)?.iter().zip(rest.iter().cycle()) {
                check_membership(item, theirs)?;
            }
        }
        "int" | "float" if subject.kind() == ValueKind::String => {
            let text = subject.as_str().unwrap_or_default().trim();
            if text.parse().is_ok_and(|number: f64| !number.is_finite()) {
                return Err(Error::new(OWN_ERROR, "the value is not a finite number"));
            }
            return state.apply_filter(name, &[&[text.into()], &all[1..]].concat());
        }
        _ => arguments.iter().try_for_each(|value| check_defined(state, value))?,
    }
    let result = state.apply_filter(name, all)?;
    Ok(match name {
        "replace" | "trim" | "split" | "lines" | "reverse" | "last" => {
            guard::edited(subject, result)
        }
        // Jinja keeps the last line break.
        "indent" if subject.as_str().is_some_and(|text| text.ends_with('\n')) => {
            StringInput::new(state, &result)?.preserve_safety(format!("{result}\n"))
        }
        _ => result,
    })
}

pub fn test(state: &mut State, name: &str, arguments: &[Value]) -> Result<bool, Error> {
    check_operands(state, name, arguments)?;
    state.perform_test(name, arguments)
}

/// `name` is that of a test or an operator.
pub fn check_operands(state: &State, name: &str, operands: &[Value]) -> Result<(), Error> {
    let verdict = match (name, operands) {
        ("==" | "!=" | "eq" | "equalto" | "ne", [a, b]) => compare(a, b, Comparison::Equality),
        (
            "<" | "<=" | ">" | ">=" | "lt" | "le" | "gt" | "ge" | "lessthan" | "greaterthan",
            [a, b],
        ) => compare(a, b, Comparison::Order),
        ("in", [one, all]) | ("contains", [all, one]) => check_membership(one, all),
        ("odd" | "even" | "divisibleby", _) if !operands.iter().all(is_number) => Err(needs_int()),
        ("*", [a, b]) if is_numeric_text(a) || is_numeric_text(b) => Err(needs_int()),
        ("~" | "lower" | "upper", _) => Ok(()),
        // The rest ask what a value is, or are strict already.
        _ => return Ok(()),
    };
    operands.iter().try_for_each(|value| check_defined(state, value)).and(verdict)
}

/// Looks inside lists too. An `if` with no `else` passes, as it does in Jinja.
pub fn check_defined(state: &State, value: &Value) -> Result<(), Error> {
    if value.is_undefined() {
        StringInput::new(state, value)?;
    } else if is_list(value) {
        for item in value.try_iter()? {
            state.consume_fuel(1)?;
            check_defined(state, &item)?;
        }
    }
    Ok(())
}

/// The engine takes none, such as a failed `regex_search`, for an empty list.
fn iterate(list: &Value) -> Result<impl Iterator<Item = Value> + use<>, Error> {
    if list.is_none() {
        return Err(Error::new(OWN_ERROR, "none is not a list"));
    }
    list.try_iter()
}

/// Follows a path such as `meta.zone` or `tags.0`.
fn attribute(item: Value, path: Option<&Value>) -> Value {
    let Some(path) = path.filter(|path| !path.is_none()) else { return item };
    path.to_string().split('.').fold(item, |item, part| {
        let key = part.parse::<usize>().map_or_else(|_| part.into(), Value::from);
        item.get_item(&key).unwrap_or_default()
    })
}

/// `test` is the name of a test and its arguments, or nothing.
fn check_selection(state: &State, keys: Vec<Value>, test: &[Value]) -> Result<(), Error> {
    keys.into_iter().try_for_each(|key| match test {
        [] => check_defined(state, &key),
        [name, rest @ ..] => check_operands(state, &name.to_string(), &[&[key], rest].concat()),
    })
}

fn check_keys(state: &State, keys: &[Value], comparison: Comparison) -> Result<(), Error> {
    keys.iter().try_for_each(|key| check_defined(state, key))?;
    keys.windows(2).try_for_each(|pair| compare(&pair[0], &pair[1], comparison))
}

/// A list that has both kinds, such as `[1, "1"]`, was written to take either.
fn check_membership(one: &Value, all: &Value) -> Result<(), Error> {
    if all.kind() == ValueKind::String {
        return compare(one, all, Comparison::Order);
    }
    let mut verdict = Ok(());
    for item in iterate(all)? {
        verdict = compare(one, &item, Comparison::Equality);
        if verdict.is_ok() {
            break;
        }
    }
    verdict
}

/// Equality between text and a number is refused too, since it could never hold.
fn compare(a: &Value, b: &Value, comparison: Comparison) -> Result<(), Error> {
    let is_text = |value: &Value| value.kind() == ValueKind::String;
    if is_list(a) && is_list(b) {
        let difference = a.try_iter()?.zip(b.try_iter()?).find(|(a, b)| a != b);
        difference.map_or(Ok(()), |(a, b)| compare(&a, &b, comparison))
    } else if (is_text(a) && is_number(b)) || (is_number(a) && is_text(b)) {
        let why = "text is compared with a number or a boolean; \
            convert it with the filter int, float or bool";
        Err(Error::new(OWN_ERROR, why))
    } else if comparison == Comparison::Order
        && a.kind() != b.kind()
        && !(is_number(a) && is_number(b))
    {
        Err(Error::new(OWN_ERROR, format!("cannot compare {} with {}", a.kind(), b.kind())))
    } else {
        Ok(())
    }
}

fn is_number(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Number | ValueKind::Bool)
}

/// `"25" * 2` would be 2525. Repeating `"0"` is how people pad.
fn is_numeric_text(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.parse().is_ok_and(f64::is_normal))
}

fn needs_int() -> Error {
    Error::new(OWN_ERROR, "this takes numbers; convert text with the filter int or float")
}
