//! The variables that tell a work item where it is.

use std::array;

/// The work items of a launch, in three dimensions.
#[derive(Clone, Copy)]
pub struct Range {
    pub groups: [u32; 3],
    pub group_size: [u32; 3],
    pub offset: [u32; 3],
}

/// A work item. Groups, and the items of a group, are numbered with the first axis varying fastest.
pub(super) struct Item {
    pub range: Range,
    pub lane_count: u64,
    pub group: u64,
    pub index: u64,
}

/// Gives a variable's three coordinates. A scalar has only the first.
pub(super) type BuiltIn = fn(&Item) -> [u64; 3];

impl Range {
    pub(super) fn group_count(&self) -> u64 {
        self.groups.map(u64::from).iter().product()
    }

    pub(super) fn items_per_group(&self) -> u64 {
        self.group_size.map(u64::from).iter().product()
    }
}

/// The variable that the SPIR-V specification gives this number.
pub(super) fn built_in(number: u32) -> Option<BuiltIn> {
    const GROUP_COUNT: u32 = 24;
    const GROUP_SIZE: u32 = 25;
    const GROUP_ID: u32 = 26;
    const LOCAL_ID: u32 = 27;
    const GLOBAL_ID: u32 = 28;
    const GLOBAL_SIZE: u32 = 31;
    const GLOBAL_OFFSET: u32 = 33;
    const SUB_GROUP_SIZE: u32 = 36;
    const SUB_GROUP_ID: u32 = 40;
    const LANE: u32 = 41;

    Some(match number {
        GROUP_COUNT => |item| item.range.groups.map(u64::from),
        GROUP_SIZE => |item| item.range.group_size.map(u64::from),
        GROUP_ID => |item| coordinates(item.group, item.range.groups),
        LOCAL_ID => |item| coordinates(item.index, item.range.group_size),
        GLOBAL_ID => |item| {
            let Range { groups, group_size, offset } = item.range;
            let (group, local) =
                (coordinates(item.group, groups), coordinates(item.index, group_size));
            array::from_fn(|axis| {
                u64::from(offset[axis]) + group[axis] * u64::from(group_size[axis]) + local[axis]
            })
        },
        GLOBAL_SIZE => |Item { range, .. }| {
            array::from_fn(|axis| u64::from(range.groups[axis]) * u64::from(range.group_size[axis]))
        },
        GLOBAL_OFFSET => |item| item.range.offset.map(u64::from),
        SUB_GROUP_SIZE => |item| {
            let first = item.index - item.index % item.lane_count;
            [item.lane_count.min(item.range.items_per_group() - first), 0, 0]
        },
        SUB_GROUP_ID => |item| [item.index / item.lane_count, 0, 0],
        LANE => |item| [item.index % item.lane_count, 0, 0],
        _ => return None,
    })
}

fn coordinates(index: u64, sizes: [u32; 3]) -> [u64; 3] {
    let [width, height, _] = sizes.map(u64::from);
    if index < width {
        return [index, 0, 0];
    }
    [index % width, index / width % height, index / width / height]
}
