//! Draws a diagnostic. Only the marked lines reach the renderer, cut to a width that reads well,
//! so a huge file or line costs no more than a small one.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};
use anstream::adapter::strip_str;
use p2pfuzz_schedule::{Invalid, Lines, Span, is_printable, printable};

use super::description::Mark;
use super::places::Places;

/// A longer line is shown as an excerpt around each mark.
const LINE_BYTES: usize = 140;
/// How much an excerpt has on either side of its mark.
const MARGIN_BYTES: usize = 24;
/// The renderer would cut anything wider again.
const RENDERED_COLUMNS: usize = 4 * LINE_BYTES;

/// A diagnostic on its way to the terminal. Every text that goes in is made harmless.
pub(in crate::check) struct Drawing(Group<'static>);

struct Label {
    span: Span,
    text: String,
    kind: AnnotationKind,
}

impl Drawing {
    pub fn new(level: Level<'static>, title: &str) -> Self {
        Self(Group::with_title(level.primary_title(printable(title).into_owned())))
    }

    /// Points at the first of `marks`, and shows them all.
    pub(super) fn marks(self, places: &Places<'_>, marks: &[Mark]) -> Self {
        let Some(first) = marks.first() else { return self };
        let (text, lines) = (&places.document.text, places.lines());
        let mut header = location(&places.document.name, text, lines, places.span(first.site));
        let cell = places.cell(first.site).map(|cell| cell.position());
        if let Some(known_as) = cell.or_else(|| places.origin_text(first.site)) {
            header = format!("{header} ({known_as})");
        }
        let labels = marks.iter().map(|mark| label(places, mark)).collect();
        let drawing = self.source(&header, text, lines, labels);
        let program = places.program_lines(marks);
        if program.is_empty() { drawing } else { drawing.footer("program", &program) }
    }

    fn source(self, header: &str, text: &str, lines: &Lines, mut labels: Vec<Label>) -> Self {
        labels.sort_by_key(|label| label.span);
        labels.dedup_by(|later, earlier| {
            let is_same = later.span == earlier.span;
            if is_same && !earlier.text.contains(&later.text) {
                earlier.text = format!("{}, and {}", earlier.text, later.text);
            }
            is_same
        });
        let line_of = |label: &Label| lines.line_of(label.span.start);
        let is_short = |label: &Label| lines.span_of(line_of(label)).range().len() <= LINE_BYTES;
        let together =
            |a: &Label, b: &Label| line_of(b) - line_of(a) <= 1 && is_short(a) && is_short(b);
        let snippets = labels.chunk_by(together).map(|labels| snippet(text, lines, labels));
        Self(self.0.element(Origin::path(printable(header).into_owned())).elements(snippets))
    }

    /// Adds a line such as `= note: ...`, which continues over all of `lines`.
    pub fn footer(self, name: &'static str, lines: &[impl AsRef<str>]) -> Self {
        let lines: Vec<_> = lines.iter().map(|line| printable(line.as_ref())).collect();
        Self(self.0.element(Level::NOTE.with_name(name).message(lines.join("\n"))))
    }

    pub fn finish(self) -> String {
        let drawn = Renderer::styled().term_width(RENDERED_COLUMNS).render(&[self.0]);
        // The renderer takes each snippet for another file, and gives it a header with no name.
        let is_header = |line: &str| strip_str(line).to_string().trim() == ":::";
        drawn.lines().filter(|line| !is_header(line)).collect::<Vec<_>>().join("\n")
    }
}

/// A mark's label also says what its line won't show.
fn label(places: &Places<'_>, mark: &Mark) -> Label {
    let line = &places.document.text[places.lines().span_of(places.line(mark.site)).range()];
    let origin = places.origin_text(mark.site);
    let unseen = origin.filter(|origin| line.len() > LINE_BYTES || !line.contains(origin));
    let text = match places.cell(mark.site).map(|cell| cell.position()).or(unseen) {
        Some(known_as) => format!("({known_as}) {}", mark.label),
        None => mark.label.clone(),
    };
    let kind = if mark.at_fault { AnnotationKind::Primary } else { AnnotationKind::Context };
    Label { span: places.span(mark.site), text, kind }
}

/// "file:7:3"
fn location(name: &str, text: &str, lines: &Lines, span: Span) -> String {
    let line = lines.line_of(span.start);
    let before = &text[lines.span_of(line).start as usize..span.start as usize];
    format!("{name}:{line}:{}", before.chars().count() + 1)
}

/// Shows `labels`, which are on neighbouring short lines, or else are one.
fn snippet(text: &str, lines: &Lines, labels: &[Label]) -> Element<'static> {
    let line_of = |label: &Label| lines.span_of(lines.line_of(label.span.start)).range();
    // Of a batch over several lines, only the first is marked.
    let marked = |label: &Label| {
        let (start, end) =
            (label.span.start as usize, line_of(label).end.min(label.span.end as usize));
        start
            ..start
                + text[start..text.floor_char_boundary(end.min(start + LINE_BYTES))]
                    .trim_end()
                    .len()
    };
    let whole = line_of(&labels[0]).start..line_of(&labels[labels.len() - 1]).end;
    let is_long = line_of(&labels[0]).len() > LINE_BYTES;
    let shown = if is_long { around(text, marked(&labels[0]), &whole) } else { whole.clone() };

    let [before, after] = [shown.start > whole.start, shown.end < whole.end]
        .map(|is_cut| if is_cut { "..." } else { "" });
    let source = format!("{before}{}{after}", same_length_but_harmless(&text[shown.clone()]));
    let annotations = labels.iter().map(|label| {
        let Range { start, end } = marked(label);
        let [start, end] = [start, end].map(|byte| byte - shown.start + before.len());
        label
            .kind
            .span(start..end)
            .label((!label.text.is_empty()).then(|| printable(&label.text).into_owned()))
    });
    let first_line = lines.line_of(labels[0].span.start);
    Snippet::source(source).line_start(first_line).annotations(annotations).into()
}

fn around(text: &str, marked: Range<usize>, line: &Range<usize>) -> Range<usize> {
    let start = marked.start.saturating_sub(MARGIN_BYTES).max(line.start);
    text.ceil_char_boundary(start)
        ..text.floor_char_boundary(line.end.min(marked.end + MARGIN_BYTES))
}

/// Spans must stay put, so whatever could drive a terminal gives way to as many bytes.
fn same_length_but_harmless(source: &str) -> String {
    let harmless = |c: char| match c.len_utf8() {
        _ if c == '\r' => ' ',
        2 if !is_printable(c) => '¿',
        3 if !is_printable(c) => char::REPLACEMENT_CHARACTER,
        // The renderer has pictures for the rest.
        _ => c,
    };
    source.chars().map(harmless).collect()
}

/// Says why `text`, the content of the file `name`, is not a schedule, with ANSI colours.
pub fn render_invalid(name: &str, text: &str, invalid: &Invalid) -> String {
    let drawing = match invalid.span().filter(|span| text.get(span.range()).is_some()) {
        Some(span) => {
            let lines = Lines::new(text);
            let label = Label { span, text: String::new(), kind: AnnotationKind::Primary };
            let title = format!("line {}: {}", lines.line_of(span.start), invalid.message());
            let header = location(name, text, &lines, span);
            Drawing::new(Level::ERROR, &title).source(&header, text, &lines, vec![label])
        }
        None => Drawing::new(Level::ERROR, &format!("{name}: {}", invalid.message())),
    };
    invalid
        .advice()
        .into_iter()
        .fold(drawing, |drawing, help| drawing.footer("help", &[help]))
        .finish()
}
