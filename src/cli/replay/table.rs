//! Findings by release, as a table that is also Markdown.

use super::{Cell, Row, install};
use crate::fuzz::finding::Status;
use crate::fuzz::replay::Replay;
use crate::output::report::escape;

/// Gives each cell the release that its install had in any row, and puts the oldest first.
pub(super) fn sort_by_release(rows: &mut [Row]) {
    let cells = rows.iter().flat_map(|row| &row.cells);
    let releases: Vec<_> = cells
        .filter_map(|cell| Some((install(&cell.backend)?.to_owned(), cell.release.clone()?)))
        .collect();
    for Row { cells, .. } in rows {
        for cell in cells.iter_mut().filter(|cell| cell.release.is_none()) {
            let same = releases.iter().find(|(path, _)| Some(&**path) == install(&cell.backend));
            cell.release = same.map(|(_, release)| release.clone());
        }
        if cells.iter().all(|cell| cell.release.is_some()) {
            cells.sort_by_key(|cell| cell.release.as_deref().map(numbers));
        }
    }
}

fn numbers(release: &str) -> Vec<u64> {
    release.split(|c: char| !c.is_ascii_digit()).map_while(|part| part.parse().ok()).collect()
}

/// The name of each column of `row`: its release, or its install where that doesn't tell it apart.
fn columns(row: &Row) -> Vec<String> {
    let is_unique =
        |cell: &Cell| row.cells.iter().filter(|it| it.release == cell.release).count() == 1;
    let name = |cell: &Cell| match &cell.release {
        Some(release) if is_unique(cell) => escape::line(release),
        _ => install(&cell.backend).map_or("Result".into(), escape::path),
    };
    row.cells.iter().map(name).collect()
}

/// The first and the last of the releases on which it fails.
pub(super) fn first_and_last(row: &Row) -> Option<(String, String)> {
    let fails = |cell: &Cell| cell.retest.replay.fails() == Some(true);
    let (first, last) = (row.cells.iter().position(fails)?, row.cells.iter().rposition(fails)?);
    let columns = columns(row);
    Some((columns[first].clone(), columns[last].clone()))
}

/// A table for each set of releases.
pub(super) fn render(rows: &[Row]) -> String {
    let mut tables: Vec<Vec<Vec<String>>> = Vec::new();
    for row in rows {
        let [before, after] = [&["Finding", "Status", "On"][..], &["First", "Last"]]
            .map(|names| names.iter().map(|&name| name.to_owned()));
        let header: Vec<_> = before.chain(columns(row)).chain(after).collect();
        match tables.iter_mut().find(|table| table[0] == header) {
            Some(table) => table.push(line(row)),
            None => tables.push(vec![header, line(row)]),
        }
    }
    tables.iter().map(|table| aligned(table) + "\n").collect()
}

fn line(row: &Row) -> Vec<String> {
    let status = if row.known.status == Status::Fixed { "fixed" } else { "open" };
    let Cell { backend, .. } = &row.cells[0];
    let on = [
        row.cells[0].is_emulated.then(|| "emulated".into()),
        backend.backend.map(|name| name.name()),
        backend.device.filter(|_| !backend.is_emulated()).map(|it| format!("on {}", it.name())),
        backend.transport.map(|transport| format!("over {}", transport.name())),
    ];
    let on = Vec::from_iter(on.into_iter().flatten()).join(" ");
    let result = |cell: &Cell| match &cell.retest.replay {
        Replay::Reproduced { .. } => "FAILS".into(),
        Replay::NotReproduced { runs } => format!("passes {runs}"),
        Replay::FailedOtherwise { symptom } => format!("other: {symptom}"),
        Replay::Inconclusive { .. } => "unclear".into(),
        Replay::Skipped { .. } => "not run".into(),
    };
    let (first, last) = first_and_last(row).unwrap_or(("-".into(), "-".into()));
    let start = [escape::path(&row.known.path), status.into(), on];
    start.into_iter().chain(row.cells.iter().map(result)).chain([first, last]).collect()
}

fn aligned(table: &[Vec<String>]) -> String {
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..table[0].len()).filter_map(width).collect();
    let print = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!(" {cell:width$} |"));
        format!("|{}\n", String::from_iter(cells))
    };
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    [&table[0], &rule].into_iter().chain(&table[1..]).map(print).collect()
}
