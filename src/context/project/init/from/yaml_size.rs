//! Measures a YAML document before it is loaded, since loading copies whatever an alias names.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser};

use crate::base::limits::WRITTEN_BYTES;

/// The loader calls itself for each level. An environment file has four.
const MAX_DEPTH: usize = 16;

/// Whether the document is shallow, and is within [`WRITTEN_BYTES`] both as it is and with its
/// aliases written out. A syntax error is left for the loader to report.
pub fn is_within_limits(text: &str) -> bool {
    let mut parser = Parser::new_from_str(text);
    let mut size = 0;
    let mut anchor_sizes = HashMap::new();
    // The anchor of each list or table that is open, and the size at its start.
    let mut open = Vec::new();

    while text.len().max(size) <= WRITTEN_BYTES && open.len() <= MAX_DEPTH {
        match parser.next_token().map(|(event, _)| event) {
            Err(_) | Ok(Event::StreamEnd) => return true,
            Ok(Event::Scalar(value, _, anchor, _)) => {
                anchor_sizes.insert(anchor, value.len() + 1);
                size += value.len() + 1;
            }
            Ok(Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _)) => {
                open.push((anchor, size));
                size += 1;
            }
            Ok(Event::SequenceEnd | Event::MappingEnd) => {
                if let Some((anchor, start)) = open.pop() {
                    anchor_sizes.insert(anchor, size - start);
                    // The loader keeps a copy of what has an anchor. Their numbers start from 1.
                    if anchor > 0 {
                        size += size - start;
                    }
                }
            }
            Ok(Event::Alias(anchor)) => size += anchor_sizes.get(&anchor).unwrap_or(&1),
            Ok(_) => {}
        }
    }
    false
}
