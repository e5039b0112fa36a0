//! The macro for enums that manifests, locks and JSON spell as fixed words.

/// Defines an enum with a word for each variant, and implements `Display`, `FromStr` and serde's
/// traits with those words. Parsing ignores case, and suggests a word if it fails.
macro_rules! keywords {
    (
        $(#[$doc:meta])*
        $name:ident {
            $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)?
        }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word),+
                })
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::base::Error;

            fn from_str(word: &str) -> $crate::base::Result<Self> {
                match word.to_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::base::Error::usage(format!("unknown value `{word}`"))
                        .hint($crate::base::spelling::suggest(word, &[$($word),+]))),
                }
            }
        }

        $crate::base::serde_as_text!($name);
    };
}
pub(crate) use keywords;
