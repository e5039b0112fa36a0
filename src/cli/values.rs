//! Parsers for the values of flags.

use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser, ValueParser};

use crate::base::fs::expand_home;
use crate::base::{Error, Result};

fn with_hint(error: Error) -> String {
    [error.message]
        .into_iter()
        .chain(error.hint)
        .collect::<Vec<_>>()
        .join("; ")
}

/// Parses one of `words`, and lists them in the help.
pub fn keyword<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = Error> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse().map_err(with_hint))
}

/// Parses a flag's value as a manifest would.
pub fn parsed<T: std::str::FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(with_hint)
}

/// Expands `~` in every path. A shell leaves it as it is in quotes, and after `--flag=`.
pub fn expanding_home(command: clap::Command) -> clap::Command {
    let expand = |argument: clap::Arg| match argument.get_value_parser().type_id() {
        kind if kind == ValueParser::path_buf().type_id() => argument.value_parser(
            PathBufValueParser::new().try_map(|path| expand_home(&path).map_err(with_hint)),
        ),
        _ => argument,
    };
    command.mut_args(expand).mut_subcommands(expanding_home)
}
