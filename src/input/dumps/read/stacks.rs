//! Keeps each distinct stack once, and of it only the user's own frames.

use rustc_hash::FxHashMap;

use super::format;
use crate::input::dumps::history::Frame;
use crate::words;

/// Characters of a path or of a function's name.
const NAME_CHARACTERS: usize = 1000;

#[derive(Default)]
pub(super) struct Stacks<'d> {
    numbers: FxHashMap<&'d [format::Frame<'d>], u32>,
    frames: Vec<Vec<Frame>>,
}

impl<'d> Stacks<'d> {
    pub fn number(&mut self, stack: &'d [format::Frame<'d>]) -> u32 {
        *self.numbers.entry(stack).or_insert_with(|| {
            self.frames.push(stack.iter().filter_map(users_frame).collect());
            self.frames.len() as u32 - 1
        })
    }

    pub fn into_frames(self) -> Vec<Vec<Frame>> {
        self.frames
    }
}

fn users_frame(frame: &format::Frame<'_>) -> Option<Frame> {
    let file = &*frame.filename;
    let is_torch = file.contains("-packages/torch/") || file.contains("/torch/distributed/");
    let is_standard_library = file.contains("/lib/python3") && !file.contains("-packages/");
    // With TORCH_NCCL_TRACE_CPP_STACK, C++ frames are mixed in.
    let is_python = file.ends_with(".py") || file.starts_with('<') && !file.starts_with("<frozen ");
    let line = u32::try_from(frame.line).ok()?;
    (is_python && !is_torch && !is_standard_library).then(|| Frame {
        file: words::shortened(file, NAME_CHARACTERS),
        line,
        function: words::shortened(&frame.name, NAME_CHARACTERS),
    })
}
