//! Places the cells, so that time runs to the right and most arrows do too.

use p2pfuzz_schedule::plan::{OpId, PostId};
use p2pfuzz_schedule::{Direction, Plan, Rank, Schedule};
use p2pfuzz_sim::Matching;
use p2pfuzz_sim::check::Site;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cells::{self, Cell, Key, Style};
use super::marks::Marks;
use crate::output::report::escape;
use crate::words::shortened;

pub(super) const LANE_HEIGHT: i32 = 104;
const CELL_HEIGHT: i32 = 36;
/// From the top of a lane to the top of its cells.
const CELL_TOP: i32 = 36;
/// Room for the ranks' names.
const LEFT: i32 = 104;
const GAP: i32 = 20;
const PADDING: i32 = 8;
/// In a wider collective, only a message at fault gets an arrow.
const MEMBERS_WITH_ARROWS_MAX: u32 = 4;
/// What the arrows of a collective spread over. Its box is about as wide, at least.
const COLUMNS_WIDTH: i32 = 132;
const LINE_CHARS_MAX: usize = 44;

#[derive(Clone, Copy, Debug)]
pub(super) struct Rect {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
}

/// From a send, or from what waits.
pub(super) struct Arrow {
    pub from: Rect,
    pub to: Rect,
    pub at_fault: bool,
}

/// Everything in the lanes, whose top is at 0.
#[derive(Default)]
pub(super) struct Layout {
    pub lanes: Vec<Rank>,
    pub ranks_left_out: usize,
    pub cells: Vec<(Cell, Rect)>,
    pub batches: Vec<(String, Rect)>,
    pub messages: Vec<Arrow>,
    pub links: Vec<Arrow>,
    /// Each of the marks' places, with its rank.
    pub places: Vec<(Rank, Option<Rect>)>,
    pub width: i32,
    rects: FxHashMap<Key, Rect>,
}

/// The width of `text` in the picture's 12-pixel monospace font. Wide scripts take two columns.
pub(super) fn text_width(text: &str) -> i32 {
    let columns: i32 = text.chars().map(|c| if c < '\u{2E80}' { 1 } else { 2 }).sum();
    (columns * 29 + 3) / 4
}

/// A batch, or a cell that is in none.
type Unit = Vec<Cell>;

impl Layout {
    pub fn new(schedule: &Schedule, plan: &Plan, matching: &Matching, marks: &Marks) -> Self {
        let marked: Vec<_> = marks.sites(matching).into_iter().map(|s| Key::of(plan, s)).collect();
        let lanes = cells::lanes(plan, &marked);
        let units = lanes.iter().map(|&rank| units(cells::of_lane(schedule, plan, rank, &marked)));
        let units = units.collect();
        let mut layout =
            Self { ranks_left_out: plan.ranks.len() - lanes.len(), lanes, ..Self::default() };
        layout.place_all(units, |cell| match (cell.style, cell.key.op) {
            (Style::Op(Direction::Recv), Some(op)) => {
                Vec::from_iter(matching.partner(op).map(|send| Key::of(plan, Site::Op(send))))
            }
            (Style::Call(post), _) => other_members(plan, matching, post),
            _ => Vec::new(),
        });

        let rect = |site| layout.rects.get(&Key::of(plan, site)).copied();
        let sends = layout.cells.iter().flat_map(|(cell, _)| sends_of(plan, cell));
        let messages = sends.filter_map(|send| {
            let recv = matching.partner(send)?;
            let is_end = |site: Site| site == Site::Op(send) || site == Site::Op(recv);
            if marks.links.iter().any(|&(from, to)| is_end(from) && is_end(to)) {
                return None;
            }
            let at_fault = marks.messages.contains(&send) || marks.messages.contains(&recv);
            let post = &plan[plan[send].post];
            let is_wide = plan.world.size(post.group) > MEMBERS_WITH_ARROWS_MAX;
            if post.is_collective() && is_wide && !at_fault {
                return None;
            }
            let arrow = Arrow { from: rect(Site::Op(send))?, to: rect(Site::Op(recv))?, at_fault };
            Some(match post.is_collective() && !is_wide {
                true => in_own_column(arrow, plan, send, recv),
                false => arrow,
            })
        });
        let links = (marks.links.iter()).filter_map(|&(from, to)| {
            Some(Arrow { from: rect(from)?, to: rect(to)?, at_fault: true })
        });
        let places = marks.places.iter().map(|&(site, _)| (site.rank(plan), rect(site)));
        let (messages, links, places) = (messages.collect(), links.collect(), places.collect());
        Self { messages, links, places, ..layout }
    }

    /// Places each cell after those that it `awaits` where it can: a receive after its send, and a
    /// collective in line with its other members. In an exchange, something has to go first.
    fn place_all(&mut self, mut lanes: Vec<Vec<Unit>>, awaits: impl Fn(&Cell) -> Vec<Key>) {
        let mut pending: FxHashSet<_> = lanes.iter().flatten().flatten().map(|c| c.key).collect();
        let mut cursors = vec![LEFT; lanes.len()];
        lanes.iter_mut().for_each(|units| units.reverse());
        let awaited: FxHashMap<Key, Vec<Key>> = (lanes.iter().flatten())
            .map(|unit| (unit[0].key, unit.iter().flat_map(&awaits).collect()))
            .collect();
        loop {
            let heads =
                lanes.iter().enumerate().filter_map(|(lane, units)| Some((lane, units.last()?)));
            let must_wait =
                |unit: &Unit| awaited[&unit[0].key].iter().any(|key| pending.contains(key));
            let next = heads.clone().min_by_key(|&(lane, unit)| (must_wait(unit), cursors[lane]));
            let Some((lane, unit)) = next else { break };
            let awaited = &awaited[&unit[0].key];
            let only_receives = unit
                .iter()
                .all(|cell| !matches!(cell.style, Style::Op(Direction::Send) | Style::Call(_)));
            let placed = awaited.iter().filter_map(|key| self.rects.get(&key.whole_statement()));
            let mut x = cursors[lane];
            for rect in placed {
                x = x.max(rect.x + if only_receives { GAP } else { 0 });
            }
            for (other, head) in heads {
                if matches!(head[0].style, Style::Call(_)) && awaited.contains(&head[0].key) {
                    x = x.max(cursors[other]);
                }
            }
            let unit = lanes[lane].pop().unwrap_or_default();
            unit.iter().for_each(|cell| _ = pending.remove(&cell.key));
            cursors[lane] = self.place(unit, x, lane as i32 * LANE_HEIGHT + CELL_TOP) + GAP;
        }
        self.width = cursors.into_iter().fold(LEFT, i32::max);
    }

    /// Gives the unit's right edge.
    fn place(&mut self, unit: Unit, left: i32, y: i32) -> i32 {
        let Some(first) = unit.first() else { return left };
        let caption = first.batch.as_ref().map(|(_, caption)| fitted(caption));
        let statement =
            unit.iter().find(|cell| cell.style != Style::Gap).map(|c| c.key.whole_statement());
        let inset = if caption.is_some() { PADDING } else { 0 };
        let mut x = left + inset;
        for mut cell in unit {
            cell.lines.iter_mut().for_each(|line| *line = fitted(line));
            let width =
                cell.lines.iter().map(|line| text_width(line)).fold(0, i32::max) + 2 * PADDING;
            let rect = Rect { x, y, width, height: CELL_HEIGHT };
            if cell.style != Style::Gap {
                self.rects.insert(cell.key, rect);
            }
            self.cells.push((cell, rect));
            x += width + PADDING;
        }
        let mut all = Rect { x: left, y, width: x - PADDING + inset - left, height: CELL_HEIGHT };
        if let Some(caption) = caption {
            let width = all.width.max(text_width(&caption) + 2 * PADDING);
            all = Rect { y: y - 2 * PADDING, width, height: CELL_HEIGHT + 3 * PADDING, ..all };
            self.batches.push((caption, all));
        }
        self.rects.extend(statement.map(|key| (key, all)));
        all.x + all.width
    }
}

/// The messages that start in `cell`, less a collective's empty ones and those to its own rank.
fn sends_of(plan: &Plan, cell: &Cell) -> Vec<OpId> {
    let is_drawn = |&op: &OpId| {
        let op = &plan[op];
        op.direction == Direction::Send && op.elements > 0 && op.peer != op.rank
    };
    match cell.style {
        Style::Op(Direction::Send) => Vec::from_iter(cell.key.op),
        Style::Call(post) => plan[post].ops.iter().filter(is_drawn).collect(),
        _ => Vec::new(),
    }
}

/// The boxes of a collective are in line, so each of its arrows needs a column to be seen.
fn in_own_column(arrow: Arrow, plan: &Plan, send: OpId, recv: OpId) -> Arrow {
    let members = plan.world.size(plan[plan[send].post].group) as i32;
    let column = plan[recv].group_peer as i32 * members + plan[send].group_peer as i32;
    let offset = COLUMNS_WIDTH * column / (members * members - 1) + PADDING;
    let narrowed = |rect: Rect| Rect { x: rect.x + offset.min(rect.width), width: 0, ..rect };
    Arrow { from: narrowed(arrow.from), to: narrowed(arrow.to), ..arrow }
}

/// The other calls of the collective that `post` is a part of.
fn other_members(plan: &Plan, matching: &Matching, post: PostId) -> Vec<Key> {
    let collectives = matching.collectives(plan[post].group);
    let members = collectives.iter().find(|posts| posts.contains(&post));
    let others = members.into_iter().flatten().filter(|&&other| other != post);
    others.map(|&other| Key::of(plan, Site::Post(other))).collect()
}

fn fitted(text: &str) -> String {
    shortened(&escape::line(text), LINE_CHARS_MAX)
}

fn units(cells: Vec<Cell>) -> Vec<Unit> {
    let post = |cell: &Cell| cell.batch.as_ref().map(|&(post, _)| post);
    let mut units: Vec<Unit> = Vec::new();
    for cell in cells {
        match units.last_mut() {
            Some(unit) if post(&cell).is_some() && post(&unit[0]) == post(&cell) => unit.push(cell),
            _ => units.push(vec![cell]),
        }
    }
    units
}
