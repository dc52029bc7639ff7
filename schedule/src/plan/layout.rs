//! Which memory a strided view covers.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::{Invalid, PerDimension, View, limits};

/// Most views have two dimensions and one piece, and a campaign lowers millions of them.
type Dimensions = SmallVec<[Dimension; 2]>;
type Pieces = SmallVec<[Range<u64>; 1]>;

/// The elements of a view that isn't contiguous.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The size of each dimension, leaving out those of size 1.
    pub shape: PerDimension,
    /// The step of each, in elements.
    pub strides: PerDimension,
    /// Whether it has no gaps and no overlaps, as a transposed tensor hasn't.
    pub dense: bool,
    /// The bytes of the slot that it covers: ascending, with gaps between them.
    pub pieces: Pieces,
}

/// The part of a buffer that a reference covers.
pub(super) struct Coverage {
    pub elements: u64,
    /// From the first byte to the last.
    pub bytes: Range<u64>,
    pub layout: Option<Box<Layout>>,
}

impl Coverage {
    pub fn contiguous(elements: Range<u64>, element_size: u64) -> Self {
        let bytes = elements.start * element_size..elements.end * element_size;
        Self { elements: elements.end - elements.start, bytes, layout: None }
    }

    /// `pieces_left` is the schedule's allowance of [`limits::VIEW_PIECES`].
    pub fn of_view(
        view: &View,
        buffer_len: u64,
        element_size: u64,
        pieces_left: &mut u64,
    ) -> Result<Self, Invalid> {
        check_dimensions(view)?;
        if view.shape.contains(&0) {
            let start = view.offset.min(buffer_len);
            return Ok(Self::contiguous(start..start, element_size));
        }
        let dimensions: Dimensions = (view.shape.iter().zip(&view.strides))
            .map(|(&size, &stride)| Dimension { size, stride })
            .filter(|dimension| dimension.size > 1)
            .collect();
        let last = dimensions.iter().try_fold(view.offset, |last, dimension| {
            last.checked_add((dimension.size - 1).checked_mul(dimension.stride)?)
        });
        let Some(last) = last.filter(|&last| last < buffer_len) else {
            let message = format!("the view reaches past the buffer's {buffer_len} elements");
            return Err(Invalid::new(message));
        };
        let elements = (dimensions.iter())
            .try_fold(element_size, |bytes, dimension| bytes.checked_mul(dimension.size))
            .filter(|&bytes| bytes <= limits::BUFFER_BYTES)
            .ok_or_else(|| Invalid::new("the view has more elements than any buffer may have"))?
            / element_size;

        let hull = Self::contiguous(view.offset..last + 1, element_size);
        if is_row_major(&dimensions) {
            return Ok(hull);
        }
        let pieces = pieces(view.offset, dimensions.clone(), element_size, pieces_left)?;
        let layout = Layout {
            shape: dimensions.iter().map(|dimension| dimension.size).collect(),
            strides: dimensions.iter().map(|dimension| dimension.stride).collect(),
            dense: pieces.len() == 1 && hull.elements == elements,
            pieces,
        };
        Ok(Self { elements, layout: Some(Box::new(layout)), ..hull })
    }

    pub fn pieces(&self) -> &[Range<u64>] {
        self.layout.as_ref().map_or(std::slice::from_ref(&self.bytes), |layout| &layout.pieces)
    }
}

#[derive(Clone, Copy)]
struct Dimension {
    size: u64,
    stride: u64,
}

fn check_dimensions(view: &View) -> Result<(), Invalid> {
    let (sizes, strides) = (view.shape.len(), view.strides.len());
    if sizes != strides {
        return Err(Invalid::new(format!("the view has {sizes} sizes but {strides} strides")));
    }
    View::check_dimension_count(sizes)
}

fn is_row_major(dimensions: &[Dimension]) -> bool {
    let fits = |inner: u64, outer: &Dimension| (outer.stride == inner).then(|| inner * outer.size);
    dimensions.iter().rev().try_fold(1, fits).is_some()
}

fn pieces(
    offset: u64,
    mut dimensions: Dimensions,
    element_size: u64,
    pieces_left: &mut u64,
) -> Result<Pieces, Invalid> {
    dimensions.sort_by_key(|dimension| dimension.stride);
    let mut piece_len = 1;
    let mut starts: SmallVec<[u64; 1]> = smallvec![offset];
    for Dimension { size, stride } in dimensions {
        if stride <= piece_len {
            piece_len += stride * (size - 1);
            continue;
        }
        if size * starts.len() as u64 > *pieces_left {
            let most = limits::VIEW_PIECES;
            return Err(Invalid::new("this view is too costly to compare").help(format!(
                "a schedule's views may cover {most} separate stretches of memory in all"
            )));
        }
        starts =
            (0..size).flat_map(|i| starts.iter().map(move |start| start + i * stride)).collect();
    }
    if starts.len() > 1 {
        *pieces_left -= starts.len() as u64;
    }
    starts.sort_unstable();
    let mut pieces = Pieces::new();
    for start in starts {
        let piece = start * element_size..(start + piece_len) * element_size;
        match pieces.last_mut() {
            Some(previous) if piece.start <= previous.end => previous.end = piece.end,
            _ => pieces.push(piece),
        }
    }
    Ok(pieces)
}
