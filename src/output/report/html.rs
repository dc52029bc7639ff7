//! `report.html`: one page that needs nothing else, and runs nothing.

use super::escape::markup;
use super::outline::{Block, Span};

const STYLE: &str = include_str!("report.css");

pub(super) fn render(blocks: &[Block]) -> String {
    let title: String = match blocks.first() {
        Some(Block::Title(title)) => title.iter().map(|span| markup(span.text())).collect(),
        _ => String::new(),
    };
    let body: String = blocks.iter().map(|each| block(each) + "\n").collect();
    format!(
        "<!DOCTYPE html>
<html lang=\"en\">
<head>
<meta charset=\"utf-8\"/>
<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>
<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\"/>
<title>{title}</title>
<style>
{STYLE}</style>
</head>
<body>
{body}</body>
</html>
"
    )
}

fn block(block: &Block) -> String {
    match block {
        Block::Title(title) => format!("<h1>{}</h1>", spans(title)),
        Block::Heading(heading) => format!("<h2>{heading}</h2>"),
        Block::Paragraph(text) => format!("<p>{}</p>", spans(text)),
        Block::Notice(text) => format!("<p class=\"notice\">{}</p>", spans(text)),
        Block::List(items) => {
            let items: String =
                items.iter().map(|item| format!("<li>{}</li>\n", spans(item))).collect();
            format!("<ul>\n{items}</ul>")
        }
        Block::Code { text, .. } => format!("<pre>{}</pre>", markup(text)),
        Block::Picture(svg) => format!("<figure>\n{svg}</figure>"),
    }
}

fn spans(spans: &[Span]) -> String {
    let span = |span: &Span| match span {
        Span::Text(text) => markup(text).into(),
        Span::Code(text) => format!("<code>{}</code>", markup(text)),
    };
    spans.iter().map(span).collect()
}
