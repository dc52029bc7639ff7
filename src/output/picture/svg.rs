//! Writes a laid-out picture as SVG.

use std::cmp::Ordering;

use p2pfuzz_schedule::Direction;

use super::cells::{Cell, Style};
use super::layout::{Arrow, LANE_HEIGHT, Layout, Rect, text_width};
use super::marks::Marks;
use crate::output::report::escape::{self, markup};
use crate::output::report::values::Values;
use crate::words::{count, shortened};

const STYLE: &str = include_str!("picture.css");
const MARGIN: i32 = 16;
const LINE_HEIGHT: i32 = 18;
const WIDTH_MIN: i32 = 560;
const CAPTION_CHARS_MAX: usize = 400;
const WRAP_CHARS: usize = 88;

pub(super) fn draw(layout: &Layout, marks: &Marks) -> String {
    let mut page = Page { body: String::new(), y: MARGIN + 12, width: layout.width.max(WIDTH_MIN) };
    let title = escape::line(&marks.title);
    page.width = page.width.max(text_width(&title) * 4 / 3 + 2 * MARGIN);
    page.line(MARGIN, "title", &title);
    for line in wrapped(&shortened(&escape::line(&marks.caption), CAPTION_CHARS_MAX)) {
        page.line(MARGIN, "dim", &line);
    }
    let lanes_top = page.y - 4;
    page.y = lanes_top + layout.lanes.len() as i32 * LANE_HEIGHT + LINE_HEIGHT + 4;
    page.legend(layout, marks);
    marks.values.iter().for_each(|values| page.values(values));

    let (width, height) = (page.width, page.y);
    let head = |id: &str, class: &str| {
        let size =
            r#"markerUnits="userSpaceOnUse" markerWidth="11" markerHeight="10" refX="9" refY="5""#;
        format!(
            r#"<marker id="{id}" {size} orient="auto"><path class="{class}" d="M0 0L11 5L0 10z"/></marker>"#
        )
    };
    [
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" class="p2p" role="img" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#),
        format!("<title>{}</title>\n<desc>{}</desc>", markup(&title), markup(&escape::line(&marks.caption))),
        format!("<style>\n{STYLE}</style>"),
        format!("<defs>{}{}</defs>", head("head", "head"), head("bad-head", "badge")),
        format!(r#"<rect class="paper" width="{width}" height="{height}"/>"#),
        format!("<g transform=\"translate(0 {lanes_top})\">\n{}</g>", lanes(layout, width)),
        page.body + "</svg>\n",
    ]
    .join("\n")
}

/// The text above and below the lanes.
struct Page {
    body: String,
    /// The baseline of the next line.
    y: i32,
    width: i32,
}

impl Page {
    fn put(&mut self, x: i32, class: &str, words: &str) {
        self.body += &text(x, self.y, class, words);
        self.width = self.width.max(x + text_width(words) + MARGIN);
    }

    fn line(&mut self, x: i32, class: &str, words: &str) {
        self.put(x, class, words);
        self.y += LINE_HEIGHT + if class == "title" { 4 } else { 0 };
    }

    fn legend(&mut self, layout: &Layout, marks: &Marks) {
        if layout.ranks_left_out > 0 {
            self.line(
                MARGIN,
                "dim",
                &format!("Not shown: {}.", count(layout.ranks_left_out, "more rank")),
            );
        }
        for (index, ((rank, _), (_, words))) in layout.places.iter().zip(&marks.places).enumerate()
        {
            self.body += &badge(MARGIN + 8, self.y - 4, index + 1);
            self.line(MARGIN + 24, "", &format!("rank {rank} {words}"));
            self.y += 2;
        }
        let meaning = if marks.are_unfinished { "unfinished message" } else { "message at fault" };
        let at_fault = layout.messages.iter().any(|arrow| arrow.at_fault).then_some(meaning);
        for (class, meaning) in [("bad", at_fault), ("bad link", marks.links_mean)] {
            if let Some(meaning) = meaning {
                self.body += &path(class, &format!("M{MARGIN} {}h40", self.y - 4));
                self.line(MARGIN + 52, "dim", meaning);
            }
        }
    }

    fn values(&mut self, values: &Values) {
        self.y += LINE_HEIGHT / 2;
        self.line(MARGIN, "rank", &shortened(&escape::line(&values.heading), WRAP_CHARS));
        let table = values.table();
        let widest =
            |column: usize| table.iter().map(|row| text_width(&row[column])).fold(0, i32::max);
        let expected_x = MARGIN + widest(0) + 2 * MARGIN;
        let actual_x = expected_x + widest(1) + 2 * MARGIN;
        let classes = values.rows.iter().map(|row| ("", if row.is_wrong { "wrong" } else { "" }));
        for ([element, expected, actual], (class, of_actual)) in
            table.iter().zip([("dim", "dim")].into_iter().chain(classes))
        {
            self.put(MARGIN, class, element);
            self.put(expected_x, class, expected);
            self.line(actual_x, of_actual, actual);
        }
    }
}

fn lanes(layout: &Layout, width: i32) -> String {
    let mut svg = String::new();
    for (rank, y) in layout.lanes.iter().zip((0..).step_by(LANE_HEIGHT as usize)) {
        svg += &rect(
            "lane",
            Rect { x: MARGIN / 2, y: y + 4, width: width - MARGIN, height: LANE_HEIGHT - 8 },
        );
        svg += &text(MARGIN, y + 58, "rank", &format!("rank {rank}"));
    }
    for (caption, at) in &layout.batches {
        svg += &rect("batch", *at);
        svg += &text(at.x + 8, at.y + 12, "dim", caption);
    }
    let messages =
        |at_fault| layout.messages.iter().filter(move |arrow| arrow.at_fault == at_fault);
    svg.extend(messages(false).map(|arrow| path("message", &curve(arrow, 0))));
    svg.extend(layout.cells.iter().map(|(cell, at)| draw_cell(cell, *at)));
    svg.extend(messages(true).map(|arrow| path("message bad", &curve(arrow, 0))));
    svg.extend(layout.links.iter().map(|arrow| path("bad link", &curve(arrow, -14))));
    let places =
        || layout.places.iter().zip(1..).filter_map(|((_, at), number)| Some(((*at)?, number)));
    svg.extend(places().map(|(at, _)| rect("bad", at)));
    let mut taken = Vec::new();
    for (at, number) in places() {
        let mut corner = (at.x + at.width, at.y - 3);
        while taken.contains(&corner) {
            corner.0 -= 20;
        }
        taken.push(corner);
        svg += &badge(corner.0, corner.1, number);
    }
    svg
}

fn draw_cell(cell: &Cell, at: Rect) -> String {
    let class = match cell.style {
        Style::Op(Direction::Send) => "send",
        Style::Op(Direction::Recv) => "recv",
        Style::Call(_) => "call",
        Style::Other => "other",
        Style::Gap => "gap",
    };
    let first_baseline = at.y + if cell.lines.len() == 1 { 22 } else { 15 };
    let lines = (cell.lines.iter().zip([(0, ""), (14, "dim")]))
        .map(|(line, (down, class))| text(at.x + 8, first_baseline + down, class, line));
    let details = escape::line(&cell.details);
    let tooltip = markup(&details);
    format!("<g><title>{tooltip}</title>\n{}{}</g>\n", rect(class, at), lines.collect::<String>())
}

/// From edge to edge, `shift` to the right of their middles. Within a lane it goes underneath,
/// or over the top in the first lane.
fn curve(Arrow { from, to, .. }: &Arrow, shift: i32) -> String {
    let middle = |at: &Rect| at.x + at.width / 2;
    // Ends lean towards each other, so that an exchange's two arrows don't run together.
    let lean = ((middle(to) - middle(from)) / 4).clamp(-12, 12);
    let (x0, x1) = (middle(from) + lean + shift, middle(to) - lean + shift);
    let (from_bottom, to_bottom) = (from.y + from.height, to.y + to.height);
    let (y0, bend0, y1, bend1) = match (from.y / LANE_HEIGHT).cmp(&(to.y / LANE_HEIGHT)) {
        Ordering::Less => (from_bottom, 24, to.y, -32),
        Ordering::Greater => (from.y, -24, to_bottom, 32),
        Ordering::Equal if from.y < LANE_HEIGHT => (from.y, -30, to.y, -30),
        Ordering::Equal => (from_bottom, 30, to_bottom, 30),
    };
    format!("M{x0} {y0}C{x0} {} {x1} {} {x1} {y1}", y0 + bend0, y1 + bend1)
}

fn path(class: &str, data: &str) -> String {
    let head = if class.contains("bad") { "bad-head" } else { "head" };
    format!("<path class=\"{class}\" d=\"{data}\" marker-end=\"url(#{head})\"/>\n")
}

fn rect(class: &str, Rect { x, y, width, height }: Rect) -> String {
    format!(
        "<rect class=\"{class}\" x=\"{x}\" y=\"{y}\" width=\"{width}\" height=\"{height}\" rx=\"5\"/>\n"
    )
}

fn text(x: i32, y: i32, class: &str, words: &str) -> String {
    let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
    format!("<text{class} x=\"{x}\" y=\"{y}\">{}</text>\n", markup(words))
}

fn badge(x: i32, y: i32, number: usize) -> String {
    let number = number.to_string();
    let digits = text(x - text_width(&number) * 11 / 24, y + 4, "number", &number);
    format!("<circle class=\"badge\" cx=\"{x}\" cy=\"{y}\" r=\"9\"/>{digits}")
}

/// Lines that give `text` again when joined.
fn wrapped(text: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_inclusive(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() <= WRAP_CHARS => line.push_str(word),
            _ => lines.push(word.into()),
        }
    }
    lines
}
