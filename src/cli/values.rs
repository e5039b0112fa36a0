//! Parsers for the values of flags.

use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser, ValueParser};

use crate::base::fs::expand_home;
use crate::base::{Error, Result};

/// clap shows a parser's error as one line, so the hint joins the message.
fn with_hint(error: Error) -> String {
    match error.hint {
        Some(hint) => format!("{}; {hint}", error.message),
        None => error.message,
    }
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
    let expand = |argument: clap::Arg| {
        if argument.get_value_parser().type_id() != ValueParser::path_buf().type_id() {
            return argument;
        }
        let parser =
            PathBufValueParser::new().try_map(|path| expand_home(&path).map_err(with_hint));
        argument.value_parser(parser)
    };
    command.mut_args(expand).mut_subcommands(expanding_home)
}
