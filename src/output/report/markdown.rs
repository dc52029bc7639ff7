//! `report.md`, to paste into an issue.

use super::outline::{Block, Span};

pub(super) fn render(blocks: &[Block]) -> String {
    blocks.iter().filter_map(block).collect::<Vec<_>>().join("\n\n") + "\n"
}

fn block(block: &Block) -> Option<String> {
    Some(match block {
        Block::Title(title) => format!("# {}", spans(title)),
        Block::Heading(heading) => format!("## {heading}"),
        Block::Paragraph(text) => spans(text),
        Block::Notice(text) => format!("> {}", spans(text)),
        Block::List(items) => {
            items.iter().map(|item| format!("- {}", spans(item))).collect::<Vec<_>>().join("\n")
        }
        Block::Code { language, text } => {
            let fence = backticks_around(text, 3);
            format!("{fence}{language}\n{text}\n{fence}")
        }
        Block::Picture(_) => return None,
    })
}

fn spans(spans: &[Span]) -> String {
    let span = |span: &Span| match span {
        Span::Text(text) => text.clone(),
        Span::Code(text) => {
            let ticks = backticks_around(text, 1);
            let pad = if ticks.len() > 1 || text.starts_with(' ') { " " } else { "" };
            format!("{ticks}{pad}{text}{pad}{ticks}")
        }
    };
    spans.iter().map(span).collect()
}

/// A run of backticks that is longer than any in `text`.
fn backticks_around(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).fold(0, usize::max);
    "`".repeat(least.max(longest + 1))
}
